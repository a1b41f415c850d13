/* The ops of memref. A subview is only a way to index the array that it is of. */
#include <string.h>

#include "compiler/front/mlir.h"

const view *view_of(reader *r, array *a) {
    view *v = NEW(r->context, view);
    *v = (view){a, a->axes, .is_whole = true};
    for (int k = 0; k < a->axes; k++)
        v->sources[k] = k, v->extents[k] = a->extents[k], v->starts[k] = whole(r->context, 0),
        v->steps[k] = whole(r->context, 1);
    return v;
}

static tuple read_one_for_each_axis(reader *r, const view *v, bool *is_literal) {
    needs(r, "[");
    const tuple t = read_indexes(r, "]", is_literal);
    if (t.count != v->axes)
        fail_at(r->context, r->b->place, "the memref has %d axes, but here are %d indexes", v->axes,
                t.count);
    return t;
}

static const expr *index_through(context *c, const view *v, int k, const tuple *indexes) {
    return v->sources[k] < 0
               ? v->starts[k]
               : binary(c, ADD, v->starts[k],
                        binary(c, MULTIPLY, indexes->items[v->sources[k]], v->steps[k]));
}

static const expr *read_element(reader *r) {
    const view *v = read_view(r);
    const tuple indexes = read_one_for_each_axis(r, v, nullptr);
    const expr *e = element(r->context, v->array, 0, nullptr, r->b->place);
    for (int k = 0; k < v->array->axes; k++)
        e = build_index(r->b, e, index_through(r->context, v, k, &indexes));
    read_colon_type(r);
    return e;
}

static void read_store(reader *r) {
    const expr *value = read_operand(r, 0);
    needs(r, ",");
    const expr *target = read_element(r);
    if (value->type != value_type(target->array->type))
        fail_at(r->context, r->b->place, "the value does not have the memref's type");
    target->array->role = target->array->role == IN ? INOUT : target->array->role;
    build_store(r->b, target, value, 0);
}

static const view *read_alloc(reader *r, const char *name) {
    needs(r, "(");
    const tuple given = read_indexes(r, ")", nullptr);
    const mlir_type t = read_colon_type(r);
    array *a = new_array(r->context, as_identifier(r, name), t.element, SCRATCH, r->b->place);
    int used = 0;
    for (; a->axes < t.axes; a->axes++) {
        const bool is_given = t.extents[a->axes] < 0 && used++ < given.count;
        a->extents[a->axes] =
            is_given ? given.items[used - 1] : whole(r->context, t.extents[a->axes]);
        if (!is_of_parameters(a->extents[a->axes]))
            fail_at(r->context, a->place,
                    "a buffer's extents must follow from the function's arguments alone");
    }
    if (!t.is_memref || t.has_layout || used != given.count)
        fail_at(r->context, a->place, "expected a plain memref, with an operand for each ?");
    build(r->b, DECLARE, 0, nullptr)->array = a;
    return view_of(r, a);
}

/* Drops the axes of the static size 1 that the result's type lacks. An axis whose size is an
 * operand stays, even if that is the constant 1. */
static const view *read_subview(reader *r) {
    context *c = r->context;
    const view *source = read_view(r);
    bool is_static_size[MOST_ITEMS], is_literal[MOST_ITEMS];
    const tuple starts = read_one_for_each_axis(r, source, is_literal);
    const tuple extents = read_one_for_each_axis(r, source, is_static_size);
    const tuple steps = read_one_for_each_axis(r, source, is_literal);
    read_colon_type(r);
    needs(r, "to");
    const mlir_type t = read_type(r);
    view *v = NEW(c, view);
    int kept[MOST_AXES];
    v->array = source->array;
    for (int i = 0; i < source->axes; i++) {
        const bool goes = is_static_size[i] && is_constant(extents.items[i], 1) &&
                          source->axes - i > t.axes - v->axes &&
                          (v->axes >= t.axes || t.extents[v->axes] != 1);
        if ((kept[i] = goes ? -1 : v->axes) >= 0)
            v->extents[v->axes++] = extents.items[i];
    }
    if (v->axes != t.axes)
        fail_at(c, r->b->place, "the subview's sizes do not give its type");
    for (int k = 0; k < v->array->axes; k++) {
        const int i = source->sources[k];
        v->starts[k] = index_through(c, source, k, &starts);
        v->steps[k] =
            i < 0 ? source->steps[k] : binary(c, MULTIPLY, source->steps[k], steps.items[i]);
        v->sources[k] = i < 0 ? -1 : kept[i];
    }
    return v;
}

static const expr *read_dim(reader *r) {
    const view *v = read_view(r);
    needs(r, ",");
    const expr *axis = read_operand(r, ALLFOLD_I64);
    read_colon_type(r);
    if (axis->op != CONSTANT || axis->bits >= (uint64_t)v->axes)
        fail_at(r->context, r->b->place, "the axis must be a constant below %d", v->axes);
    return v->extents[axis->bits];
}

bool read_memory_op(reader *r, const char *op, ssa *result) {
    if (!strcmp(op, "memref.load")) {
        result->values = (tuple){1, {build_load(r->b, read_element(r))}};
    } else if (!strcmp(op, "memref.store")) {
        read_store(r);
    } else if (!strcmp(op, "memref.alloc") || !strcmp(op, "memref.alloca")) {
        result->view = read_alloc(r, result->name);
    } else if (!strcmp(op, "memref.subview")) {
        result->view = read_subview(r);
    } else if (!strcmp(op, "memref.dim")) {
        result->values = (tuple){1, {read_dim(r)}};
    } else if (!strcmp(op, "memref.dealloc") || !strcmp(op, "memref.cast")) {
        const view *v = read_view(r);
        read_colon_type(r);
        if (takes(r, "to") && read_type(r).is_memref)
            result->view = v;
    } else {
        return false;
    }
    return true;
}
