#include "layout.h"

bool check_count(const array *a, size_t wanted) {
    return a->count == wanted || bad_argument("%s has %zu elements, but this call needs %zu",
                                              a->name, a->count / a->lanes, wanted / a->lanes);
}

static bool read_counts(const array *a, PyObject *given, int size, size_t *counts) {
    const Py_ssize_t length = PySequence_Size(given);
    if (length != size)
        return length < 0 ? blame_argument("counts")
                          : bad_argument("there are %zd counts, but %d ranks", length, size);
    size_t total = 0;
    for (int rank = 0; rank < size; rank++) {
        PyObject *item = PySequence_GetItem(given, rank);
        const Py_ssize_t count = item ? PyNumber_AsSsize_t(item, PyExc_OverflowError) : -1;
        Py_XDECREF(item);
        if (count < 0 && PyErr_Occurred())
            return blame_argument("counts");
        if (count < 0 || (size_t)count > a->count / a->lanes)
            return bad_argument("counts[%d] is %zd, but %s has %zu elements", rank, count, a->name,
                                a->count / a->lanes);
        total += counts[rank] = count * a->lanes;
    }
    return check_count(a, total);
}

static bool lay_out_parts(side *s, PyObject *given, int size, fields *f) {
    const array *a = s->arrays;
    size_t *counts = s->table = calloc(2 * (size_t)size, sizeof *counts), *offsets = counts + size;
    if (!counts)
        return PyErr_NoMemory();
    f->counts = counts;
    if (!s->is_list && given != Py_None)
        return read_counts(a, given, size, counts);
    if (!s->is_list) {
        for (int rank = 0; rank < size; rank++)
            counts[rank] = a->count / a->lanes / size * a->lanes;
        return check_count(a, counts[0] * size);
    }
    if (given != Py_None || s->count != size)
        return bad_argument("%s is a list, so it takes no counts, and one array for each of the %d "
                            "ranks",
                            a->name, size);
    uintptr_t lowest = UINTPTR_MAX;
    for (int rank = 0; rank < size; rank++)
        if ((counts[rank] = a[rank].count) && (uintptr_t)a[rank].data < lowest)
            lowest = (uintptr_t)(f->buffer = a[rank].data);
    for (int rank = 0; rank < size; rank++)
        offsets[rank] = counts[rank] ? ((uintptr_t)a[rank].data - lowest) / a->size : 0;
    f->offsets = offsets;
    return true;
}

static bool lay_out_several(const invocation *c, side *s, fields *f) {
    if (!shapes[c->call.kind].reduces)
        return bad_argument("%s is a list, but must be one array", s->arrays->name);
    void **pointers = s->table = calloc(s->count, sizeof *pointers);
    if (!pointers)
        return PyErr_NoMemory();
    for (int i = 0; i < s->count; i++) {
        if (!check_count(&s->arrays[i], c->call.count))
            return false;
        pointers[i] = s->arrays[i].data;
    }
    f->buffers = pointers;
    f->buffer_count = s->count;
    return true;
}

bool lay_out_strides(allfold_call *c, array *a, bool takes_strides, bool takes_gaps,
                     allfold_strides *strides) {
    if (array_is_dense(a) || a->home)
        return true;
    const size_t columns = c->columns ? c->columns : a->axes == 2 ? a->axis[1].length : c->count;
    if (takes_strides && c->count % columns == 0 && array_strides(a, columns, strides) &&
        (takes_gaps || strides->column == 1)) {
        c->columns = columns;
        return true;
    }
    *strides = (allfold_strides){};
    return array_stage(a);
}

bool lay_out(invocation *c, side *s, bool parted, PyObject *counts, int size, fields *f) {
    allfold_call *call = &c->call;
    const bool uneven = call->flags & ALLFOLD_UNEVEN;
    if (!s->count)
        return true;
    if (!s->is_list) {
        if (!(parted && uneven) && !check_count(s->arrays, call->count * (parted ? size : 1)))
            return false;
        if (!lay_out_strides(call, s->arrays, !uneven && !is_message(call->kind),
                             !call->residual && !call->weight, &f->strides))
            return false;
        f->buffer = s->arrays->data;
    }
    if (parted && uneven)
        return lay_out_parts(s, counts, size, f);
    return !s->is_list || lay_out_several(c, s, f);
}

/* ---- Devices ------------------------------------------------------------------------------- */

static bool check_stream(const invocation *c, const array *a, int index) {
    const allfold_stream wanted = c->streams[index];
    return are_same_streams(a->stream, wanted) ||
           bad_argument("%s is on %s, but this call needs it on %s, and on the same stream",
                        a->name,
                        a->stream.device ? allfold_device_name(a->stream.device) : "the CPU",
                        wanted.device ? allfold_device_name(wanted.device) : "the CPU");
}

bool read_streams(invocation *c) {
    allfold_call *call = &c->call;
    const side *sides[] = {&c->in, &c->out},
               *leader = call->inputs > 1 || !c->out.count ? &c->in : &c->out;
    const int several[] = {call->inputs, call->outputs};
    int count = 1;
    c->streams[0] = leader->arrays->stream;
    for (int i = 1;
         i < several[leader == &c->out] && i < (int)(sizeof c->streams / sizeof *c->streams); i++)
        if (!are_same_streams(c->streams[i] = leader->arrays[i].stream, c->streams[0]) &&
            c->streams[0].device)
            count = leader->count;
    if (count > (int)(sizeof c->streams / sizeof *c->streams))
        return bad_argument("%s is a list of %d arrays on GPUs, but may have 32",
                            leader->arrays->name, count);
    for (int way = 0; way < 2; way++)
        for (int i = 0; sides[way]->is_list && i < sides[way]->count; i++)
            if (!check_stream(c, &sides[way]->arrays[i], several[way] && i < count ? i : 0))
                return false;
    for (int i = 0; i < c->used; i++)
        if (!check_stream(c, &c->singles[i], 0))
            return false;
    if (c->streams->device)
        call->streams = c->streams, call->stream_count = count;
    return true;
}
