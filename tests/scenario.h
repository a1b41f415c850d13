/* Makes any collective call on order-sensitive inputs, and compares all of the rank's memory with
 * what the reference says: results, inputs, gaps and guard bytes alike. */
#pragma once

#include "harness.h"

enum { SCENARIO_BYTES = 24 << 20 };

typedef enum aliasing {
    SEPARATE,
    OUT_IS_RESIDUAL,
    NORMED_IS_RESIDUAL,
    NORMED_IS_IN,
    ALIASINGS
} aliasing;

typedef struct scenario {
    /* The same on all ranks. With ALLFOLD_UNEVEN, parts have up to `count` elements. */
    uint64_t seed;
    allfold_kind kind;
    allfold_type type, out_type;
    allfold_op op;
    size_t count, columns;
    int root, inputs;
    unsigned flags;
    bool residual, norm, f32_weight;

    /* Each rank's own. What does not apply to the call is ignored. */
    char *memory; /* SCENARIO_BYTES for the buffers, or nullptr for ordinary memory */
    bool in_place, misaligned, nonblocking, accumulates, spaced_parts;
    int outputs;
    allfold_strides in_strides, out_strides;
    size_t epilogue_stride;
    aliasing aliasing;
    const allfold_stream *streams; /* if set, the buffers are on these devices */
    int stream_count;
    allfold_status (*run)(allfold_comm *comm, const allfold_call *call); /* else allfold_run */
    allfold_status *status; /* if set, it gets the status, and an error is no failure of the test */
} scenario;

void scenario_run(allfold_comm *comm, scenario s);

/* All ranks pass the same seed. `lent` is from allfold_alloc, and `bytes` bounds a buffer. */
scenario scenario_random(const allfold_comm *comm, uint64_t seed, size_t bytes, char *lent);

bool has_op(allfold_type type, allfold_op op);

static inline bool reduces(allfold_kind kind) {
    return kind <= ALLFOLD_REDUCE_SCATTER;
}

static inline bool parted_in(allfold_kind kind) {
    return kind == ALLFOLD_REDUCE_SCATTER || kind == ALLFOLD_SCATTER || kind == ALLFOLD_ALLTOALL;
}

static inline bool parted_out(allfold_kind kind) {
    return kind == ALLFOLD_ALLGATHER || kind == ALLFOLD_GATHER || kind == ALLFOLD_ALLTOALL;
}
