/* Reads the arguments of a Python call. */
#include "layout.h"

#include <strings.h>

/* ---- Scalars ------------------------------------------------------------------------------- */

static bool read_int(PyObject *object, const char *name, int *value) {
    const long wide = PyLong_AsLong(object);
    if (wide == -1 && PyErr_Occurred())
        return blame_argument(name);
    *value = (int)wide;
    return *value == wide || bad_argument("%s is %ld, which is out of range", name, wide);
}

bool read_op(PyObject *name, allfold_op *op) {
    static const char *const names[] = {"", "sum", "prod", "min", "max", "avg", "and", "or", "xor"};
    Py_ssize_t length = 0;
    const char *text = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, &length) : nullptr;
    for (*op = ALLFOLD_SUM; text && *op <= ALLFOLD_XOR; ++*op)
        if (strcasecmp(text, names[*op]) == 0 && strlen(text) == (size_t)length)
            return true;
    PyErr_Clear();
    return bad_argument("op is %R, but must be sum, prod, min, max, avg, and, or or xor", name);
}

static bool read_scalars(allfold_call *c, PyObject *const *given) {
    int flags = 0;
    if (shapes[c->kind].reduces && !read_op(given[OP], &c->op))
        return false;
    if (given[ROOT] != Py_None && !read_int(given[ROOT], is_message(c->kind) ? "peer" : "root",
                                            is_message(c->kind) ? &c->peer : &c->root))
        return false;
    if (given[TAG] != Py_None && !read_int(given[TAG], "tag", &c->tag))
        return false;
    if (c->kind == ALLFOLD_RECEIVE) {
        c->peer = given[ROOT] == Py_None ? ALLFOLD_ANY : c->peer;
        c->tag = given[TAG] == Py_None ? ALLFOLD_ANY : c->tag;
    } else if (c->kind == ALLFOLD_SEND && given[ROOT] == Py_None) {
        return bad_argument("peer is None, but a message goes to one rank");
    }
    if (given[FLAGS] != Py_None && !read_int(given[FLAGS], "flags", &flags))
        return false;
    c->flags = flags;
    return true;
}

/* ---- Arrays -------------------------------------------------------------------------------- */

static array *open_single(invocation *c, PyObject *object, const char *name, bool written) {
    array *a = &c->singles[c->used++];
    return array_open(a, object, name, written) ? a : nullptr;
}

static bool check_same_type(const array *a, const array *b) {
    return (a->type == b->type && a->nature == b->nature && a->lanes == b->lanes) ||
           bad_argument("%s holds %s, but %s holds %s", a->name, array_type_name(a), b->name,
                        array_type_name(b));
}

bool check_reducible(const array *a, allfold_op op) {
    if (a->nature == OPAQUE)
        return bad_argument("%s has a type that can be moved, but not reduced", a->name);
    return a->nature == PLAIN || op == ALLFOLD_SUM || op == ALLFOLD_AVG ||
           bad_argument("%s is complex, so op must be sum or avg", a->name);
}

/* The parts of a list are told apart by offsets in elements, so they must be aligned alike. */
static bool open_list(side *s, PyObject *tuple, const char *name, bool written) {
    const Py_ssize_t length = PyTuple_Size(tuple), longest = 4096;
    if (length == 0 || length > longest)
        return bad_argument("%s is a list of %zd arrays", name, length);
    s->is_list = true;
    if (!(s->arrays = malloc(length * sizeof *s->arrays)))
        return PyErr_NoMemory();
    for (array *a = s->arrays; s->count < length; a++) {
        if (!array_open(a, PyTuple_GetItem(tuple, s->count++), name, written) ||
            !check_same_type(a, s->arrays))
            return false;
        if ((!array_is_dense(a) || (uintptr_t)a->data % a->size) && !array_stage(a))
            return false;
    }
    return true;
}

/* `pairs` is a list of (destination, stage) tuples. */
static bool open_copies(side *s, PyObject *pairs, const char *name) {
    const Py_ssize_t length = PyList_Size(pairs);
    if (length < 0 || s->is_list)
        return length >= 0 && bad_argument("a call takes only one StagedOutput");
    s->is_list = true;
    if (!(s->arrays = malloc((length + 1) * sizeof *s->arrays)))
        return PyErr_NoMemory();
    for (array *a = s->arrays; s->count < length; a++) {
        PyObject *pair = PyList_GetItem(pairs, s->count), *destination, *stage;
        if (!pair || !PyArg_ParseTuple(pair, "OO", &destination, &stage))
            return false;
        s->count++;
        if (!array_open(a, destination, name, true) || !array_use_stage(a, stage))
            return false;
    }
    return true;
}

static bool open_side(invocation *c, side *s, PyObject *object, const char *name, bool written) {
    if ((PyObject *)Py_TYPE(object) == staged_output_type) {
        if (!open_copies(&c->copies, PyTuple_GetItem(object, 1), name))
            return false;
        object = PyTuple_GetItem(object, 0);
    }
    if (object == Py_None)
        return bad_argument("%s is None, but this rank needs it", name);
    if (!PyList_CheckExact(object) && !PyTuple_CheckExact(object))
        return (s->arrays = open_single(c, object, name, written)) && (s->count = 1);
    PyObject *tuple = PySequence_Tuple(object);
    const bool opened = tuple && open_list(s, tuple, name, written);
    Py_XDECREF(tuple);
    return opened;
}

/* ---- The epilogue -------------------------------------------------------------------------- */

static bool read_rows(invocation *c, array *a, const array *out, size_t *stride) {
    allfold_strides strides = {};
    if (!check_same_type(a, out) || !check_count(a, c->call.count) ||
        (a->columns != out->columns &&
         !bad_argument("the rows of %s have %zu elements, but those of %s have %zu", a->name,
                       a->columns, out->name, out->columns)) ||
        !lay_out_strides(&c->call, a, true, false, &strides))
        return false;
    *stride = strides.row;
    return true;
}

static bool read_row(array *a, size_t columns) {
    return check_count(a, columns) && (array_is_dense(a) || array_stage(a));
}

static bool read_epilogue(invocation *c, PyObject *const *given) {
    allfold_call *call = &c->call;
    const array *out = c->out.arrays;
    array *a;
    if (out->nature != PLAIN)
        return bad_argument("a residual or a weight needs real floats");
    call->columns = out->columns;
    if (given[RESIDUAL] != Py_None) {
        if (!(a = open_single(c, given[RESIDUAL], "residual", false)))
            return false;
        const bool is_row = a->count == out->columns && a->count != out->count;
        if (is_row ? !check_same_type(a, out) || !read_row(a, out->columns)
                   : !read_rows(c, a, out, &call->residual_stride))
            return false;
        call->flags |= is_row ? ALLFOLD_RESIDUAL_ROW : 0;
        call->residual = a->data;
    }
    if (given[WEIGHT] == Py_None)
        return given[NORMED] == Py_None || bad_argument("normed needs a weight");
    if (!(a = open_single(c, given[WEIGHT], "weight", false)) ||
        ((a->type != ALLFOLD_F32 || a->nature != PLAIN) && !check_same_type(a, out)) ||
        !read_row(a, out->columns))
        return false;
    call->weight = a->data;
    call->weight_type = a->type;
    if ((call->eps = PyFloat_AsDouble(given[EPS])) == -1 && PyErr_Occurred())
        return blame_argument("eps");
    c->normed = Py_NewRef(given[NORMED]);
    if (!(a = open_single(c, c->normed, "normed", true)) ||
        !read_rows(c, a, out, &call->normed_stride))
        return false;
    call->normed = a->data;
    return true;
}

/* ---- The whole ----------------------------------------------------------------------------- */

static bool open_accumulator(invocation *c, accumulator *a, PyObject *const *given) {
    if (!shapes[c->call.kind].reduces || given[OUT] == given[X])
        return bad_argument("an Accumulator is for a reduction with an `out` of its own");
    if (!turn_take(&a->turn)) /* another thread may be adding to it */
        return false;
    a->turn = 0;
    a->readers++;
    c->accumulator = (accumulator *)Py_NewRef(given[X]);
    c->call.accumulator = a->accumulator;
    c->call.type = a->type;
    return true;
}

/* `x` and `out` may be one object, which is then opened, and perhaps staged, only once. */
static bool open_sides(invocation *c, PyObject *const *given, int rank) {
    const allfold_kind kind = c->call.kind;
    const bool is_root = rank == c->call.root;
    const bool reads = kind != ALLFOLD_RECEIVE && (is_root || !shapes[kind].root_in);
    const bool writes = kind == ALLFOLD_BROADCAST
                            ? !is_root
                            : kind != ALLFOLD_SEND && (is_root || !shapes[kind].root_out);
    const bool in_place = given[X] == given[OUT];
    const bool accumulated = Py_TYPE(given[X]) == accumulator_type;
    if (accumulated && !open_accumulator(c, (accumulator *)given[X], given))
        return false;
    if (writes && !open_side(c, &c->out, given[OUT], in_place ? "x" : "out", true))
        return false;
    if (reads && writes && in_place)
        c->in = c->out;
    return !reads || accumulated || c->in.count || open_side(c, &c->in, given[X], "x", false);
}

static bool settle_types(invocation *c) {
    const array *in = c->in.arrays, *out = c->out.arrays;
    if (!c->accumulator)
        c->call.type = in ? in->type : out->type;
    if (!shapes[c->call.kind].reduces)
        return !in || !out || check_same_type(in, out);
    /* A root that narrowed could not tell the others, and their signatures would differ. */
    const bool may_narrow = !shapes[c->call.kind].root_out && (!in || in->nature == out->nature);
    if (out && out->type != c->call.type && (may_narrow || !in))
        c->call.out_type = out->type;
    else if (in && out && !check_same_type(in, out))
        return false;
    return check_reducible(in ? in : out ? out : &(array){}, c->call.op);
}

static void settle_count(invocation *c, PyObject *const *given, int size) {
    const shape s = shapes[c->call.kind];
    if ((s.parted_in && c->in.is_list) || (s.parted_out && c->out.is_list) ||
        given[X_COUNTS] != Py_None || given[OUT_COUNTS] != Py_None)
        c->call.flags |= ALLFOLD_UNEVEN;
    if (!s.parted_in && c->accumulator)
        c->call.count = c->accumulator->count;
    else if (!s.parted_in && c->in.count)
        c->call.count = c->in.arrays->count;
    else if (!s.parted_out)
        c->call.count = c->out.arrays->count;
    else if (!(c->call.flags & ALLFOLD_UNEVEN))
        c->call.count = c->in.arrays->count / c->in.arrays->lanes / size * c->in.arrays->lanes;
}

static bool read_buffers(invocation *c, PyObject *const *given, int rank, int size) {
    allfold_call *call = &c->call;
    const shape s = shapes[call->kind];
    fields in = {}, out = {};
    if (!open_sides(c, given, rank) || !settle_types(c))
        return false;
    settle_count(c, given, size);
    if (c->accumulator && call->flags & ALLFOLD_UNEVEN)
        return bad_argument("an Accumulator takes no counts");
    if (call->kind == ALLFOLD_ALLREDUCE &&
        (given[RESIDUAL] != Py_None || given[WEIGHT] != Py_None || given[NORMED] != Py_None) &&
        !read_epilogue(c, given))
        return false;
    if (!lay_out(c, &c->in, s.parted_in, given[X_COUNTS], size, &in) ||
        !lay_out(c, &c->out, s.parted_out, given[OUT_COUNTS], size, &out))
        return false;
    call->in = in.buffer, call->ins = (const void *const *)in.buffers;
    call->inputs = in.buffer_count, call->in_strides = in.strides;
    call->in_counts = in.counts, call->in_offsets = in.offsets;
    call->out = out.buffer, call->outs = out.buffers;
    call->outputs = out.buffer_count, call->out_strides = out.strides;
    call->out_counts = out.counts, call->out_offsets = out.offsets;
    if (c->in.count + c->out.count)
        return read_streams(c);
    if (c->accumulator && (c->streams[0] = c->accumulator->stream).device)
        call->streams = c->streams, call->stream_count = 1;
    return true;
}

bool call_read(invocation *c, int rank, int size, PyObject *const *arguments, Py_ssize_t count) {
    memset(c, 0, offsetof(invocation, singles));
    PyObject *given[ARGUMENTS];
    for (int i = 0; i < ARGUMENTS; i++)
        given[i] = i < count ? arguments[i] : Py_None;
    int kind = 0;
    if (!read_int(given[KIND], "kind", &kind))
        return false;
    if (kind < ALLFOLD_ALLREDUCE || kind > ALLFOLD_RECEIVE)
        return bad_argument("kind is %d", kind);
    c->call.struct_size = sizeof c->call;
    c->call.kind = kind;
    c->call.receipt = &c->receipt;
    if (kind == ALLFOLD_BARRIER)
        return true;
    if (!read_scalars(&c->call, given))
        return false;
    if (c->call.root < 0 || c->call.root >= size)
        return bad_argument("root is %d, but the ranks are 0 to %d", c->call.root, size - 1);
    return read_buffers(c, given, rank, size);
}

PyObject *call_get_result(invocation *c) {
    if (c->call.kind == ALLFOLD_RECEIVE)
        return PyObject_CallFunction(receipt_type, "iin", c->receipt.source, c->receipt.tag,
                                     (Py_ssize_t)(c->receipt.count / c->out.arrays->lanes));
    return Py_NewRef(c->normed ? c->normed : Py_None);
}

static void close_list(side *s) {
    for (int i = 0; i < s->count; i++)
        array_close(&s->arrays[i]);
    free(s->arrays);
}

void call_release(invocation *c) {
    if (c->in.is_list && c->in.arrays != c->out.arrays)
        close_list(&c->in);
    if (c->out.is_list)
        close_list(&c->out);
    if (c->copies.is_list)
        close_list(&c->copies);
    free(c->in.table);
    free(c->out.table);
    for (int i = 0; i < c->used; i++)
        array_close(&c->singles[i]);
    if (c->accumulator)
        c->accumulator->readers--;
    Py_XDECREF((PyObject *)c->accumulator);
    Py_XDECREF(c->normed);
}
