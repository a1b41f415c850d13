/* A call that has been started. Its arrays stay alive until the library is done with them, even if
 * the Request is dropped. */
#include "call.h"

typedef struct request {
    PyObject base;
    handle *handle;
    invocation *call; /* nullptr once it has ended, or the communicator is closed */
    turn turn;
    PyObject *result;
    allfold_status status;
    PyObject *message;
} request;

static void call_free(invocation *c) {
    call_untrack_device_outputs(c);
    call_release(c);
    free(c);
}

void requests_forget(handle *h) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const bool has_outputs = flush_device_outputs();
    PyErr_Clear(); /* a request without a result reports that the communicator is closed */
    TAILQ_CONCAT(&h->started, &h->orphans, link);
    for (invocation *c; (c = TAILQ_FIRST(&h->started));) {
        TAILQ_REMOVE(&h->started, c, link);
        request *owner = (request *)Py_XNewRef((PyObject *)c->owner);
        if (owner) {
            owner->call = nullptr;
            owner->result = has_outputs && call_has_succeeded(c) ? call_get_result(c) : nullptr;
            PyErr_Clear();
            Py_DECREF(&owner->base);
        }
        call_free(c); /* NOLINT(clang-analyzer-unix.Malloc): it is off the list */
    }
    PyErr_Restore(type, value, traceback);
}

/* Each start looks at two, so those that have ended cannot pile up. Their errors show in the
 * communicator's next call. */
static void bury_orphans(handle *h) {
    for (int i = 0; i < 2 && !TAILQ_EMPTY(&h->orphans); i++) {
        invocation *c = TAILQ_FIRST(&h->orphans);
        int ended;
        TAILQ_REMOVE(&h->orphans, c, link); /* NOLINT(clang-analyzer-unix.Malloc) */
        PyThreadState *thread = PyEval_SaveThread();
        const allfold_status status = allfold_test(&c->request, &ended);
        PyEval_RestoreThread(thread);
        if (!ended) {
            TAILQ_INSERT_TAIL(&h->orphans, c, link);
            continue;
        }
        if (status == ALLFOLD_OK && !flush_device_outputs())
            PyErr_WriteUnraisable(nullptr);
        call_free(c);
    }
}

PyObject *start_call(handle *h, PyObject *const *arguments, Py_ssize_t count, unsigned options) {
    request *r = (request *)PyType_GenericAlloc(request_type, 0);
    invocation *c = r ? malloc(sizeof *c) : nullptr;
    if (!c || !handle_begin_call(h, c, arguments, count, options | RETAIN_STORAGES)) {
        Py_XDECREF((PyObject *)r);
        free(c);
        return c ? nullptr : PyErr_NoMemory();
    }
    bury_orphans(h);
    PyThreadState *thread = PyEval_SaveThread();
    const allfold_status status = allfold_start(h->comm, &c->call, &c->request);
    if (status == ALLFOLD_OK)
        allfold_on_success(c->request, call_on_success, c);
    PyEval_RestoreThread(thread);
    if (status == ALLFOLD_OK) {
        r->handle = (handle *)Py_NewRef(&h->base);
        call_track_device_outputs(c);
        r->call = c;
        c->owner = r;
        TAILQ_INSERT_TAIL(&h->started, c, link);
    } else {
        raise_status(status);
        call_free(c);
        Py_CLEAR(r);
    }
    handle_give_back(h);
    return (PyObject *)r;
}

static void request_free(PyObject *self) {
    request *r = (request *)self;
    if (r->call) {
        r->call->owner = nullptr;
        TAILQ_REMOVE(&r->handle->started, r->call, link);
        TAILQ_INSERT_TAIL(&r->handle->orphans, r->call, link);
    }
    Py_XDECREF((PyObject *)r->handle);
    Py_XDECREF(r->result);
    Py_XDECREF(r->message);
    object_free(self);
}

/* ---- Ending -------------------------------------------------------------------------------- */

static bool has_ended(const request *r) {
    return r->result || r->message;
}

/* Keeps the outcome, and any exception of a signal handler. */
static void conclude(request *r, allfold_status status) {
    PyObject *type, *value, *traceback;
    invocation *c = r->call;
    r->call = nullptr;
    r->status = status;
    TAILQ_REMOVE(&r->handle->started, c, link);
    PyErr_Fetch(&type, &value, &traceback);
    if (status == ALLFOLD_OK)
        r->result = flush_device_outputs() ? call_get_result(c) : nullptr;
    else
        r->message = PyUnicode_FromFormat("%s", allfold_last_error());
    if (!r->result && !r->message) { /* the outputs could not be completed */
        PyObject *kind, *trace;
        PyErr_Fetch(&kind, &r->message, &trace);
        Py_XDECREF(trace);
        Py_XDECREF(kind);
        r->status = ALLFOLD_ERROR_SYSTEM;
    }
    call_free(c);
    if (type)
        PyErr_Restore(type, value, traceback);
}

/* Takes the request for this thread. Unless it has ended, the thread then uses its communicator. */
static bool take(request *r) {
    if (!turn_take(&r->turn))
        return false;
    if (has_ended(r) || handle_enter(r->handle))
        return true;
    r->turn = 0;
    return false;
}

/* Advances those that have been taken, and have not ended, until one ends, or else just once. */
static int advance(request **requests, allfold_request **pending, int count, bool waits) {
    for (int i = 0; i < count; i++)
        pending[i] = requests[i]->call->request;
    absence away;
    int index = 0, ended = true;
    absence_begin(&away);
    const allfold_status status =
        waits ? allfold_wait_any(pending, count, &index) : allfold_test(pending, &ended);
    const bool is_over = ended && index >= 0 && !pending[index];
    absence_end(&away, is_over ? ALLFOLD_OK : status);
    if (is_over)
        conclude(requests[index], status);
    return index;
}

static bool advance_one(request *r, bool waits) {
    if (!take(r))
        return false;
    if (!has_ended(r)) {
        advance(&r, &(allfold_request *){nullptr}, 1, waits);
        handle_exit(r->handle);
    }
    r->turn = 0;
    return !PyErr_Occurred();
}

static PyObject *request_wait(PyObject *self, PyObject *) {
    request *r = (request *)self;
    if (!advance_one(r, true))
        return nullptr;
    return r->result ? Py_NewRef(r->result) : raise_message(r->status, r->message);
}

static PyObject *request_test(PyObject *self, PyObject *) {
    request *r = (request *)self;
    if (!r->turn && !advance_one(r, false))
        return nullptr;
    return PyBool_FromLong(has_ended(r));
}

static int find_or_wait(PyObject *tuple, request **requests, allfold_request **pending) {
    const int count = (int)PyTuple_Size(tuple);
    int taken = 0, index = -1;
    for (; taken < count; taken++) {
        request *r = requests[taken] = (request *)PyTuple_GetItem(tuple, taken);
        if (Py_TYPE(&r->base) != request_type || r->turn) {
            bad_argument("requests[%d] is no Request, or is being waited for already", taken);
            break;
        }
        if (has_ended(r))
            index = taken;
        if (has_ended(r) || !take(r))
            break;
    }
    if (taken == count)
        index = advance(requests, pending, count, true);
    for (int i = 0; i < taken; i++) {
        requests[i]->turn = 0;
        handle_exit(requests[i]->handle);
    }
    return index;
}

PyObject *module_wait_any(PyObject *, PyObject *requests) {
    PyObject *tuple = PySequence_Tuple(requests);
    if (!tuple)
        return nullptr;
    const Py_ssize_t count = PyTuple_Size(tuple);
    void **room = calloc(2 * count + 1, sizeof *room);
    int index = -1;
    if (!room)
        PyErr_NoMemory();
    else if (count || bad_argument("there is no request to wait for"))
        index = find_or_wait(tuple, (request **)room, (allfold_request **)(room + count));
    free(room);
    Py_DECREF(tuple);
    return PyErr_Occurred() ? nullptr : PyLong_FromLong(index);
}

static PyMethodDef methods[] = {
    {"wait", request_wait, METH_NOARGS,
     "Wait for the call. Return its result, or raise its error."},
    {"test", request_test, METH_NOARGS, "Advance the call, and say whether wait() would return."},
    {"__class_getitem__", Py_GenericAlias, METH_O | METH_CLASS, nullptr},
    {}};

PyType_Spec request_spec = {"allfold.Request", sizeof(request), 0,
                            Py_TPFLAGS_DISALLOW_INSTANTIATION,
                            (PyType_Slot[]){{Py_tp_dealloc, request_free},
                                            {Py_tp_methods, methods},
                                            {Py_tp_doc, "A call that advances on its own."},
                                            {}}};
