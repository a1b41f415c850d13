/* Arrays that are `out` or `scratch` start as zeros. This adds the loops for that, except where the
 * kernel's first write covers the whole array before anything can see it. */
#include "compiler/pass/passes.h"

/* Whether the loop takes the index through its whole axis, upwards or downwards. */
static bool sweeps(context *c, const stmt *loop, const expr *index, const expr *extent) {
    if (loop->kind != FOR || !are_same(loop->variable->bound, extent))
        return false;
    const expr *i = loop->variable->use;
    return index == i ||
           are_same(index, binary(c, SUBTRACT, binary(c, SUBTRACT, extent, whole(c, 1)), i));
}

/* Sets levels[depth] to the axis that the loop at that depth sweeps, plus one. */
static bool find_sweeps(context *c, const access *first, int *levels) {
    const array *a = first->element->array;
    for (int axis = 0; axis < first->element->count; axis++) {
        const path *p = first->path;
        while (depth_of(p) > a->depth &&
               (levels[p->depth] ||
                !sweeps(c, p->stmt, first->element->operands[axis], a->extents[axis])))
            p = p->outer;
        if (depth_of(p) > a->depth)
            levels[p->depth] = axis + 1;
        else if (!is_constant(a->extents[axis], 1))
            return false;
    }
    return true;
}

/* Inside a sweeping loop, it keeps to that pass's part. And it is inside every other loop and
 * condition around the first write, which therefore has happened. */
static bool follows(const access *other, const access *first, const int *levels) {
    const int common = common_depth(first->path, other->path);
    for (int depth = first->element->array->depth + 1; depth <= depth_of(first->path); depth++) {
        const int axis = levels[depth] - 1;
        if (axis < 0 ? depth > common
                     : depth <= common && (axis >= other->element->count ||
                                           !are_same(other->element->operands[axis],
                                                     first->element->operands[axis])))
            return false;
    }
    return true;
}

static bool is_covered(context *c, const array *a, const accesses *all) {
    if (!all->count)
        return a->role == SCRATCH;
    const access *first = all->items, *end = first + all->count;
    int levels[MOST_NESTING + 2] = {};
    spend(c, a->place, all->count);
    while (first < end && first->element->array != a)
        first++;
    if (first == end)
        return a->role == SCRATCH;
    if (first->reads || !find_sweeps(c, first, levels))
        return false;
    for (const access *other = first + 1; other < end; other++)
        if (other->element->array == a &&
            (other->stmt == first->stmt || !follows(other, first, levels)))
            return false;
    for (int depth = 1; a->role == OUT && depth <= depth_of(first->path); depth++)
        if (!levels[depth])
            return false;
    return true;
}

/* The loops have the shape that the kernel's own most likely have, so that they can fuse. */
static void fill(context *c, array *a, const accesses *all, bool is_in_nest, stmt **link) {
    const bool covered = a->needs_no_zeros || is_covered(c, a, all);
    a->needs_no_zeros = true;
    if (covered)
        return;
    const expr *indexes[MOST_AXES];
    stmt *rest = *link, **inner = link;
    for (int axis = 0; axis < a->axes; axis++) {
        variable *index = new_index(c, "zero", a->extents[axis]);
        indexes[axis] = index->use;
        *inner = new_loop(c, index, axis == 0 && !is_in_nest ? ACROSS_BLOCKS : ACROSS_LANES,
                          nullptr, a->place);
        inner = &(*inner)->body;
    }
    const expr *target = element(c, a, a->axes, indexes, a->place);
    *inner =
        new_stmt(c, STORE, a->place, 2, (const expr *[]){target, constant(c, target->type, 0)});
    (*link)->next = rest;
}

static void fill_scratch(context *c, stmt *list, const accesses *all, bool is_in_nest) {
    for (stmt *s = list; s; s = s->next) {
        if (s->kind == DECLARE)
            fill(c, s->array, all, is_in_nest, &s->next);
        fill_scratch(c, s->body, all, is_in_nest || is_parallel(s));
        fill_scratch(c, s->otherwise, all, is_in_nest);
    }
}

void fill_with_zeros(context *c, function *kernel, const pass_options *) {
    const accesses all = collect_all(c, kernel);
    fill_scratch(c, kernel->body, &all, false);
    for (int i = kernel->parameter_count - 1; i >= 0; i--)
        if (kernel->parameters[i].array && kernel->parameters[i].array->role == OUT)
            fill(c, kernel->parameters[i].array, &all, false, &kernel->body);
}
