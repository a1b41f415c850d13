#include "compiler/pass/access.h"

const path *path_into(context *c, const path *outer, stmt *s, bool is_otherwise) {
    path *p = NEW(c, path);
    *p = (path){s, is_otherwise, depth_of(outer) + 1, outer};
    return p;
}

const path *path_cut(const path *p, int depth) {
    while (p && p->depth > depth)
        p = p->outer;
    return p;
}

int common_depth(const path *a, const path *b) {
    a = path_cut(a, depth_of(b));
    b = path_cut(b, depth_of(a));
    for (; a && b && (a->stmt != b->stmt || a->is_otherwise != b->is_otherwise); b = b->outer)
        a = a->outer;
    return depth_of(a);
}

static void collect_loads(context *c, const expr *e, stmt *s, const path *at, accesses *found) {
    if (!(e->reads & READS_MEMORY))
        return;
    spend(c, s->place, 10);
    for (int i = 0; i < e->count; i++)
        collect_loads(c, e->operands[i], s, at, found);
    if (e->op == LOAD)
        APPEND(c, found->items, found->count, (access){e, .reads = true, .stmt = s, .path = at});
}

static void collect_own(context *c, stmt *s, const path *at, accesses *found) {
    for (int i = s->count - 1; i >= 0; i--) {
        const array *formal = s->kind == CALL_C && i < s->callee->parameter_count
                                  ? s->callee->parameters[i].array
                                  : nullptr;
        if (formal)
            APPEND(c, found->items, found->count,
                   (access){s->values[i], formal->role != OUT, formal->role != IN, 0, s, at});
        else if (s->kind == STORE && i == 0)
            APPEND(c, found->items, found->count,
                   (access){s->values[0], s->op != 0, true, s->op, s, at});
        else
            collect_loads(c, s->values[i], s, at, found);
    }
    if (s->kind == ALLREDUCE)
        APPEND(c, found->items, found->count,
               (access){element(c, s->array, 0, nullptr, s->place), true, true, 0, s, at});
}

void collect(context *c, stmt *s, const path *at, accesses *found) {
    variable *const *variables;
    spend(c, s->place, 10);
    for (int i = declared_by(s, &variables) - 1; i >= 0; i--)
        variables[i]->depth = depth_of(at);
    for (int i = indexes_of(s, &variables) - 1; i >= 0; i--)
        variables[i]->depth = depth_of(at) + 1;
    if (s->kind == DECLARE)
        s->array->depth = depth_of(at);
    if (s->kind != FOLD)
        collect_own(c, s, at, found);
    const path *inside = s->body || s->kind == FOLD ? path_into(c, at, s, false) : nullptr;
    for (stmt *inner = s->body; inner; inner = inner->next)
        collect(c, inner, inside, found);
    if (s->kind == FOLD)
        collect_own(c, s, inside, found);
    for (int i = 0; s->kind == FOLD && i < s->fold->width; i++)
        s->fold->left[i]->depth = s->fold->right[i]->depth = depth_of(at) + 1;
    inside = s->otherwise ? path_into(c, at, s, true) : nullptr;
    for (stmt *inner = s->otherwise; inner; inner = inner->next)
        collect(c, inner, inside, found);
}

accesses collect_all(context *c, const function *kernel) {
    accesses found = {};
    for (stmt *s = kernel->body; s; s = s->next)
        collect(c, s, nullptr, &found);
    return found;
}

bool is_settled_within(const expr *e, int depth) {
    if (e->reads & (READS_MEMORY | READS_CHANGING))
        return false;
    for (int i = 0; e->reads && i < e->count; i++)
        if (!is_settled_within(e->operands[i], depth))
            return false;
    return e->op != VARIABLE || e->variable->depth <= depth;
}

const char *say_access(context *c, const access *a) {
    const place at = a->element->place ? a->element->place : a->stmt->place;
    return say(c, "the %s of %.200s on line %d",
               a->atomic   ? "atomic update"
               : a->writes ? "write"
                           : "read",
               say_expr(c, a->element), position_of(c, at).line);
}
