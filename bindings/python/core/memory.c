/* The library's memory: blocks from allfold_alloc, and accumulators. */
#include "call.h"

/* ---- Blocks -------------------------------------------------------------------------------- */

typedef struct block {
    PyObject base;
    handle *owner;
    void *memory;
    Py_ssize_t bytes;
} block;

PyObject *block_wrap(handle *owner, void *memory, Py_ssize_t bytes) {
    block *b = (block *)PyType_GenericAlloc(block_type, 0);
    if (!b) {
        allfold_free(owner->comm, memory);
        return nullptr;
    }
    b->owner = (handle *)Py_NewRef(&owner->base);
    b->memory = memory;
    b->bytes = bytes;
    return &b->base;
}

static int block_export(PyObject *self, Py_buffer *buffer, int flags) {
    const block *b = (block *)self;
    return PyBuffer_FillInfo(buffer, self, b->memory, b->bytes, false, flags);
}

static void block_free(PyObject *self) {
    const block *b = (block *)self;
    allfold_free(b->owner->comm, b->memory);
    Py_DECREF(&b->owner->base);
    object_free(self);
}

PyType_Spec block_spec = {
    "allfold._core.Block", sizeof(block), 0, Py_TPFLAGS_DISALLOW_INSTANTIATION,
    (PyType_Slot[]){{Py_tp_dealloc, block_free}, {Py_bf_getbuffer, block_export}, {}}};

/* ---- Accumulators -------------------------------------------------------------------------- */

static bool set_up(accumulator *a, const array *like) {
    if (!check_reducible(like, a->op))
        return false;
    a->type = like->type;
    a->count = like->count;
    a->stream = like->stream;
    const allfold_status status =
        allfold_accumulator_create(&a->accumulator, a->count, a->type, a->op);
    return status == ALLFOLD_OK || raise_status(status);
}

static PyObject *accumulator_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    PyObject *example, *name = nullptr;
    allfold_op op = ALLFOLD_SUM;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O:Accumulator",
                                     (char *[]){"like", "op", nullptr}, &example, &name) ||
        (name && !read_op(name, &op)))
        return nullptr;
    accumulator *a = (accumulator *)PyType_GenericAlloc(type, 0);
    if (!a)
        return nullptr;
    a->op = op;
    array like;
    if (!array_open(&like, example, "like", false) || !set_up(a, &like))
        Py_CLEAR(a);
    array_close(&like);
    return (PyObject *)a;
}

static allfold_status add_array(accumulator *a, const array *x) {
    const allfold_status status =
        x->stream.device ? allfold_accumulator_add_on_stream(a->accumulator, x->data, x->stream)
                         : allfold_accumulator_add(a->accumulator, x->data);
    if (status == ALLFOLD_OK)
        a->stream = x->stream;
    return status;
}

/* Adds `x`, or with nullptr forgets all. */
static PyObject *change(accumulator *a, const array *x) {
    if (!turn_take(&a->turn))
        return nullptr;
    bool succeeded = !a->readers || bad_argument("the Accumulator is in a call that has not ended");
    if (succeeded) {
        absence away;
        absence_begin(&away);
        succeeded =
            absence_end(&away, x ? add_array(a, x) : allfold_accumulator_reset(a->accumulator));
    }
    a->turn = 0;
    return succeeded ? Py_NewRef(Py_None) : nullptr;
}

static PyObject *accumulator_add(PyObject *self, PyObject *object) {
    accumulator *a = (accumulator *)self;
    array x;
    const bool fits = array_open(&x, object, "x", false) && check_reducible(&x, a->op) &&
                      ((x.type == a->type && x.count == a->count) ||
                       bad_argument("x has %zu of %s, unlike the Accumulator's first array",
                                    x.count / x.lanes, array_type_name(&x))) &&
                      (array_is_dense(&x) || array_stage(&x));
    PyObject *result = fits ? change(a, &x) : nullptr;
    array_close(&x);
    return result;
}

static PyObject *accumulator_reset(PyObject *self, PyObject *) {
    return change((accumulator *)self, nullptr);
}

static void accumulator_free(PyObject *self) {
    allfold_accumulator_destroy(((accumulator *)self)->accumulator);
    object_free(self);
}

static PyMethodDef accumulator_methods[] = {
    {"add", accumulator_add, METH_O, "Take one more input."},
    {"reset", accumulator_reset, METH_NOARGS, "Forget the inputs, and keep the memory."},
    {}};

PyType_Spec accumulator_spec = {
    "allfold.Accumulator", sizeof(accumulator), 0, 0,
    (PyType_Slot[]){{Py_tp_new, accumulator_new},
                    {Py_tp_dealloc, accumulator_free},
                    {Py_tp_methods, accumulator_methods},
                    {Py_tp_doc, "Accumulator(like, op='sum')\n--\n\n"
                                "Takes a rank's inputs one at a time. Pass it as a reduction's x."},
                    {}}};
