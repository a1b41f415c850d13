/* allfold._kernels: compiles a module, and gives each of its kernels as a function. */
#include "../core/array.h"

#include <allfold_compiler.h>

static const handle_access *handles;
static PyObject *compile_error, *allocator_for, *empty_beside, *ml_dtypes_array;

/* The `self` of a kernel's function, in a capsule. */
typedef struct kernel {
    PyMethodDef method;
    const allfold_kernel *kernel;
    PyObject *module, *comm;
    PyObject *kind; /* the class of first array that these are for */
    PyObject *allocators[ALLFOLD_MOST_PARAMETERS];
} kernel;

typedef union scalar {
    uint64_t bits;
    int64_t whole;
    double wide;
    float narrow;
} scalar;

typedef struct frame {
    kernel *own;
    const allfold_kernel *kernel;
    int opened;
    PyObject *kind, *on_device; /* the class of the first array, and the first on a GPU */
    PyObject *objects[ALLFOLD_MOST_PARAMETERS]; /* with a reference each */
    allfold_argument arguments[ALLFOLD_MOST_PARAMETERS];
    scalar scalars[ALLFOLD_MOST_PARAMETERS], results[ALLFOLD_MOST_RESULTS];
    array arrays[ALLFOLD_MOST_PARAMETERS];
} frame;

static bool succeeds(allfold_status status) {
    PyObject *message = status ? PyUnicode_FromFormat("%s", allfold_compiler_error()) : nullptr;
    if (message)
        raise_message(status, message);
    Py_XDECREF(message);
    return status == ALLFOLD_OK;
}

static bool is_signed(allfold_type type) {
    return type >= ALLFOLD_I8 && type <= ALLFOLD_I64;
}

/* ---- Arguments ----------------------------------------------------------------------------- */

static bool match(frame *f, PyObject *const *given, Py_ssize_t count, PyObject *names) {
    const allfold_kernel *k = f->kernel;
    Py_ssize_t taken = 0;
    for (int i = 0; i < k->parameter_count && taken < count; i++)
        if (k->parameters[i].role != ALLFOLD_OUT)
            f->objects[i] = Py_NewRef(given[taken++]);
    if (taken < count)
        return bad_argument("%s takes %zd arguments, not %zd; an `out` array goes by name",
                            k->signature, taken, count);
    for (Py_ssize_t n = 0; names && n < PyTuple_Size(names); n++) {
        PyObject *name = PyTuple_GetItem(names, n);
        int i = 0;
        while (i < k->parameter_count &&
               PyUnicode_CompareWithASCIIString(name, k->parameters[i].name))
            i++;
        if (i == k->parameter_count || f->objects[i])
            return bad_argument("%s has no %U, or got it twice", k->signature, name);
        f->objects[i] = Py_NewRef(given[count + n]);
    }
    for (int i = 0; i < k->parameter_count; i++)
        if (!f->objects[i] && k->parameters[i].role != ALLFOLD_OUT)
            return bad_argument("%s needs %s", k->signature, k->parameters[i].name);
    return true;
}

static bool read_scalar(const allfold_parameter *p, PyObject *object, scalar *s) {
    const int spare = 64 - 8 * (int)allfold_type_size(p->type);
    PyObject *index = nullptr;
    if (p->type == ALLFOLD_F64)
        s->wide = PyFloat_AsDouble(object);
    else if (p->type == ALLFOLD_F32)
        s->narrow = (float)PyFloat_AsDouble(object);
    else if (p->type == ALLFOLD_BOOL)
        s->whole = PyObject_IsTrue(object);
    else if ((index = PyNumber_Index(object)))
        s->bits = is_signed(p->type) ? (uint64_t)PyLong_AsLongLong(index)
                                     : PyLong_AsUnsignedLongLong(index);
    Py_XDECREF(index);
    if (PyErr_Occurred())
        return blame_argument(p->name);
    const uint64_t raised = s->bits << spare;
    return !index ||
           (is_signed(p->type) ? (int64_t)raised >> spare == s->whole
                               : raised >> spare == s->bits) ||
           bad_argument("%s is %R, which does not fit in %s", p->name, object, type_name(p->type));
}

static bool read_array(frame *f, int i) {
    const allfold_parameter *p = &f->kernel->parameters[i];
    array *a = &f->arrays[f->opened++];
    if (!array_open(a, f->objects[i], p->name, p->role != ALLFOLD_IN))
        return false;
    if (a->type != p->type || a->nature != PLAIN || a->dimensions != p->axes)
        return bad_argument("%s holds %s on %d axes, but this is %s", p->name, array_type_name(a),
                            a->dimensions, f->kernel->signature);
    if ((!array_is_dense(a) || (uintptr_t)a->data % a->size) && !array_stage(a))
        return false;
    for (int each = 0; each < p->axes; each++)
        f->arguments[i].extents[each] = a->shape[each];
    f->arguments[i].data = a->data ? a->data : (void *)f; /* an empty one has been given too */
    f->arguments[i].stream = a->stream;
    f->on_device = f->on_device ? f->on_device : a->object;
    f->kind = f->kind ? f->kind : (PyObject *)Py_TYPE(f->objects[i]);
    f->kind = a->has_extension_dtype ? ml_dtypes_array : f->kind;
    return true;
}

static PyObject *allocate(frame *f, int i) {
    kernel *k = f->own;
    const allfold_parameter *p = &f->kernel->parameters[i];
    PyObject *kind = f->kind ? f->kind : (PyObject *)&PyBytes_Type;
    PyObject *shape = PyTuple_New(p->axes);
    for (int each = 0; shape && each < p->axes; each++)
        if (PyTuple_SetItem(shape, each, PyLong_FromLongLong(f->arguments[i].extents[each])) != 0 ||
            PyErr_Occurred())
            Py_CLEAR(shape);
    if (shape && f->on_device)
        return PyObject_CallFunction(empty_beside, "OsN", f->on_device, type_name(p->type), shape);
    PyObject *allocator = kind == k->kind ? Py_XNewRef(k->allocators[i]) : nullptr;
    if (shape && !allocator &&
        (allocator =
             PyObject_CallFunction(allocator_for, "Osi", kind, type_name(p->type), p->axes)) &&
        !k->allocators[i] && (!k->kind || k->kind == kind)) {
        k->kind = k->kind ? k->kind : Py_NewRef(kind);
        k->allocators[i] = Py_NewRef(allocator);
    }
    PyObject *made = shape && allocator ? PyObject_CallObject(allocator, shape) : nullptr;
    Py_XDECREF(shape);
    Py_XDECREF(allocator);
    return made;
}

static bool read_arguments(frame *f) {
    const allfold_kernel *k = f->kernel;
    bool lacks_outputs = false;
    for (int i = 0; i < k->parameter_count; i++) {
        lacks_outputs |= !f->objects[i];
        const bool is_scalar = k->parameters[i].role == ALLFOLD_SCALAR;
        f->arguments[i].data = is_scalar ? &f->scalars[i] : nullptr;
        if (is_scalar ? !read_scalar(&k->parameters[i], f->objects[i], &f->scalars[i])
                      : f->objects[i] && !read_array(f, i))
            return false;
    }
    if (lacks_outputs && !succeeds(allfold_kernel_shapes(k, f->arguments)))
        return false;
    for (int i = 0; i < f->opened; i++)
        if (!array_increment_version(&f->arrays[i]))
            return false;
    for (int i = 0; i < k->parameter_count; i++)
        if (!f->objects[i] && (!(f->objects[i] = allocate(f, i)) || !read_array(f, i)))
            return false;
    return true;
}

/* ---- Calls --------------------------------------------------------------------------------- */

static PyObject *number_of(allfold_type type, scalar s) {
    const int spare = 64 - 8 * (int)allfold_type_size(type);
    return type == ALLFOLD_F64 || type == ALLFOLD_F32
               ? PyFloat_FromDouble(type == ALLFOLD_F64 ? s.wide : s.narrow)
           : type == ALLFOLD_BOOL ? PyBool_FromLong((long)s.whole)
           : is_signed(type)      ? PyLong_FromLongLong((int64_t)(s.bits << spare) >> spare)
                                  : PyLong_FromUnsignedLongLong(s.bits);
}

static PyObject *outcome(frame *f) {
    const allfold_kernel *k = f->kernel;
    PyObject *items[ALLFOLD_MOST_PARAMETERS + ALLFOLD_MOST_RESULTS];
    int count = 0;
    for (int i = 0; i < f->opened; i++)
        if (!array_unstage(&f->arrays[i]))
            return nullptr;
    for (int i = 0; i < k->parameter_count; i++)
        if (k->parameters[i].role == ALLFOLD_OUT)
            items[count++] = Py_NewRef(f->objects[i]);
    for (int i = 0; i < k->result_count; i++)
        items[count++] = number_of(k->results[i], f->results[i]);
    if (count < 2)
        return count ? items[0] : Py_NewRef(Py_None);
    PyObject *tuple = PyErr_Occurred() ? nullptr : PyTuple_New(count);
    for (int i = 0; i < count; i++)
        if (tuple)
            PyTuple_SetItem(tuple, i, items[i]);
        else
            Py_XDECREF(items[i]);
    return tuple;
}

static PyObject *run(frame *f) {
    void *results[ALLFOLD_MOST_RESULTS];
    for (int i = 0; i < f->kernel->result_count; i++)
        results[i] = memset(&f->results[i], 0, sizeof(scalar));
    absence away;
    absence_begin(&away);
    const allfold_status status = allfold_kernel_call(f->kernel, f->arguments, results);
    return absence_end(&away, ALLFOLD_OK) && succeeds(status) ? outcome(f) : nullptr;
}

static PyObject *call_kernel(PyObject *self, PyObject *const *given, Py_ssize_t count,
                             PyObject *names) {
    frame f;
    f.own = PyCapsule_GetPointer(self, nullptr);
    f.kernel = f.own->kernel, f.opened = 0, f.kind = f.on_device = nullptr;
    memset(f.objects, 0, f.kernel->parameter_count * sizeof(PyObject *));
    handle *comm = f.kernel->uses_ranks && f.own->comm != Py_None ? (handle *)f.own->comm : nullptr;
    if (comm && !handles->take(comm))
        return nullptr;
    const bool is_read = match(&f, given, count, names) && read_arguments(&f);
    PyObject *result = is_read ? run(&f) : nullptr;
    if (comm && !is_read && f.kernel->is_collective)
        tell_peers(comm);
    if (comm)
        handles->give_back(comm);
    for (int i = 0; i < f.opened; i++)
        array_close(&f.arrays[i]);
    for (int i = 0; i < f.kernel->parameter_count; i++)
        Py_XDECREF(f.objects[i]);
    return result;
}

/* ---- Modules ------------------------------------------------------------------------------- */

static void free_module(PyObject *capsule) {
    allfold_module_destroy(PyCapsule_GetPointer(capsule, nullptr));
}

static void free_kernel(PyObject *capsule) {
    kernel *k = PyCapsule_GetPointer(capsule, nullptr);
    for (int i = 0; i < ALLFOLD_MOST_PARAMETERS; i++)
        Py_XDECREF(k->allocators[i]);
    Py_XDECREF(k->kind);
    Py_DECREF(k->module);
    Py_DECREF(k->comm);
    free(k);
}

static bool add_kernel(PyObject *functions, const allfold_kernel *loaded, PyObject *module,
                       PyObject *comm) {
    kernel *k = calloc(1, sizeof *k);
    PyObject *self = k ? PyCapsule_New(k, nullptr, free_kernel) : PyErr_NoMemory();
    if (!k || !self) {
        free(k);
        return false;
    }
    *k = (kernel){{loaded->name, (PyCFunction)(void (*)(void))call_kernel,
                   METH_FASTCALL | METH_KEYWORDS, loaded->signature},
                  loaded,
                  Py_NewRef(module),
                  .comm = Py_NewRef(comm)};
    PyObject *function = PyCFunction_New(&k->method, self);
    const bool is_added = function && PyDict_SetItemString(functions, loaded->name, function) == 0;
    Py_XDECREF(function);
    Py_DECREF(self);
    return is_added;
}

static PyObject *compile(PyObject *, PyObject *arguments) {
    allfold_source source = {.struct_size = sizeof source};
    PyObject *bytes, *comm;
    if (!PyArg_ParseTuple(arguments, "SysiIO:compile", &bytes, &source.name, &source.target,
                          &source.threads, &source.flags, &comm))
        return nullptr;
    source.text = PyBytes_AsString(bytes), source.length = PyBytes_Size(bytes);
    source.comm = comm == Py_None ? nullptr : ((handle *)comm)->comm;
    allfold_module *made;
    PyThreadState *thread = PyEval_SaveThread();
    const allfold_status status = allfold_compile(&made, &source);
    PyEval_RestoreThread(thread);
    if (status == ALLFOLD_ERROR_ARGUMENT)
        return PyErr_Format(compile_error, "%s", allfold_compiler_error());
    PyObject *module = succeeds(status) ? PyCapsule_New(made, nullptr, free_module) : nullptr;
    PyObject *functions = module ? PyDict_New() : nullptr;
    for (int i = 0; functions && allfold_kernel_at(made, i); i++)
        if (!add_kernel(functions, allfold_kernel_at(made, i), module, comm))
            Py_CLEAR(functions);
    if (!module)
        allfold_module_destroy(made);
    Py_XDECREF(module);
    return functions;
}

PyMODINIT_FUNC PyInit__kernels(void);
PyMODINIT_FUNC PyInit__kernels(void) {
    static PyMethodDef functions[] = {{"compile", compile, METH_VARARGS, nullptr}, {}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "allfold._kernels",
                                     .m_size = -1, .m_methods = functions};
    const bool is_ready = errors_prepare() && arrays_prepare() &&
                          (compile_error = imported("allfold._types", "CompileError")) &&
                          (allocator_for = imported("allfold._arrays", "allocator")) &&
                          (empty_beside = imported("allfold._arrays", "empty_beside")) &&
                          (ml_dtypes_array = imported("allfold._arrays", "MlDtypesArray")) &&
                          (handles = PyCapsule_Import("allfold._core.handle_access", 0));
    return is_ready ? PyModule_Create(&definition) : nullptr;
}
