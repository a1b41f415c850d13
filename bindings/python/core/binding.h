/* What the files of the extension share. Everything here needs the GIL unless it says otherwise. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <allfold.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

/* ---- Errors -------------------------------------------------------------------------------- */

bool errors_prepare(void);
PyObject *imported(const char *module, const char *name);

/* Raises the exception of `status`, with the library's message. Returns nullptr. */
PyObject *raise_status(allfold_status status);
PyObject *raise_message(allfold_status status, PyObject *message);

/* Raises ArgumentError with a message as of PyErr_Format. Returns false. */
bool bad_argument(const char *format, ...);

/* Turns the pending exception, if it is an Exception, into an ArgumentError about `name`. Returns
 * false. */
bool blame_argument(const char *name);

/* ---- Waiting ------------------------------------------------------------------------------- */

/* The GIL is released between absence_begin and absence_end, and signal handlers still run. */
typedef struct absence {
    allfold_idle idle;
    const allfold_idle *outer;
    PyThreadState *thread;
    int64_t looked;
    bool raised;
} absence;

void absence_begin(absence *away);

/* Returns false, with an exception, if a signal handler raised one or `status` is an error. */
bool absence_end(absence *away, allfold_status status);

/* Keeps other threads off a thing while the GIL is released: the thread that has it, or 0. */
typedef unsigned long turn;
bool turn_take(turn *of);

/* ---- Objects ------------------------------------------------------------------------------- */

typedef struct handle {
    PyObject base;
    allfold_comm *comm;
    turn turn;
    int users; /* threads that are in the library with it, or with one of its requests */
    bool closed;
    TAILQ_HEAD(, invocation) started, orphans; /* an orphan's Request has been dropped */
} handle;

typedef struct accumulator {
    PyObject base;
    allfold_accumulator *accumulator;
    allfold_type type;
    allfold_op op;
    size_t count;
    allfold_stream stream; /* of its last array, or of `like` */
    int readers;           /* calls that are reducing it */
    turn turn;
} accumulator;

extern PyType_Spec handle_spec, request_spec, block_spec, accumulator_spec;
extern PyTypeObject *handle_type, *request_type, *block_type, *accumulator_type;
extern PyObject *receipt_type, *staged_output_type;

/* For the end of a tp_dealloc. */
void object_free(PyObject *object);

/* A closed communicator leaves when its last user does. */
bool handle_enter(handle *h);
void handle_exit(handle *h);

/* The same for a call, which also waits for its turn. The other extension has them by a capsule. */
bool handle_take(handle *h);
void handle_give_back(handle *h);

typedef struct handle_access {
    bool (*take)(handle *h);
    void (*give_back)(handle *h);
} handle_access;

/* The other ranks hear of the pending exception, which stays. */
void tell_peers(handle *h);

/* Each takes over what the library made, even if it fails. */
PyObject *handle_wrap(allfold_comm *comm);
PyObject *block_wrap(handle *owner, void *memory, Py_ssize_t bytes);

/* Bits of `options` below. */
enum { INCREMENT_VERSIONS = 1, RETAIN_STORAGES = 2, STREAM_ORDERED = 4 /* for device arrays */ };

PyObject *start_call(handle *h, PyObject *const *arguments, Py_ssize_t count, unsigned options);
bool handle_begin_call(handle *h, struct invocation *c, PyObject *const *arguments,
                       Py_ssize_t count, unsigned options);

/* Releases the buffers of all requests, which the library has just freed. Those that have succeeded
 * keep their result. */
void requests_forget(handle *h);

PyObject *module_init(PyObject *module, PyObject *arguments);
PyObject *module_init_threads(PyObject *module, PyObject *arguments);
PyObject *module_wait_any(PyObject *module, PyObject *requests);
