/* Any array, by the buffer protocol or DLPack, as the library's element types and strides. */
#pragma once

#include "binding.h"

enum { MOST_AXES = 16 }; /* after those that continue each other have been joined */

/* The elements of a complex array are pairs of floats. Any other unknown type is bytes. */
typedef enum nature { PLAIN, COMPLEX, OPAQUE } nature;

typedef struct axis {
    size_t length;
    ptrdiff_t step; /* in bytes */
} axis;

typedef struct array {
    const char *name; /* of the argument */
    char *data;       /* its own, or the stage */
    allfold_type type;
    nature nature;
    size_t size;           /* of an element of `type` */
    size_t lanes;          /* so many of them make one of the array's own */
    size_t count, columns; /* of them in all, and along the last axis */
    bool written;

    const int64_t *shape; /* as its owner has it */
    int dimensions;

    int axes;
    axis axis[MOST_AXES + 1]; /* the outermost first; none is of length 1 */
    char *home;               /* its own memory, if `data` is a stage */

    PyObject *owner;
    Py_buffer buffer;
    bool has_extension_dtype;   /* a NumPy type that the buffer protocol has no format for */
    PyObject *tensor, *storage; /* itself if it is a PyTorch tensor; see array_retain_storage */

    allfold_stream stream;  /* with no device if it is in the CPU's memory */
    bool is_stream_ordered; /* its call ends while its work is still on that stream */
    PyObject *object;       /* itself, if it is on a device */
    PyObject *staged;       /* its stage, if that is a Python array */
} array;

bool arrays_prepare(void);

/* Holds on to `object` until array_close, which is needed even after a failure. */
bool array_open(array *a, PyObject *object, const char *name, bool written);
void array_close(array *a);

static inline bool array_is_dense(const array *a) {
    return a->axes == 0 || (a->axes == 1 && a->axis[0].step == (ptrdiff_t)a->size);
}

/* Whether the library can walk it as rows of `columns`, and with which strides. */
bool array_strides(const array *a, size_t columns, allfold_strides *strides);

/* For other layouts: makes `data` a dense copy, which array_unstage writes back. */
bool array_stage(array *a);

/* As array_stage, but the caller supplies the stage: a dense array of the same size. */
bool array_use_stage(array *a, PyObject *stage);

static inline bool array_needs_unstage(const array *a) {
    return a->home && a->written && a->count;
}

/* Needs the GIL only if the array is on a device. */
bool array_unstage(array *a);

/* ---- tensor.c ------------------------------------------------------------------------------ */

bool is_tensor_type(PyObject *type);

/* A reference to a tensor does not keep its memory alive: `x.data = y` and `x.set_(y)` free it. */
bool array_retain_storage(array *a);

/* If it is a tensor that is written, makes autograd reject the values that it saved of it. */
bool array_increment_version(array *a);

/* ---- device.c ------------------------------------------------------------------------------ */

/* The options for __dlpack__. If the array names its current stream in __cuda_array_interface__, as
 * CuPy's do, this sets the handle of that stream, and the options ask for it. */
PyObject *array_create_dlpack_options(array *a, PyObject *object);

/* Sets the device, and the current stream of the array's library if `exchange` tells it. */
struct dl_tensor;
struct dl_exchange;
bool array_open_device(array *a, const struct dl_tensor *t, const struct dl_exchange *exchange);

bool array_stage_on_device(array *a);
bool array_unstage_on_device(const array *a);

/* For a started call: describes the copy from its stage, which any thread may run later. */
PyObject *array_describe_device_copy(const array *a);
bool run_device_copy(PyObject *description);

/* Calls the function of that name in allfold._arrays, with a tuple that this takes over. */
bool call_array_helper(const char *name, PyObject *arguments);

static inline bool are_same_streams(allfold_stream a, allfold_stream b) {
    return a.device == b.device && a.handle == b.handle;
}

/* ---- Names --------------------------------------------------------------------------------- */

/* Such as "f32", for messages. */
const char *array_type_name(const array *a);
const char *type_name(allfold_type type);
