/* The contract's tree over any number of sources, into any number of destinations, in one pass over
 * memory. Run it between af_fpmode_enter and af_fpmode_leave. */
#pragma once

#include "base/copy.h"
#include "fold/isa.h"

enum { AF_LARGEST_ELEMENT = 256 };

/* How one kind of fold is done. */
typedef struct af_fold {
    const af_isa *isa;
    af_fold_kernel
        *kernel; /* from `in` to `out`; nullptr for a custom operator or an integer avg */
    allfold_type in, accumulator, out;
    allfold_op op;
    bool chain;       /* a + (b + (c + ...)) in place of the tree: how partial results of it join */
    uint64_t divisor; /* for an average; else 0 */
    allfold_combine *combine;
    void *context;
    size_t element_size; /* of a custom operator */
} af_fold;

/* It writes in place, since reading back a struct that was just put together stalls the CPU. */
static inline void af_fold_set(af_fold *fold, const af_isa *isa, allfold_type in, allfold_op op,
                               allfold_type out, uint64_t divisor) {
    const bool divides = op == ALLFOLD_AVG && divisor > 1;
    const bool needs_wide_sums =
        af_is_integer_average(in, op) && (divides || in != out || in == AF_I128);
    fold->isa = isa;
    fold->kernel = needs_wide_sums ? nullptr : isa->fold(in, op, out);
    fold->in = in;
    fold->accumulator = af_get_accumulator_type(in, op, out, divisor);
    fold->out = out;
    fold->op = op;
    fold->chain = false;
    fold->divisor = divides ? divisor : 0;
    fold->combine = nullptr;
}

void af_fold_in_blocks(const af_fold *fold, const af_pass *pass);

/* Sets the pass's divisor. Its sources may be any number from 1. */
static inline void af_fold_run(const af_fold *fold, af_pass *pass) {
    pass->divisor = fold->divisor;
    if (AF_LIKELY(fold->kernel && pass->source_count <= (fold->chain ? 2 : AF_RADIX)))
        fold->kernel(pass);
    else
        af_fold_in_blocks(fold, pass);
}

/* Copies to each destination that is not the source itself. */
static inline void af_move(const void *source, void *const *destinations, int count, size_t bytes) {
    for (int i = 0; i < count; i++)
        if (destinations[i] != source)
            af_copy(destinations[i], source, bytes);
}
