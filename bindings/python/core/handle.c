/* A communicator. */
#include <math.h>

#include "call.h"

/* ---- Its life ------------------------------------------------------------------------------ */

PyObject *handle_wrap(allfold_comm *comm) {
    if (!comm)
        Py_RETURN_NONE;
    handle *h = (handle *)PyType_GenericAlloc(handle_type, 0);
    if (!h) {
        allfold_destroy(comm);
        return nullptr;
    }
    h->comm = comm;
    TAILQ_INIT(&h->started);
    TAILQ_INIT(&h->orphans);
    return &h->base;
}

static void leave(handle *h) {
    allfold_leave(h->comm);
    requests_forget(h);
}

bool handle_enter(handle *h) {
    if (h->closed)
        return bad_argument("the communicator is closed");
    h->users++;
    return true;
}

void handle_exit(handle *h) {
    if (--h->users == 0 && h->closed)
        leave(h);
}

static PyObject *handle_close(PyObject *self, PyObject *) {
    handle *h = (handle *)self;
    h->closed = true;
    if (h->users)
        allfold_abort(h->comm);
    else
        leave(h);
    Py_RETURN_NONE;
}

/* Blocks and Requests refer to it, so none is left. */
static void handle_free(PyObject *self) {
    leave((handle *)self);
    allfold_destroy(((handle *)self)->comm);
    object_free(self);
}

bool handle_take(handle *h) {
    if (!turn_take(&h->turn))
        return false;
    if (handle_enter(h))
        return true;
    h->turn = 0;
    return false;
}

void handle_give_back(handle *h) {
    h->turn = 0;
    handle_exit(h);
}

/* ---- Making one ---------------------------------------------------------------------------- */

static int read_timeout(PyObject *object, void *result) {
    double *seconds = result;
    *seconds = object == Py_None ? 0 : PyFloat_AsDouble(object);
    if (*seconds == -1 && PyErr_Occurred())
        return blame_argument("timeout");
    if (object != Py_None && !(*seconds > 0))
        return bad_argument("timeout is %R, but must be positive, or math.inf for none", object);
    *seconds = isinf(*seconds) ? ALLFOLD_NO_TIMEOUT : *seconds;
    return true;
}

typedef struct joining {
    absence away;
    PyObject *exchange;
    int size;
} joining;

static bool copy_gathered(PyObject *gathered, int size, char *all, Py_ssize_t bytes) {
    char *data;
    Py_ssize_t length;
    if (PyBytes_AsStringAndSize(gathered, &data, &length) != 0)
        return blame_argument("the result of exchange");
    if (length != size * bytes)
        return bad_argument("exchange returned %zd bytes, not %d times %zd", length, size, bytes);
    memcpy(all, data, length);
    return true;
}

static int exchange_in_python(const void *own, void *all, size_t bytes, void *context) {
    joining *j = context;
    PyEval_RestoreThread(j->away.thread);
    PyObject *argument =
        j->away.raised ? nullptr : PyBytes_FromStringAndSize(own, (Py_ssize_t)bytes);
    PyObject *gathered =
        argument ? PyObject_CallFunctionObjArgs(j->exchange, argument, nullptr) : nullptr;
    j->away.raised = !gathered || !copy_gathered(gathered, j->size, all, (Py_ssize_t)bytes);
    Py_XDECREF(argument);
    Py_XDECREF(gathered);
    j->away.thread = PyEval_SaveThread();
    return j->away.raised;
}

static PyObject *wrap_if(bool succeeded, allfold_comm *comm) {
    if (succeeded)
        return handle_wrap(comm);
    allfold_destroy(comm); /* a signal handler may have raised just as it was made */
    return nullptr;
}

PyObject *module_init(PyObject *, PyObject *arguments) {
    allfold_config config = {.struct_size = sizeof config};
    joining j;
    const char *global_ranks; /* an array of int, in a bytes object */
    Py_ssize_t global_ranks_bytes;
    if (!PyArg_ParseTuple(arguments, "O&ziiOzz#:init", read_timeout, &config.timeout, &config.job,
                          &config.rank, &config.size, &j.exchange, &config.name, &global_ranks,
                          &global_ranks_bytes))
        return nullptr;
    const Py_ssize_t rank_count = global_ranks_bytes / (Py_ssize_t)sizeof(int);
    if (global_ranks && (rank_count != config.size || rank_count == 0)) {
        bad_argument("global_ranks has %zd entries, but size is %d", rank_count, config.size);
        return nullptr;
    }
    config.global_ranks = (const void *)global_ranks;
    j.size = config.size;
    config.exchange = j.exchange == Py_None ? nullptr : exchange_in_python;
    config.context = &j;
    allfold_comm *comm;
    absence_begin(&j.away);
    const allfold_status status = allfold_init(&comm, &config);
    return wrap_if(absence_end(&j.away, status), comm);
}

PyObject *module_init_threads(PyObject *, PyObject *arguments) {
    allfold_config config = {.struct_size = sizeof config};
    allfold_comm *comms[4096]; /* the library refuses more */
    int size;
    if (!PyArg_ParseTuple(arguments, "iO&:init_threads", &size, read_timeout, &config.timeout))
        return nullptr;
    const allfold_status status = allfold_init_threads(comms, size, &config);
    if (status != ALLFOLD_OK)
        return raise_status(status);
    PyObject *list = PyList_New(size);
    for (int rank = 0; rank < size; rank++) {
        PyObject *wrapped = wrap_if(list != nullptr, comms[rank]);
        if (!wrapped || PyList_SetItem(list, rank, wrapped) != 0)
            Py_CLEAR(list);
    }
    return list;
}

/* ---- Calls --------------------------------------------------------------------------------- */

bool handle_begin_call(handle *h, invocation *c, PyObject *const *arguments, Py_ssize_t count,
                       unsigned options) {
    if (!handle_take(h))
        return false;
    if (call_read(c, allfold_rank(h->comm), allfold_size(h->comm), arguments, count) &&
        (!(options & STREAM_ORDERED) || call_make_stream_ordered(c)) &&
        (!(options & INCREMENT_VERSIONS) || call_increment_versions(c)) &&
        (!(options & RETAIN_STORAGES) || call_retain_storages(c)))
        return true;
    if (!is_message(c->call.kind))
        tell_peers(h);
    call_release(c);
    handle_give_back(h);
    return false;
}

static PyObject *run_call(handle *h, PyObject *const *arguments, Py_ssize_t count,
                          unsigned options) {
    invocation c;
    absence away;
    if (!handle_begin_call(h, &c, arguments, count, options))
        return nullptr;
    absence_begin(&away);
    const bool succeeded = absence_end(&away, allfold_run(h->comm, &c.call));
    handle_give_back(h);
    PyObject *result =
        succeeded && flush_device_outputs() && call_unstage(&c) ? call_get_result(&c) : nullptr;
    call_release(&c);
    return result;
}

static PyObject *handle_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return run_call((handle *)self, arguments, count, INCREMENT_VERSIONS);
}

static PyObject *handle_start(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    return start_call((handle *)self, arguments, count, INCREMENT_VERSIONS);
}

static PyObject *handle_run_stream_ordered(PyObject *self, PyObject *const *arguments,
                                           Py_ssize_t count) {
    return run_call((handle *)self, arguments, count, INCREMENT_VERSIONS | STREAM_ORDERED);
}

/* torch.distributed's collectives leave the version counters of tensors unchanged. */
static PyObject *handle_run_for_torch(PyObject *self, PyObject *const *arguments,
                                      Py_ssize_t count) {
    return run_call((handle *)self, arguments, count, STREAM_ORDERED);
}

static PyObject *handle_start_for_torch(PyObject *self, PyObject *const *arguments,
                                        Py_ssize_t count) {
    return start_call((handle *)self, arguments, count, STREAM_ORDERED);
}

typedef enum errand { SPLIT, SHRINK, SET_THREADS, ALLOC } errand;

/* The collectives that move no data. Each takes up to two integers. */
static PyObject *run_errand(PyObject *self, errand what, PyObject *arguments, const char *format) {
    handle *h = (handle *)self;
    int first = 0, second = 0;
    Py_ssize_t bytes = 0;
    if (!handle_take(h))
        return nullptr;
    bool succeeded = what == ALLOC ? PyArg_ParseTuple(arguments, format, &bytes)
                                   : PyArg_ParseTuple(arguments, format, &first, &second);
    succeeded = succeeded && (bytes >= 0 || bad_argument("cannot allocate %zd bytes", bytes));
    allfold_comm *made = nullptr;
    void *memory = nullptr;
    if (succeeded) {
        absence away;
        absence_begin(&away);
        succeeded = absence_end(
            &away, what == SPLIT    ? allfold_split(h->comm, first, second, &made)
                   : what == SHRINK ? allfold_shrink(h->comm, &made)
                   : what == ALLOC  ? allfold_alloc(h->comm, bytes, &memory)
                                    : allfold_set_threads(h->comm, first, ALLFOLD_OWN_THREADS));
    } else {
        tell_peers(h);
    }
    handle_give_back(h);
    return succeeded && memory ? block_wrap(h, memory, bytes) : wrap_if(succeeded, made);
}

static PyObject *handle_split(PyObject *self, PyObject *arguments) {
    return run_errand(self, SPLIT, arguments, "ii:split");
}

static PyObject *handle_shrink(PyObject *self, PyObject *arguments) {
    return run_errand(self, SHRINK, arguments, ":shrink");
}

static PyObject *handle_set_threads(PyObject *self, PyObject *arguments) {
    return run_errand(self, SET_THREADS, arguments, "i:set_threads");
}

static PyObject *handle_alloc(PyObject *self, PyObject *arguments) {
    return run_errand(self, ALLOC, arguments, "n:alloc");
}

static PyObject *none_or_raise(allfold_status status) {
    return status == ALLFOLD_OK ? Py_NewRef(Py_None) : raise_status(status);
}

static PyObject *handle_refuse(PyObject *self, PyObject *reason) {
    handle *h = (handle *)self;
    const char *text = PyUnicode_AsUTF8AndSize(reason, nullptr);
    if (!text || !handle_take(h))
        return nullptr;
    PyObject *result = raise_status(allfold_refuse(h->comm, text));
    handle_give_back(h);
    return result;
}

static PyObject *handle_set_timeout(PyObject *self, PyObject *timeout) {
    handle *h = (handle *)self;
    double seconds;
    if (!read_timeout(timeout, &seconds) || !handle_take(h))
        return nullptr;
    PyObject *result = none_or_raise(allfold_set_timeout(h->comm, seconds));
    handle_give_back(h);
    return result;
}

static PyObject *handle_check_status(PyObject *self, PyObject *) {
    handle *h = (handle *)self;
    if (!handle_enter(h))
        return nullptr;
    PyObject *result = none_or_raise(allfold_get_status(h->comm));
    handle_exit(h);
    return result;
}

static PyObject *handle_synchronize(PyObject *self, PyObject *) {
    handle *h = (handle *)self;
    absence away;
    if (!handle_take(h))
        return nullptr;
    absence_begin(&away);
    const bool succeeded = absence_end(&away, allfold_synchronize(h->comm));
    handle_give_back(h);
    return succeeded ? Py_NewRef(Py_None) : nullptr;
}

static PyObject *handle_abort(PyObject *self, PyObject *) {
    handle *h = (handle *)self;
    return none_or_raise(h->closed ? ALLFOLD_OK : allfold_abort(h->comm));
}

static PyObject *handle_place(PyObject *self, PyObject *) {
    const allfold_comm *comm = ((handle *)self)->comm;
    return Py_BuildValue("ii", allfold_rank(comm), allfold_size(comm));
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))handle_run, METH_FASTCALL, nullptr},
    {"start", (PyCFunction)(void (*)(void))handle_start, METH_FASTCALL, nullptr},
    {"run_stream_ordered", (PyCFunction)(void (*)(void))handle_run_stream_ordered, METH_FASTCALL,
     nullptr},
    {"run_for_torch", (PyCFunction)(void (*)(void))handle_run_for_torch, METH_FASTCALL, nullptr},
    {"start_for_torch", (PyCFunction)(void (*)(void))handle_start_for_torch, METH_FASTCALL,
     nullptr},
    {"split", handle_split, METH_VARARGS, nullptr},
    {"shrink", handle_shrink, METH_VARARGS, nullptr},
    {"set_threads", handle_set_threads, METH_VARARGS, nullptr},
    {"alloc", handle_alloc, METH_VARARGS, nullptr},
    {"refuse", handle_refuse, METH_O, nullptr},
    {"set_timeout", handle_set_timeout, METH_O, nullptr},
    {"check_status", handle_check_status, METH_NOARGS, nullptr},
    {"synchronize", handle_synchronize, METH_NOARGS, nullptr},
    {"abort", handle_abort, METH_NOARGS, nullptr},
    {"close", handle_close, METH_NOARGS, nullptr},
    {"place", handle_place, METH_NOARGS, nullptr},
    {}};

PyType_Spec handle_spec = {
    "allfold._core.Handle", sizeof(handle), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, handle_free}, {Py_tp_methods, methods}, {}}};
