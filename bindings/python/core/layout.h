/* Where the arrays of a call lie: their parts, their strides and their streams. */
#pragma once

#include "call.h"

/* The library cannot see how long a buffer is, so that is checked here, by these. */
typedef struct shape {
    bool reduces, parted_in, parted_out, root_in, root_out;
} shape;

static const shape shapes[ALLFOLD_RECEIVE + 1] = {
    [ALLFOLD_ALLREDUCE] = {.reduces = true},
    [ALLFOLD_REDUCE] = {.reduces = true, .root_out = true},
    [ALLFOLD_REDUCE_SCATTER] = {.reduces = true, .parted_in = true},
    [ALLFOLD_ALLGATHER] = {.parted_out = true},
    [ALLFOLD_BROADCAST] = {.root_in = true},
    [ALLFOLD_GATHER] = {.parted_out = true, .root_out = true},
    [ALLFOLD_SCATTER] = {.parted_in = true, .root_in = true},
    [ALLFOLD_ALLTOALL] = {.parted_in = true, .parted_out = true}};

/* The fields of one side in an allfold_call. */
typedef struct fields {
    void *buffer, *const *buffers;
    int buffer_count;
    const size_t *counts, *offsets;
    allfold_strides strides;
} fields;

bool check_count(const array *a, size_t wanted);

/* Strides that the library can walk cost no copy. The first such array picks the rows' length. */
bool lay_out_strides(allfold_call *c, array *a, bool takes_strides, bool takes_gaps,
                     allfold_strides *strides);

/* `counts` are the caller's, or None. */
bool lay_out(invocation *c, side *s, bool parted, PyObject *counts, int size, fields *f);

/* Only the arrays of a list that each take part whole may lie on devices of their own. */
bool read_streams(invocation *c);
