/* Splits a kernel between the host and a GPU. The host keeps the variables and follows the loops
 * and conditions around the nests. Each nest becomes a launch, so the host's order of launches is
 * the barrier between blocks. */
#include "compiler/pass/passes.h"

static bool touches_memory(const stmt *s) {
    bool touches = s->kind == DECLARE || s->kind == CALL_C;
    for (int i = 0; i < s->count; i++)
        touches |= s->values[i]->reads & READS_MEMORY;
    return touches;
}

const expr *count_passes(context *c, variable *const *indexes, int count) {
    const expr *passes = whole(c, 1);
    for (int i = 0; i < count; i++)
        passes = binary(c, MULTIPLY, passes, binary(c, GREATEST, indexes[i]->bound, whole(c, 0)));
    return passes;
}

const expr *name_value(context *c, stmt ***tail, const char *stem, const expr *value, place at) {
    variable *v = new_variable(c, stem, value->type, FIXED);
    *tail = append(*tail, new_let(c, v, value, at));
    return v->use;
}

/* ---- Launches ------------------------------------------------------------------------------ */

stmt *new_launch(context *c, stmt *body, bool by_blocks) {
    stmt *s = new_stmt(c, LAUNCH, body->place, 2, (const expr *[]){whole(c, 1), whole(c, 1)});
    s->body = body;
    s->launch = NEW(c, launch);
    *s->launch = (launch){.pass = &s->body, .by_blocks = by_blocks};
    return s;
}

static bool goes_on(const launch *l, const stmt *inner) {
    bool does = l->index_count < MOST_AXES && inner && !inner->next && is_parallel(inner);
    for (int i = 0; does && i < l->index_count; i++)
        does = !mentions(inner->variable->bound, l->indexes[i]);
    return does;
}

/* All parallel loops that make a box are dealt out together. A block takes a pass only if there is
 * more in it for its lanes to share. */
stmt *launch_nest(context *c, stmt *nest) {
    stmt *s = new_launch(c, nest, false), *loop = nest;
    launch *l = s->launch;
    for (nest->next = nullptr; goes_on(l, *l->pass); l->pass = &loop->body) {
        loop = *l->pass;
        l->indexes[l->index_count++] = loop->variable;
        l->lanes = (int)af_max(l->lanes, loop->lanes);
    }
    l->by_blocks = any_has(loop->body, needs_all_threads) && !suits_strips(loop) &&
                   (loop->spread == ACROSS_BLOCKS || loop == nest);
    s->values[0] = count_passes(c, l->indexes, l->index_count);
    return s;
}

/* ---- The host's list ----------------------------------------------------------------------- */

static bool is_structure(const stmt *s) {
    return !needs_all_threads(s) && has(s, needs_all_threads);
}

/* What the host needs from memory gets a LET of its own. */
static void name_loads(context *c, stmt **link) {
    for (; *link; link = &(*link)->next) {
        stmt *s = *link;
        for (int i = 0; i < s->count && (s->kind == RETURN || is_structure(s)); i++)
            if (s->values[i]->reads & READS_MEMORY)
                s->values[i] = name_value(c, &link, "loaded", s->values[i], s->place);
        *link = s;
    }
}

static bool stays_on_host(const stmt *s) {
    return s->kind == DECLARE || s->kind == ALLREDUCE || s->kind == RETURN;
}

/* One lane runs it, with whatever can follow it there. */
static stmt *take_run(stmt *first) {
    stmt *last = first;
    while (last->next && !stays_on_host(last->next) && !has(last->next, needs_all_threads))
        last = last->next;
    stmt *rest = last->next;
    last->next = nullptr;
    return rest;
}

static void plan(context *c, stmt **list) {
    name_loads(c, list);
    stmt **tail = list;
    for (stmt *s = *list, *next; s; s = next) {
        next = s->next;
        if (is_parallel(s)) {
            tail = append(tail, cut_if_narrow(c, launch_nest(c, s)));
        } else if (s->kind == FOLD) {
            tail = launch_fold(c, s, tail);
        } else if (!stays_on_host(s) && !is_structure(s) && has(s, touches_memory)) {
            next = take_run(s);
            tail = append(tail, new_launch(c, s, false));
        } else {
            plan(c, &s->body);
            plan(c, &s->otherwise);
            tail = append(tail, s);
        }
    }
}

void plan_launches(context *c, function *kernel, const pass_options *) {
    plan(c, &kernel->body);
    collect_all(c, kernel);
    describe_launches(c, kernel);
}
