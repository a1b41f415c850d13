/* What each launch takes from the host and leaves to it, its scratch, and the shape that suits it.
 */
#include "compiler/pass/passes.h"

enum { UNKNOWN_PASSES = 2048, SMALL_BODY = 400 };

typedef struct census {
    context *context;
    stmt *launch;
    int depth;  /* of the host's list */
    bool *seen; /* by id: it is declared within, or listed */
    bool is_flat, has_halves;
} census;

static void note_variable(census *n, const variable *v) {
    launch *l = n->launch->launch;
    if (!n->seen[v->id])
        APPEND(n->context, l->inputs, l->input_count, v);
    n->seen[v->id] = true;
}

static void note_expr(census *n, const expr *e) {
    launch *l = n->launch->launch;
    spend(n->context, e->place, 1);
    for (int i = 0; i < e->count; i++)
        note_expr(n, e->operands[i]);
    if (e->op == VARIABLE)
        note_variable(n, e->variable);
    if (e->op != LOAD)
        return;
    for (int axis = 1; axis < e->array->axes; axis++)
        note_expr(n, e->array->extents[axis]);
    if (!n->seen[e->array->id])
        APPEND(n->context, l->arrays, l->array_count, e->array);
    n->seen[e->array->id] = true;
    n->has_halves |= af_types[e->type].size <= 2;
}

static bool is_listed(const variable *const *variables, int count, const variable *v) {
    while (count > 0 && variables[count - 1] != v)
        count--;
    return count > 0;
}

static void note_list(census *n, const stmt *list) {
    launch *l = n->launch->launch;
    for (const stmt *s = list; s; s = s->next) {
        variable *const *variables;
        if (s->kind == CALL_C)
            fail_at(n->context, s->place, "a GPU cannot call %s, which is a C function",
                    s->callee->name);
        for (int i = declared_by(s, &variables) - 1; i >= 0; i--)
            n->seen[variables[i]->id] = true;
        for (int i = 0, count = indexes_of(s, &variables); i < count; i++) {
            note_expr(n, variables[i]->bound);
            n->seen[variables[i]->id] = true;
        }
        for (int i = 0; s->kind == FOLD && i < s->fold->width; i++)
            n->seen[s->fold->left[i]->id] = n->seen[s->fold->right[i]->id] = true;
        if (s->kind == DECLARE)
            n->seen[s->array->id] = true;
        if (s->kind == ASSIGN)
            note_variable(n, s->variable);
        if (s->kind == ASSIGN && is_listed(l->inputs, l->input_count, s->variable) &&
            !is_listed(l->outputs, l->output_count, s->variable))
            APPEND(n->context, l->outputs, l->output_count, s->variable);
        l->has_checks |= s->kind == CHECK;
        note_list(n, s->body);
        note_list(n, s->otherwise);
        for (int i = 0; i < s->count; i++)
            note_expr(n, s->values[i]);
    }
}

static void note_privates(census *n, const stmt *list) {
    launch *l = n->launch->launch;
    for (const stmt *s = list; s; s = s->next) {
        if (s->kind == DECLARE)
            APPEND(n->context, l->privates, l->private_count, s->array);
        note_privates(n, s->body);
        note_privates(n, s->otherwise);
    }
}

int size_of(const stmt *list) {
    int size = 0;
    for (const stmt *s = list; s; s = s->next) {
        size += size_of(s->body) + size_of(s->otherwise);
        for (int i = 0; i < s->count; i++)
            size += s->values[i]->size;
    }
    return size;
}

static bool is_worth_unrolling(const stmt *list) {
    return is_flat(list) && size_of(list) <= SMALL_BODY;
}

int leaves_in_a_row(const stmt *s) {
    stmt alone = *s;
    alone.next = nullptr;
    return is_flat(s->body) && is_flat(s->otherwise) && size_of(&alone) <= SMALL_BODY ? 8 : 1;
}

bool is_tile(const launch *l, const array *a) {
    int i = 0;
    while (i < l->tile_count && l->tiles[i] != a)
        i++;
    return i < l->tile_count;
}

/* cp.async moves 4 bytes or more. */
static bool only_fills_tile(const launch *l, const stmt *s) {
    return s && !s->next && s->kind == STORE && !s->op && s->values[1]->op == LOAD &&
           is_tile(l, s->values[0]->array) && !is_tile(l, s->values[1]->array) &&
           af_types[s->values[0]->type].size >= 4;
}

static void note_width(census *n, variable *const *indexes, int count, int each) {
    context *c = n->context;
    const expr *passes = count_passes(c, indexes, count);
    if (!is_settled_within(passes, n->depth)) {
        passes = whole(c, UNKNOWN_PASSES);
        n->launch->launch->has_unknown_width = true;
    }
    const expr *runs =
        binary(c, DIVIDE, binary(c, ADD, passes, whole(c, each - 1)), whole(c, each));
    n->launch->values[1] = binary(c, GREATEST, n->launch->values[1], runs);
    n->launch->launch->is_light &= each > 1;
}

/* The lists that the lanes of a block share. */
static void note_shared(census *n, stmt *list) {
    launch *l = n->launch->launch;
    for (stmt *s = list; s; s = s->next) {
        variable *indexes[MOST_AXES];
        int count;
        const share how = share_of(s);
        if (how == STRUCTURE) {
            note_shared(n, s->body);
            note_shared(n, s->otherwise);
            continue;
        }
        note_privates(n, s->body);
        note_privates(n, s->otherwise);
        if (s->kind == DECLARE)
            APPEND(n->context, l->tiles, l->tile_count, s->array);
        if (how == SUBTREES) {
            l->widest_fold = (int)af_max(l->widest_fold, s->fold->width);
            note_width(n, s->fold->indexes, s->fold->index_count, leaves_in_a_row(s));
        }
        if (how != NEST)
            continue;
        const stmt *body = dealt_loops(s, indexes, &count)->body;
        note_width(n, indexes, count, is_worth_unrolling(body) ? 8 : 1);
        n->is_flat &= is_worth_unrolling(body);
        l->lanes = (int)af_max(l->lanes, s->lanes);
        s->is_copy = only_fills_tile(l, body);
    }
}

static void note_outputs(census *n) {
    launch *l = n->launch->launch;
    for (const stmt *s = n->launch->body; s; s = s->next) {
        variable *const *declared;
        for (int i = 0, count = declared_by(s, &declared); i < count; i++) {
            const stmt *later = n->launch->next;
            for (; later && !uses(later, declared[i]); later = later->next)
                spend(n->context, later->place, 20);
            if (later)
                APPEND(n->context, l->outputs, l->output_count, declared[i]);
        }
    }
}

static void describe_list(context *c, function *kernel, stmt *list, int depth) {
    for (stmt *s = list; s; s = s->next) {
        if (s->kind != LAUNCH) {
            describe_list(c, kernel, s->body, depth + 1);
            describe_list(c, kernel, s->otherwise, depth + 1);
            continue;
        }
        launch *l = s->launch;
        l->number = kernel->launch_count++;
        l->is_light = l->by_blocks;
        census n = {c, s, depth, reserve(c, c->ids + 1, sizeof(bool)), .is_flat = true};
        note_list(&n, s->body);
        note_outputs(&n);
        if (l->by_blocks) {
            note_shared(&n, *l->pass);
        } else {
            note_privates(&n, *l->pass);
            n.is_flat = l->index_count && is_worth_unrolling(*l->pass);
        }
        l->group = !n.is_flat ? 1 : n.has_halves ? 8 : 4;
    }
}

void describe_launches(context *c, function *kernel) {
    describe_list(c, kernel, kernel->body, 0);
}
