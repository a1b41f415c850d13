/* Which buffers of each kind of call have a part for each rank, and which only the root uses. */
#pragma once

#include "base/error.h"

typedef struct af_shape {
    bool reduces, parted_in, parted_out, root_in, root_out;
} af_shape;

static inline af_shape af_shape_of(allfold_kind kind) {
    static const af_shape shapes[ALLFOLD_RECEIVE + 1] = {
        [ALLFOLD_ALLREDUCE] = {.reduces = true},
        [ALLFOLD_REDUCE] = {.reduces = true, .root_out = true},
        [ALLFOLD_REDUCE_SCATTER] = {.reduces = true, .parted_in = true},
        [ALLFOLD_ALLGATHER] = {.parted_out = true},
        [ALLFOLD_BROADCAST] = {.root_in = true},
        [ALLFOLD_GATHER] = {.parted_out = true, .root_out = true},
        [ALLFOLD_SCATTER] = {.parted_in = true, .root_in = true},
        [ALLFOLD_ALLTOALL] = {.parted_in = true, .parted_out = true},
    };
    return shapes[kind];
}

static inline bool af_is_parted(allfold_kind kind) {
    return af_shape_of(kind).parted_in || af_shape_of(kind).parted_out;
}

/* The larger buffer holds this many times `count` elements. */
static inline int af_parts_of(allfold_kind kind, int size) {
    return af_is_parted(kind) ? size : 1;
}
