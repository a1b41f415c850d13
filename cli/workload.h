/* One call to be timed: its buffers, their contents, and the result that it must give. */
#pragma once

#include "reference.h"

typedef enum workload_epilogue {
    NO_EPILOGUE,
    FUSED,     /* residual and RMSNorm, declared equal on all ranks */
    FUSED_OWN, /* the same, not declared equal */
    UNFUSED    /* an all-reduce, then allfold_apply */
} workload_epilogue;

enum { WORKLOAD_MOST_INPUTS = 16 };

typedef struct workload {
    allfold_kind kind; /* ALLFOLD_SEND: each rank sends to the next and receives from the last */
    allfold_type type, out_type; /* the second is 0, or narrower */
    allfold_op op;
    size_t count; /* as the call takes it */
    size_t columns;
    workload_epilogue epilogue;
    int rank, size, root, inputs;
    bool in_place;    /* where the kind has such a form */
    bool uneven;      /* use the uneven form, with equal counts */
    bool accumulates; /* add the inputs to an accumulator, as part of the call */
    bool any_order;   /* inputs whose sums are exact, for peers that fix no order */

    /* Set by workload_place. */
    char *in, *out, *residual, *weight, *normed;
    size_t in_length, out_length;
    allfold_call call, after; /* `after` is for allfold_apply */
    const void *ins[WORKLOAD_MOST_INPUTS];
    size_t *counts;
    char *pattern, *expected;
} workload;

/* The memory that the buffers need. */
size_t workload_bytes(const workload *w);

/* Lays the buffers out in `memory`. `w` must not move afterwards. False if memory ran out. */
bool workload_place(workload *w, char *memory);
void workload_free(workload *w);

/* Writes the inputs anew, as a program would before each call. */
void workload_rewrite(const workload *w);

/* Makes the call with Allfold. */
allfold_status workload_run(const workload *w, allfold_comm *comm, bool nonblocking);

/* Spoils the outputs, so that a call that writes nothing is noticed. Call before rewriting. */
void workload_spoil(const workload *w);

/* The number of wrong elements in the outputs. */
size_t workload_check(const workload *w);
