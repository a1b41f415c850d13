/* Copies of statements that have variables of their own. */
#include "compiler/ir/ir.h"

typedef struct renaming {
    context *context;
    variable **by; /* by id */
} renaming;

static const expr *rename_use(const expr *e, void *state) {
    const renaming *r = state;
    return e->op == VARIABLE && r->by[e->variable->id] ? r->by[e->variable->id]->use : e;
}

static void renew(renaming *r, variable **variables, int count) {
    for (int i = 0; i < count; i++) {
        const variable *v = variables[i];
        variables[i] = r->by[v->id] =
            v->role == INDEX
                ? new_index(r->context, v->name, rewrite(r->context, v->bound, rename_use, r))
                : new_variable(r->context, v->name, v->type, v->role);
    }
}

stmt *copy_alone(context *c, const stmt *s) {
    stmt *copy = new_stmt(c, s->kind, s->place, s->count, s->values);
    const expr **values = copy->values;
    *copy = *s;
    copy->values = values, copy->next = nullptr;
    if (s->kind == FOLD)
        *(copy->fold = NEW(c, fold)) = *s->fold;
    return copy;
}

static stmt *copy_renamed(renaming *r, const stmt *list) {
    stmt *first = nullptr, **tail = &first;
    for (const stmt *s = list; s; s = s->next) {
        stmt *copy = copy_alone(r->context, s);
        if (s->kind == LET || s->kind == FOR)
            renew(r, &copy->variable, 1);
        if (s->kind == ASSIGN && r->by[s->variable->id])
            copy->variable = r->by[s->variable->id];
        if (s->kind == FOLD) {
            renew(r, copy->fold->indexes, s->fold->index_count);
            renew(r, copy->fold->results, s->fold->width);
            renew(r, copy->fold->left, s->fold->width);
            renew(r, copy->fold->right, s->fold->width);
        }
        copy->body = copy_renamed(r, s->body);
        copy->otherwise = copy_renamed(r, s->otherwise);
        for (int i = 0; i < s->count; i++)
            copy->values[i] = rewrite(r->context, s->values[i], rename_use, r);
        tail = append(tail, copy);
    }
    return first;
}

stmt *copy_list(context *c, const stmt *list) {
    return copy_renamed(&(renaming){c, reserve(c, c->ids + 1, sizeof(variable *))}, list);
}
