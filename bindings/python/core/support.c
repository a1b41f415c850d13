/* Errors, and waiting without the GIL. Both extensions have this. */
#include "binding.h"

#include <time.h>
#include <unistd.h>

static PyObject *errors; /* a tuple, by status */

bool errors_prepare(void) {
    return (errors = imported("allfold._types", "ERRORS"));
}

PyObject *imported(const char *module, const char *name) {
    PyObject *found = PyImport_ImportModule(module);
    PyObject *attribute = found ? PyObject_GetAttrString(found, name) : nullptr;
    Py_XDECREF(found);
    return attribute;
}

void object_free(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

/* ---- Errors -------------------------------------------------------------------------------- */

static PyObject *error_of(allfold_status status) {
    return PyTuple_GetItem(errors, status);
}

PyObject *raise_status(allfold_status status) {
    return PyErr_Format(error_of(status), "%s", allfold_last_error());
}

PyObject *raise_message(allfold_status status, PyObject *message) {
    PyErr_SetObject(error_of(status), message);
    return nullptr;
}

bool bad_argument(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(error_of(ALLFOLD_ERROR_ARGUMENT), format, arguments);
    va_end(arguments);
    return false;
}

bool blame_argument(const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    bad_argument("%s: %S", name, value);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return false;
}

void tell_peers(handle *h) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    allfold_refuse(h->comm, text ? PyUnicode_AsUTF8AndSize(text, nullptr) : nullptr);
    Py_XDECREF(text);
    PyErr_Restore(type, value, traceback);
}

/* ---- Waiting ------------------------------------------------------------------------------- */

/* Taking the GIL can cost the call 5 ms, so only the thread that has the handlers does, seldom. */
static int run_signal_handlers(void *context) {
    const int64_t milliseconds_between = 40;
    absence *away = context;
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    const int64_t now = clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
    away->looked = away->looked ? away->looked : now;
    if (!away->raised && now - away->looked >= milliseconds_between && gettid() == getpid()) {
        away->looked = now;
        PyEval_RestoreThread(away->thread);
        away->raised = PyErr_CheckSignals() != 0;
        away->thread = PyEval_SaveThread();
    }
    return away->raised;
}

void absence_begin(absence *away) {
    *away = (absence){.idle = {.interrupted = run_signal_handlers, .context = away}};
    away->outer = allfold_set_idle(&away->idle);
    away->thread = PyEval_SaveThread();
}

bool absence_end(absence *away, allfold_status status) {
    allfold_set_idle(away->outer);
    PyEval_RestoreThread(away->thread);
    if (!away->raised && status != ALLFOLD_OK)
        raise_status(status);
    return !away->raised && status == ALLFOLD_OK;
}

/* Threads seldom meet here, so the usual call pays for no lock. */
bool turn_take(turn *of) {
    const turn self = PyThread_get_thread_ident();
    for (long microseconds = 10; *of; microseconds += microseconds < 2000 ? microseconds / 4 : 0) {
        if (*of == self)
            return bad_argument("a signal handler cannot use what its thread is waiting for");
        PyThreadState *thread = PyEval_SaveThread();
        usleep(microseconds);
        PyEval_RestoreThread(thread);
        if (PyErr_CheckSignals() != 0)
            return false;
    }
    *of = self;
    return true;
}
