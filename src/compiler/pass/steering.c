/* All ranks must reach the same folds over the ranks. This finds every variable that decides on
 * that, and refuses what could differ between ranks. */
#include "compiler/pass/steering.h"

typedef struct search {
    context *context;
    function *kernel;
    bool *steers; /* by id */
    bool has_grown;
} search;

static void note(search *s, const expr *e, place at) {
    const variable *v = e->op == VARIABLE ? e->variable : nullptr;
    spend(s->context, at, 1);
    if (e->op == LOAD || (v && v->role == RANK))
        fail_at(s->context, at,
                "whether or how often a fold over the ranks runs depends on %s here, which can "
                "differ between "
                "ranks: let every rank reach the fold, and choose its value instead",
                v ? "`rank`" : say(s->context, "the array %s", e->array->name));
    if (v && !s->steers[v->id]) {
        s->has_grown = s->steers[v->id] = true;
        if (v->role == SCALAR || v->role == EXTENT)
            APPEND(s->context, s->kernel->steering, s->kernel->steering_count, v);
    }
    for (int i = 0; i < e->count; i++)
        note(s, e->operands[i], at);
}

/* Returns whether anything in the list matters, so that what controls the list does. */
static bool visit(search *s, const stmt *list) {
    bool any = false;
    for (const stmt *each = list; each; each = each->next) {
        variable *const *variables;
        bool gives = each->kind == ASSIGN && s->steers[each->variable->id];
        spend(s->context, each->place, 2);
        for (int i = declared_by(each, &variables) - 1; i >= 0; i--)
            gives |= s->steers[variables[i]->id] && !is_over_ranks(each);
        const bool in_body = visit(s, each->body), controls = visit(s, each->otherwise) || in_body;
        for (int i = 0; i < each->count && (gives || (controls && each->kind == IF)); i++)
            note(s, each->values[i], each->place);
        for (int i = indexes_of(each, &variables) - 1; i >= 0 && (gives || controls); i--)
            note(s, variables[i]->bound, each->place);
        any |= controls || is_over_ranks(each) || (gives && each->kind == ASSIGN);
    }
    return any;
}

void find_steering(context *c, function *kernel) {
    search s = {c, kernel, reserve(c, c->ids + 1, 1), true};
    while (s.has_grown) {
        s.has_grown = false;
        visit(&s, kernel->body);
    }
}
