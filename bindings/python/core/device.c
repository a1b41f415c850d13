/* Arrays on a GPU. Both extensions have this. */
#include "array.h"

#include <stdio.h>

#include "dlpack.h"

PyObject *array_create_dlpack_options(array *a, PyObject *object) {
    enum { LEGACY_DEFAULT_STREAM = 1 };
    PyObject *interface = PyObject_GetAttrString(object, "__cuda_array_interface__");
    PyObject *stream = interface ? PyMapping_GetItemString(interface, "stream") : nullptr;
    void *handle = stream ? PyLong_AsVoidPtr(stream) : nullptr;
    PyErr_Clear();
    a->stream.handle = (uintptr_t)handle == LEGACY_DEFAULT_STREAM ? nullptr : handle;
    PyObject *options = Py_BuildValue("{s(ii)sO}", "max_version", DL_MAJOR, 0, "stream",
                                      a->stream.handle ? stream : Py_None);
    Py_XDECREF(interface);
    Py_XDECREF(stream);
    return options;
}

bool array_open_device(array *a, const dl_tensor *t, const dl_exchange *exchange) {
    char name[32];
    if (t->device != DL_CUDA && t->device != DL_CUDA_MANAGED)
        return bad_argument("%s is in the memory neither of the CPU nor of CUDA, but of DLPack "
                            "device %d",
                            a->name, t->device);
    snprintf(name, sizeof name, "cuda:%d", t->device_number);
    const allfold_status status = allfold_device_open(&a->stream.device, name);
    if (status != ALLFOLD_OK)
        return raise_status(status);
    return !exchange ||
           exchange->current_stream(t->device, t->device_number, &a->stream.handle) == 0 ||
           blame_argument(a->name);
}

bool array_stage_on_device(array *a) {
    if (!PyObject_HasAttrString(a->object, "contiguous"))
        return bad_argument("%s is on a GPU, and has strides that this call cannot take", a->name);
    PyObject *stage = PyObject_CallMethod(a->object, "contiguous", nullptr);
    const bool is_staged = stage ? array_use_stage(a, stage) : blame_argument(a->name);
    Py_XDECREF(stage);
    return is_staged;
}

bool call_array_helper(const char *name, PyObject *arguments) {
    PyObject *function = arguments ? imported("allfold._arrays", name) : nullptr;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : nullptr;
    Py_XDECREF(arguments);
    Py_XDECREF(function);
    Py_XDECREF(result);
    return result != nullptr;
}

/* Whoever waits for a call that is not stream-ordered may use its outputs on any stream. */
static bool wait_for_current_stream(PyObject *destination) {
    array now;
    const bool is_open = array_open(&now, destination, "out", false);
    const allfold_status status =
        is_open ? allfold_device_copy(now.stream, nullptr, nullptr, 0) : ALLFOLD_OK;
    array_close(&now);
    return is_open && (status == ALLFOLD_OK || raise_status(status));
}

bool array_unstage_on_device(const array *a) {
    return call_array_helper("copy_into", PyTuple_Pack(2, a->object, a->staged)) &&
           (a->is_stream_ordered || wait_for_current_stream(a->object));
}

PyObject *array_describe_device_copy(const array *a) {
    return Py_BuildValue(a->is_stream_ordered ? "(OOK)" : "(OO)", a->object, a->staged,
                         (unsigned long long)(uintptr_t)a->stream.handle);
}

bool run_device_copy(PyObject *description) {
    if (PyTuple_Size(description) == 3)
        return call_array_helper("copy_on_stream", Py_NewRef(description));
    return call_array_helper("copy_into", Py_NewRef(description)) &&
           wait_for_current_stream(PyTuple_GetItem(description, 0));
}
