/* The arguments of a Python call as an allfold_call, with all that must stay alive for it. */
#pragma once

#include "array.h"

#include <stdatomic.h>

/* The positional arguments of run, start and apply. Those from OP on may be left out. */
enum {
    KIND,
    X,
    OUT,
    OP,
    ROOT,
    TAG,
    FLAGS,
    X_COUNTS,
    OUT_COUNTS,
    RESIDUAL,
    WEIGHT,
    EPS,
    NORMED,
    ARGUMENTS
};

/* One array, several that each take part whole, or one part for each rank. */
typedef struct side {
    array *arrays;
    int count;
    bool is_list;
    void *table; /* the pointers, or the counts and the offsets */
} side;

typedef struct invocation {
    allfold_call call;
    allfold_receipt receipt;
    side in, out;
    side copies; /* the destinations of a StagedOutput */
    accumulator *accumulator;
    PyObject *normed;
    _Atomic bool has_succeeded; /* only if it was started */
    bool is_tracked;            /* by call_track_device_outputs */
    int used;                   /* of `singles` */
    array singles[5];
    allfold_stream streams[32];

    /* If it was started: */
    allfold_request *request;
    struct request *owner;
    TAILQ_ENTRY(invocation) link;
    LIST_ENTRY(invocation) device_link;
} invocation;

/* It must not move afterwards, and needs call_release even after a failure. */
bool call_read(invocation *c, int rank, int size, PyObject *const *arguments, Py_ssize_t count);
void call_release(invocation *c);

/* The Python result of a call that has succeeded. */
PyObject *call_get_result(invocation *c);

bool read_op(PyObject *name, allfold_op *op);

/* Whether `op` means the same for the array's own elements as for those that the library sees. */
bool check_reducible(const array *a, allfold_op op);

static inline bool is_message(allfold_kind kind) {
    return kind == ALLFOLD_SEND || kind == ALLFOLD_RECEIVE;
}

/* ---- outputs.c ----------------------------------------------------------------------------- */

/* Each applies the array_ function of the same name to all of the call's arrays. */
bool call_increment_versions(invocation *c);
bool call_retain_storages(invocation *c);
bool call_unstage(invocation *c);

/* Does nothing to a message, or to a call in the CPU's memory. Returns true. */
bool call_make_stream_ordered(invocation *c);

/* The allfold_on_success callback of a started call: writes its staged outputs in the CPU's memory.
 * It does not need the GIL. */
void call_on_success(void *context);

static inline bool call_has_succeeded(invocation *c) {
    return atomic_load_explicit(&c->has_succeeded, memory_order_acquire);
}

/* A started call with staged outputs on a GPU is tracked until flush_device_outputs, which writes
 * them for all tracked calls that have succeeded. */
void call_track_device_outputs(invocation *c);
void call_untrack_device_outputs(invocation *c);
bool flush_device_outputs(void);
