#include "array.h"

#include "dlpack.h"

static PyObject *exchange_name, *dlpack_name, *negated_name, *conjugated_name;

bool arrays_prepare(void) {
    return (exchange_name = PyUnicode_InternFromString("__dlpack_c_exchange_api__")) &&
           (dlpack_name = PyUnicode_InternFromString("__dlpack__")) &&
           (negated_name = PyUnicode_InternFromString("is_neg")) &&
           (conjugated_name = PyUnicode_InternFromString("is_conj"));
}

/* ---- Types --------------------------------------------------------------------------------- */

static allfold_type type_of(int code, size_t bytes) {
    static const allfold_type by_width[][4] = {
        [DL_INT] = {ALLFOLD_I8, ALLFOLD_I16, ALLFOLD_I32, ALLFOLD_I64},
        [DL_UINT] = {ALLFOLD_U8, ALLFOLD_U16, ALLFOLD_U32, ALLFOLD_U64},
        [DL_FLOAT] = {0, ALLFOLD_F16, ALLFOLD_F32, ALLFOLD_F64},
        [DL_BFLOAT] = {0, ALLFOLD_BF16},
        [DL_COMPLEX] = {0, ALLFOLD_F16, ALLFOLD_F32, ALLFOLD_F64},
        [DL_BOOL] = {ALLFOLD_BOOL}};
    const bool known = code <= DL_BOOL && bytes <= 8 && __builtin_popcountl(bytes) == 1;
    return known ? by_width[code][__builtin_ctzl(bytes)] : 0;
}

static void set_type(array *a, int code, size_t bytes) {
    a->lanes = code == DL_COMPLEX ? 2 : 1;
    a->nature = code == DL_COMPLEX ? COMPLEX : PLAIN;
    a->size = bytes / a->lanes;
    if (!(a->type = type_of(code, a->size))) {
        a->type = ALLFOLD_U8;
        a->nature = OPAQUE;
        a->size = 1;
        a->lanes = bytes;
    }
}

const char *type_name(allfold_type type) {
    static const char *const names[] = {"",    "f64", "f32", "f16", "bf16", "i8",  "i16",
                                        "i32", "i64", "u8",  "u16", "u32",  "u64", "bool"};
    return names[type];
}

const char *array_type_name(const array *a) {
    static const char *const pairs[] = {"", "complex f64", "complex f32", "complex f16"};
    return a->nature == OPAQUE    ? "another type"
           : a->nature == COMPLEX ? pairs[a->type]
                                  : type_name(a->type);
}

/* ---- Layouts ------------------------------------------------------------------------------- */

static bool add_axis(array *a, size_t length, ptrdiff_t step) {
    a->count *= length;
    if (length == 1)
        return true;
    if (a->axes && a->axis[a->axes - 1].step == step * (ptrdiff_t)length)
        length *= a->axis[--a->axes].length;
    if (a->axes > MOST_AXES)
        return bad_argument("%s has more than %d axes with strides of their own", a->name,
                            MOST_AXES);
    a->axis[a->axes++] = (axis){length, step};
    return true;
}

/* `strides` are in units of `unit` bytes, or nullptr if it is dense. */
static bool set_layout(array *a, int axes, const int64_t *shape, const int64_t *strides,
                       size_t unit) {
    a->shape = shape;
    a->dimensions = axes;
    a->count = 1;
    a->columns = (axes ? shape[axes - 1] : 1) * a->lanes;
    size_t dense = a->lanes;
    for (int i = 0; i < axes; i++) {
        if (!strides)
            dense *= shape[i];
        else if (!add_axis(a, shape[i], strides[i] * (ptrdiff_t)unit))
            return false;
    }
    if (!add_axis(a, dense, (ptrdiff_t)a->size))
        return false;
    a->axes = a->count ? a->axes : 0;
    for (int i = 0; a->written && i < a->axes; i++)
        if (a->axis[i].step == 0)
            return bad_argument("%s is written, but has a stride of 0, so its elements overlap",
                                a->name);
    return true;
}

bool array_strides(const array *a, size_t columns, allfold_strides *strides) {
    const ptrdiff_t size = (ptrdiff_t)a->size;
    if (a->axes > 2 || (a->axes == 2 && a->axis[1].length != columns))
        return false;
    const ptrdiff_t column = a->axis[a->axes - 1].step;
    const ptrdiff_t row = a->axes == 2 ? a->axis[0].step : column * (ptrdiff_t)columns;
    *strides = (allfold_strides){row / size, column / size};
    return row > 0 && column > 0 && row % size == 0 && column % size == 0;
}

static inline void copy_elements(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                                 size_t count, size_t size) {
    for (size_t i = 0; i < count; i++, to += to_step, from += from_step)
        memcpy(to, from, size);
}

/* The constant sizes are what makes this quick. */
static void copy_line(char *to, ptrdiff_t to_step, const char *from, ptrdiff_t from_step,
                      size_t count, size_t size) {
    if (to_step == from_step)
        memcpy(to, from, count * size);
    else if (size == 4)
        copy_elements(to, to_step, from, from_step, count, 4);
    else if (size == 8)
        copy_elements(to, to_step, from, from_step, count, 8);
    else if (size == 2)
        copy_elements(to, to_step, from, from_step, count, 2);
    else
        copy_elements(to, to_step, from, from_step, count, 1);
}

/* Copies `width` elements of each line, from the `first`. */
static void copy_band(const array *a, axis line, size_t first, size_t width, bool homewards) {
    const ptrdiff_t size = (ptrdiff_t)a->size;
    size_t index[MOST_AXES] = {};
    char *home = a->home + (ptrdiff_t)first * line.step;
    for (size_t at = first; at < a->count; at += line.length) {
        if (homewards)
            copy_line(home, line.step, a->data + at * size, size, width, size);
        else
            copy_line(a->data + at * size, size, home, line.step, width, size);
        for (int i = a->axes - 2; i >= 0; index[i--] = 0) {
            home += a->axis[i].step;
            if (++index[i] < a->axis[i].length)
                break;
            home -= a->axis[i].step * (ptrdiff_t)a->axis[i].length;
        }
    }
}

/* The lines of a transposed array share cache lines, which a narrow band keeps in the cache. */
static void copy_between_home_and_stage(const array *a, bool homewards) {
    const axis line = a->axes ? a->axis[a->axes - 1] : (axis){1, (ptrdiff_t)a->size};
    const bool is_transposed = a->axes > 1 && labs(a->axis[a->axes - 2].step) < labs(line.step);
    const size_t band = is_transposed ? 64 : line.length;
    for (size_t first = 0; first < line.length; first += band)
        copy_band(a, line, first, band < line.length - first ? band : line.length - first,
                  homewards);
}

/* An output is copied in too, since a call may leave some of it alone. */
bool array_stage(array *a) {
    if (a->stream.device)
        return array_stage_on_device(a);
    char *stage = malloc(a->count * a->size + 1);
    if (!stage)
        return PyErr_NoMemory();
    a->home = a->data;
    a->data = stage;
    copy_between_home_and_stage(a, false);
    return true;
}

bool array_use_stage(array *a, PyObject *stage) {
    array dense;
    const bool is_valid =
        array_open(&dense, stage, a->name, false) &&
        ((array_is_dense(&dense) && dense.count * dense.size == a->count * a->size &&
          (a->stream.device || !dense.stream.device)) ||
         bad_argument("%s differs from its staging array in size or device", a->name));
    if (is_valid) {
        a->staged = Py_NewRef(stage);
        a->home = a->data;
        a->data = dense.data;
    }
    array_close(&dense);
    return is_valid;
}

bool array_unstage(array *a) {
    if (!array_needs_unstage(a))
        return true;
    if (a->stream.device)
        return array_unstage_on_device(a);
    copy_between_home_and_stage(a, true);
    return true;
}

/* ---- The buffer protocol ------------------------------------------------------------------- */

static bool holds_objects(const char *format) {
    for (bool in_name = false; *format; in_name ^= *format++ == ':')
        if (*format == 'O' && !in_name)
            return true;
    return false;
}

static int code_of_format(const char *format) {
    if (format[0] == 'Z' && format[1] && !format[2])
        return DL_COMPLEX;
    if (!format[0] || format[1])
        return DL_HANDLE;
    return strchr("fde", *format)      ? DL_FLOAT
           : strchr("lqihbn", *format) ? DL_INT
           : strchr("LQIHBN", *format) ? DL_UINT
           : *format == '?'            ? DL_BOOL
                                       : DL_HANDLE;
}

static bool read_buffer_layout(array *a, int code) {
    const Py_buffer *b = &a->buffer;
    if (a->written && b->readonly)
        return bad_argument("%s is read-only, but this call writes it", a->name);
    set_type(a, code, b->itemsize);
    a->data = b->buf;
    return set_layout(a, b->ndim, b->shape, b->strides, 1);
}

static bool read_formatted_buffer(array *a) {
    const char *format = a->buffer.format ? a->buffer.format : "B";
    if (*format == '>' || *format == '!')
        return bad_argument("%s is big-endian, and this machine is not", a->name);
    if (holds_objects(format))
        return bad_argument("%s holds Python objects, which are of no use to another rank",
                            a->name);
    return read_buffer_layout(
        a, code_of_format(format + (*format == '@' || *format == '=' || *format == '<')));
}

/* NumPy exports the types of ml_dtypes, and dates, only if no format is requested. */
static bool open_unformatted_buffer(array *a, PyObject *object) {
    PyObject *function = imported("allfold._arrays", "is_bfloat16_array");
    PyObject *result = function ? PyObject_CallFunctionObjArgs(function, object, nullptr) : nullptr;
    const bool is_bfloat16 = result == Py_True;
    Py_XDECREF(function);
    Py_XDECREF(result);
    if (!result || PyObject_GetBuffer(object, &a->buffer, PyBUF_STRIDES) != 0)
        return blame_argument(a->name);
    a->has_extension_dtype = true;
    return read_buffer_layout(a, is_bfloat16 ? DL_BFLOAT : DL_HANDLE);
}

/* ---- DLPack -------------------------------------------------------------------------------- */

static bool open_tensor(array *a, PyObject *object, const dl_tensor *t,
                        const dl_exchange *exchange) {
    if (t->device != DL_CPU && t->device != DL_CUDA_HOST && t->device != DL_ROCM_HOST) {
        a->object = Py_NewRef(object);
        if (!array_open_device(a, t, exchange))
            return false;
    }
    const size_t bytes = t->bits * t->lanes / 8;
    if (t->bits * t->lanes % 8)
        return bad_argument("the elements of %s are not whole bytes", a->name);
    set_type(a, t->lanes == 1 ? t->code : DL_HANDLE, bytes);
    a->data = t->data ? (char *)t->data + t->offset : nullptr;
    if (!set_layout(a, t->axes, t->shape, t->strides, bytes))
        return false;
    return a->data || !a->count || bad_argument("%s has no memory of its own", a->name);
}

/* The capsule keeps its name, so it releases the tensor when it is dropped. */
static bool open_capsule(array *a, PyObject *object) {
    PyObject *method = PyObject_GetAttr(object, dlpack_name), *none = PyTuple_New(0);
    if (!method) {
        Py_XDECREF(none);
        PyErr_Clear();
        return bad_argument("%s is a %S, which has neither the buffer protocol nor DLPack", a->name,
                            Py_TYPE(object));
    }
    PyObject *options = array_create_dlpack_options(a, object);
    a->owner = none && options ? PyObject_Call(method, none, options) : nullptr;
    Py_XDECREF(options);
    Py_DECREF(method);
    Py_XDECREF(none);
    const dl_versioned *v =
        a->owner ? PyCapsule_GetPointer(a->owner, "dltensor_versioned") : nullptr;
    if (!v && a->owner && PyCapsule_IsValid(a->owner, "dltensor")) {
        PyErr_Clear();
        return (!a->written ||
                bad_argument("%s may be read-only: it has only DLPack 0, which cannot say",
                             a->name)) &&
               open_tensor(a, object, PyCapsule_GetPointer(a->owner, "dltensor"), nullptr);
    }
    if (!v)
        return blame_argument(a->name);
    if (v->major != DL_MAJOR)
        return bad_argument("%s has DLPack %d, not %d", a->name, (int)v->major, DL_MAJOR);
    if (a->written && v->flags & (DL_READ_ONLY | DL_IS_COPY))
        return bad_argument("%s is read-only, but this call writes it", a->name);
    return open_tensor(a, object, &v->tensor, nullptr);
}

/* A PyTorch subclass with a dispatcher in Python, such as DTensor, only stands for other tensors.
 * DLPack gives its offset for its address. */
static bool is_stand_in(PyObject *type) {
    PyObject *dispatcher = PyObject_GetAttrString(type, "__torch_dispatch__");
    const bool stands_in = dispatcher && !PyCFunction_Check(dispatcher);
    Py_XDECREF(dispatcher);
    PyErr_Clear();
    return stands_in;
}

/* Sets `exchange` to nullptr if the class has none. The last one that has is kept alive. */
static bool find_exchange(const array *a, PyObject *type, const dl_exchange **exchange,
                          bool *is_tensor) {
    static PyObject *last_type;
    static const dl_exchange *last;
    static bool last_is_tensor;
    *exchange = last;
    *is_tensor = last_is_tensor;
    if (type == last_type)
        return true;
    *is_tensor = is_tensor_type(type);
    if (is_stand_in(type))
        return bad_argument("%s is a %S, which has no memory of its own", a->name, type);
    PyObject *capsule = PyObject_GetAttr(type, exchange_name), *before = last_type;
    const dl_exchange *found =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : nullptr;
    PyErr_Clear();
    Py_XDECREF(capsule);
    while (found && found->major != DL_MAJOR)
        found = found->older;
    if ((*exchange = found && found->describe ? found : nullptr)) {
        last = found;
        last_is_tensor = *is_tensor;
        last_type = Py_NewRef(type);
        Py_XDECREF(before);
    }
    return true;
}

/* PyTorch negates and conjugates by a flag, which DLPack does not show. */
static bool check_not_lazy(const array *a, PyObject *object, PyObject *question) {
    PyObject *answer = PyObject_CallMethodObjArgs(object, question, nullptr);
    const bool is_lazy = answer == Py_True;
    Py_XDECREF(answer);
    PyErr_Clear();
    return !is_lazy || bad_argument("%s is a lazy view, since %U() is true: resolve it first",
                                    a->name, question);
}

static bool open_exchanged(array *a, PyObject *object, const dl_exchange *exchange) {
    dl_tensor t;
    a->owner = Py_NewRef(object);
    if (exchange->describe(object, &t) != 0)
        return blame_argument(a->name);
    return open_tensor(a, object, &t, exchange) && check_not_lazy(a, object, negated_name) &&
           (a->nature != COMPLEX || check_not_lazy(a, object, conjugated_name));
}

static bool open_dlpack(array *a, PyObject *object) {
    const dl_exchange *exchange;
    bool is_tensor;
    if (!find_exchange(a, (PyObject *)Py_TYPE(object), &exchange, &is_tensor))
        return false;
    a->tensor = is_tensor ? Py_NewRef(object) : nullptr;
    return exchange ? open_exchanged(a, object, exchange) : open_capsule(a, object);
}

/* ---- Any array ----------------------------------------------------------------------------- */

/* The buffer protocol raises for GPU memory, and for types without a format, such as bf16. */
static bool open_after_buffer_error(array *a, PyObject *object) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return false;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const bool is_numpy = PyObject_HasAttrString(object, "__array_struct__");
    if (!is_numpy && !PyObject_HasAttr(object, dlpack_name)) {
        PyErr_Restore(type, value, traceback);
        return blame_argument(a->name);
    }
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return is_numpy ? open_unformatted_buffer(a, object) : open_dlpack(a, object);
}

bool array_open(array *a, PyObject *object, const char *name, bool written) {
    a->name = name;
    a->written = written;
    a->axes = 0;
    a->home = nullptr;
    a->owner = a->buffer.obj = a->object = a->staged = a->tensor = a->storage = nullptr;
    a->has_extension_dtype = a->is_stream_ordered = false;
    a->stream = (allfold_stream){};
    if (!PyObject_CheckBuffer(object))
        return open_dlpack(a, object);
    if (PyObject_GetBuffer(object, &a->buffer, PyBUF_RECORDS_RO) == 0)
        return read_formatted_buffer(a);
    a->buffer.obj = nullptr;
    return open_after_buffer_error(a, object);
}

void array_close(array *a) {
    if (a->home && !a->staged)
        free(a->data);
    Py_XDECREF(a->object);
    Py_XDECREF(a->staged);
    Py_XDECREF(a->tensor);
    Py_XDECREF(a->storage);
    if (a->buffer.obj)
        PyBuffer_Release(&a->buffer);
    Py_XDECREF(a->owner);
}
