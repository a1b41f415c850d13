/* A fold whose inputs come one at a time. It holds one whole subtree for each set bit in their
 * number, largest first, in the accumulator type; the chain of those is the contract's tree.
 *
 * An integer average has no order, so it holds one sum, which widens as the inputs require.
 * partials[k] is then the buffer for a type 2^k times as wide as the inputs'. */
#pragma once

#include "fold/fold.h"

struct allfold_accumulator {
    const af_isa *isa;
    size_t count;
    allfold_type type;
    allfold_op op;
    uint64_t inputs;
    bool holds_identity;
    void *partials[64]; /* allocated as needed, and kept */

    /* If its first use was on a stream: see device/accumulator.h. */
    allfold_device *device;
    uint64_t generation, identity;
    void (*free_partials)(allfold_accumulator *accumulator);
};

/* The partial results that a reduction reads. */
typedef struct af_partial_results {
    void *const *buffers;
    int count;
    allfold_type type;
} af_partial_results;

af_partial_results af_get_partial_results(const allfold_accumulator *accumulator);

/* What the next addition does: partials[target] becomes the chain of the `merged_count` partial
 * results from there on and the input, in `type`. If that type is new, the sum moves there first.
 */
typedef struct af_accumulation {
    int target, merged_count;
    allfold_type type;
} af_accumulation;

af_accumulation af_plan_accumulation(const allfold_accumulator *accumulator);

allfold_status af_check_accumulator_input(const allfold_accumulator *accumulator, const void *in);

/* The bits of the operator's identity, in the low end of `bits`. */
allfold_status af_get_accumulator_identity(const allfold_accumulator *accumulator, uint64_t *bits);

/* Before a reduction on the host reads it. For one with no inputs, this fills its first partial
 * result with the identity. */
allfold_status af_prepare_host_accumulator(allfold_accumulator *accumulator);
