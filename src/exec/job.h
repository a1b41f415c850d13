/* A collective call whose arguments have been checked, in the form that the executor needs. It
 * points into the caller's allfold_call, and is only read while it runs. */
#pragma once

#include "fold/fold.h"
#include "link/channel.h"
#include "plan/plan.h"

enum { AF_MOST_BUFFERS = 256 };

/* A rank's inputs or its outputs. */
typedef struct af_side {
    void *const *buffers;
    int buffer_count;               /* 0 if this rank does not use the side */
    bool parted;                    /* it has a part for each rank */
    bool packed;                    /* its elements go through a dense copy, and not row by row */
    size_t size;                    /* of an element */
    size_t length;                  /* in elements, up to the end of the last part */
    allfold_strides strides;        /* both set, or both zero for dense */
    const size_t *counts, *offsets; /* of uneven parts */
} af_side;

typedef struct af_job {
    const allfold_call *call;
    af_signature signature;
    af_recipe recipe;
    af_side in, out;
    size_t wire_size;       /* of an element that is offered */
    allfold_type wire_type; /* the same element's, in a reduction with a built-in operator */
    int lanes;
    bool carried; /* the input travels in the notice */
    bool by_rows; /* steps stop at the end of each row */
    unsigned may_lend;
    void (*stream)(void *to, const void *from,
                   size_t bytes); /* if the output passes the caches by */
    af_norm_kernel *norm;
    size_t residual_stride, normed_stride; /* 0 for a residual of one row */
    const char *refusal;                   /* for AF_KIND_REFUSED */
    struct af_series *series;              /* if set, that runs in the job's place */

    af_fold fold;    /* over the ranks */
    af_fold prefold; /* over this rank's inputs */
    af_fold add;     /* of one reply and the residual */
} af_job;

static inline bool af_job_is_uneven(const af_job *job) {
    return job->signature.headline.form & AF_FORM_UNEVEN;
}

/* Where element `index` of a side lies, in bytes from the start of a buffer. */
static inline size_t af_side_offset(const af_side *side, size_t columns, size_t index) {
    if (AF_UNLIKELY(side->strides.row))
        index = index / columns * side->strides.row + index % columns * side->strides.column;
    return index * side->size;
}

/* How one lane cuts a side. Part p starts at origin + p * step, and has `each` elements or as many
 * as lie below `end`. With a step of 0, all parts are the same. */
typedef struct af_parts {
    size_t origin, step, each, end;
    const size_t *counts, *offsets; /* if set, these replace the above */
} af_parts;

static inline size_t af_part_start(const af_parts *parts, int part) {
    return parts->offsets ? parts->offsets[part] : parts->origin + part * parts->step;
}

static inline size_t af_part_length(const af_parts *parts, int part) {
    if (parts->counts)
        return parts->counts[part];
    size_t start = af_part_start(parts, part);
    return start < parts->end ? af_min(parts->each, parts->end - start) : 0;
}
