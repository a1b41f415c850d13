/* Keeps a call's arrays alive, and copies staged results to the caller's arrays. */
#include "call.h"

/* Stops at the first array for which `visit` returns false. */
static inline bool visit_arrays(invocation *c, bool (*visit)(array *a)) {
    const side *lists[] = {&c->out, c->in.arrays != c->out.arrays ? &c->in : nullptr, &c->copies};
    for (int i = 0; i < c->used; i++)
        if (!visit(&c->singles[i]))
            return false;
    for (int list = 0; list < 3; list++)
        for (int i = 0; lists[list] && lists[list]->is_list && i < lists[list]->count; i++)
            if (!visit(&lists[list]->arrays[i]))
                return false;
    return true;
}

bool call_increment_versions(invocation *c) {
    return visit_arrays(c, array_increment_version);
}

bool call_retain_storages(invocation *c) {
    return visit_arrays(c, array_retain_storage);
}

bool call_unstage(invocation *c) {
    return visit_arrays(c, array_unstage);
}

static bool mark_stream_ordered(array *a) {
    return a->is_stream_ordered = true;
}

bool call_make_stream_ordered(invocation *c) {
    if (!c->call.streams || is_message(c->call.kind))
        return true;
    c->call.flags |= ALLFOLD_STREAM_ORDERED;
    return visit_arrays(c, mark_stream_ordered);
}

/* ---- Started calls ------------------------------------------------------------------------- */

/* Copying to a GPU tensor needs the GIL, so the thread that completes a call cannot do it. Such
 * calls are listed here until a Python thread observes the completion of any call. */
static LIST_HEAD(, invocation) device_staged_calls;
static turn device_copy_lock;
static PyObject *device_copies; /* for run_device_copy; guarded by device_copy_lock */

static bool needs_no_device_copy(array *a) {
    return !a->stream.device || !array_needs_unstage(a);
}

static bool unstage_on_host(array *a) {
    return a->stream.device || array_unstage(a);
}

static bool append_device_copy(array *a) {
    if (needs_no_device_copy(a))
        return true;
    PyObject *copy = array_describe_device_copy(a);
    const bool is_appended = copy && PyList_Append(device_copies, copy) == 0;
    Py_XDECREF(copy);
    return is_appended;
}

void call_on_success(void *context) {
    invocation *c = context;
    visit_arrays(c, unstage_on_host);
    atomic_store_explicit(&c->has_succeeded, true, memory_order_release);
}

void call_track_device_outputs(invocation *c) {
    if (visit_arrays(c, needs_no_device_copy))
        return;
    LIST_INSERT_HEAD(&device_staged_calls, c, device_link);
    c->is_tracked = true;
}

void call_untrack_device_outputs(invocation *c) {
    if (c->is_tracked)
        LIST_REMOVE(c, device_link);
    c->is_tracked = false;
}

/* Runs no Python code, so no other thread can free a listed call meanwhile. */
static bool collect_device_copies(void) {
    for (invocation *c = LIST_FIRST(&device_staged_calls), *next; c; c = next) {
        next = LIST_NEXT(c, device_link);
        if (!call_has_succeeded(c))
            continue;
        if (!visit_arrays(c, append_device_copy))
            return false;
        call_untrack_device_outputs(c);
    }
    return true;
}

bool flush_device_outputs(void) {
    if (LIST_EMPTY(&device_staged_calls) && !device_copy_lock)
        return true;
    if (!turn_take(&device_copy_lock))
        return false;
    bool succeeded = (device_copies = PyList_New(0)) && collect_device_copies();
    for (Py_ssize_t i = 0; succeeded && i < PyList_Size(device_copies); i++)
        succeeded = run_device_copy(PyList_GetItem(device_copies, i));
    Py_CLEAR(device_copies);
    device_copy_lock = 0;
    return succeeded;
}
