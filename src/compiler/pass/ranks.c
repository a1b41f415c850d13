/* Turns folds over the ranks into all-reduces of whole tiles, outside all parallel loops.
 *
 * Each becomes an ALLREDUCE of a scratch array of one element. A parallel loop around it is split
 * into the loop before it and the loop after it, and every array that is declared in between gets
 * an axis for the loop's passes. Variables cross the split in such arrays too. The outermost
 * parallel loop is first cut into tiles, which bounds those arrays. */
#include <string.h>

#include "compiler/pass/passes.h"
#include "compiler/pass/steering.h"

enum { TILE_ELEMENTS = 1 << 16 };

static const expr *length_of(context *c, const stmt *loop, const variable *index) {
    if (index->bound->reads)
        fail_at(c, loop->place,
                "there is a fold over the ranks in this, so its length must follow from the "
                "kernel's parameters alone");
    return binary(c, GREATEST, index->bound, whole(c, 0));
}

/* ---- Splitting ----------------------------------------------------------------------------- */

typedef struct crossing {
    const variable *variable;
    const expr *cell;
} crossing;

typedef struct splitter {
    context *context;
    const stmt *wrapper; /* a parallel loop or an IF, of which each piece gets a copy */
    bool is_otherwise;
    stmt *declarations, **declarations_end;
    stmt **pieces, **allreduces;
    crossing *crossings;
    int piece_count, allreduce_count, crossing_count;
} splitter;

static void reassign(stmt *list, const variable *old, variable *copy) {
    for (stmt *s = list; s; s = s->next) {
        s->variable = s->kind == ASSIGN && s->variable == old ? copy : s->variable;
        reassign(s->body, old, copy);
        reassign(s->otherwise, old, copy);
    }
}

static bool any_uses(context *c, const stmt *list, const variable *v) {
    for (; list && !uses(list, v); list = list->next)
        spend(c, list->place, 20);
    return list;
}

/* The run gets copies of the earlier runs' variables, and leaves its own to the `rest`. */
static stmt *make_piece(splitter *sp, stmt *run, const stmt *rest) {
    context *c = sp->context;
    const place at = run->place;
    const int earlier = sp->crossing_count;
    stmt *saves = nullptr, **tail = &saves;
    for (const stmt *s = run; s; s = s->next) {
        variable *const *declared;
        for (int i = declared_by(s, &declared) - 1; i >= 0; i--) {
            if (!any_uses(c, rest, declared[i]))
                continue;
            stmt *d = new_scratch(c, declared[i]->name, declared[i]->type, at);
            const crossing made = {declared[i], element(c, d->array, 0, nullptr, at)};
            sp->declarations_end = append(sp->declarations_end, d);
            tail = append(tail, new_store(c, made.cell, declared[i]->use));
            APPEND(c, sp->crossings, sp->crossing_count, made);
        }
    }
    EACH (x, sp->crossings, earlier) {
        if (!any_uses(c, run, x->variable))
            continue;
        variable *copy = new_variable(c, x->variable->name, x->variable->type, x->variable->role);
        substitute_all(c, run, x->variable, copy->use);
        reassign(run, x->variable, copy);
        stmt *restore = new_let(c, copy, loaded(c, x->cell), at);
        restore->next = run;
        run = restore;
        if (copy->role == CHANGING)
            tail = append(tail, new_store(c, x->cell, copy->use));
    }
    *end_of(&run) = saves;
    stmt *piece =
        new_stmt(c, sp->wrapper->kind, sp->wrapper->place, sp->wrapper->count, sp->wrapper->values);
    piece->spread = sp->wrapper->spread, piece->lanes = sp->wrapper->lanes;
    *(sp->is_otherwise ? &piece->otherwise : &piece->body) = run;
    return APPEND(c, sp->pieces, sp->piece_count, piece);
}

static void check_can_leave(const splitter *sp, const stmt *loop) {
    bool can = sp->wrapper->kind != FOR || !mentions(loop->variable->bound, sp->wrapper->variable);
    for (int i = 0; i < sp->crossing_count; i++)
        can &= !mentions(loop->variable->bound, sp->crossings[i].variable);
    if (!can)
        fail_at(sp->context, loop->place,
                "there is a fold over the ranks in this, so its length must be the "
                "same in all passes of the parallel loops around it");
}

/* What is left around an ALLREDUCE by now is loops in order, which change places with the wrapper.
 */
static stmt *split(splitter *sp, stmt *list) {
    stmt *result = nullptr, **tail = &result, *run = nullptr, **run_end = &run;
    for (stmt *s = list, *next; s; s = next) {
        next = s->next;
        if (s->kind == DECLARE) {
            sp->declarations_end = append(sp->declarations_end, s);
        } else if (!has(s, is_allreduce)) {
            run_end = append(run_end, s);
        } else {
            tail = run ? append(tail, make_piece(sp, run, s)) : tail;
            run = nullptr, run_end = &run;
            if (s->kind == FOR) {
                check_can_leave(sp, s);
                s->body = split(sp, s->body);
            } else {
                APPEND(sp->context, sp->allreduces, sp->allreduce_count, s);
            }
            tail = append(tail, s);
        }
    }
    if (run)
        append(tail, make_piece(sp, run, nullptr));
    return result;
}

/* Passes that do not meet the condition leave their elements as they are, and never read them. */
static stmt **split_condition(context *c, stmt *s, stmt **tail) {
    variable *condition = new_variable(c, "condition", ALLFOLD_BOOL, FIXED);
    tail = append(tail, new_let(c, condition, s->values[0], s->place));
    s->values[0] = condition->use;
    for (int side = 0; side < 2; side++) {
        splitter sp = {c, s, side, .declarations_end = &sp.declarations};
        stmt *pieces = split(&sp, side ? s->otherwise : s->body);
        *sp.declarations_end = pieces;
        *tail = sp.declarations;
        tail = end_of(tail);
    }
    return tail;
}

typedef struct widening {
    const splitter *splitter;
    const variable *old;
    const expr *pass, *by;
} widening;

static const expr *widen(const expr *e, void *state) {
    const widening *w = state;
    for (const stmt *d = w->splitter->declarations; d && e->op == LOAD; d = d->next) {
        if (d->array == e->array) {
            const expr *indexes[MOST_AXES] = {w->pass};
            memcpy(indexes + 1, e->operands, e->count * sizeof(expr *));
            return element(w->splitter->context, e->array, e->count + 1, indexes, e->place);
        }
    }
    return e == w->old->use ? w->by : e;
}

/* A pass is `first` plus an index below `length`, which is at most `room`. */
static void widen_all(const splitter *sp, const expr *first, const expr *length, const expr *room) {
    context *c = sp->context;
    const variable *old = sp->wrapper->variable;
    for (const stmt *d = sp->declarations; d; d = d->next) {
        array *a = d->array;
        if (a->axes == MOST_AXES)
            fail_at(c, d->place, "too many parallel loops lie around a fold over the ranks");
        memmove(a->extents + 1, a->extents, a->axes++ * sizeof(expr *));
        a->extents[0] = room;
    }
    for (int i = 0; i < sp->piece_count; i++) {
        const expr *index = (sp->pieces[i]->variable = new_index(c, old->name, length))->use;
        rewrite_all(c, sp->pieces[i]->body, widen,
                    &(widening){sp, old, index, binary(c, ADD, first, index)});
    }
    for (int i = 0; i < sp->allreduce_count; i++)
        sp->allreduces[i]->values[0] = binary(c, MULTIPLY, length, sp->allreduces[i]->values[0]);
}

static const expr *passes_in_a_tile(context *c, const stmt *declarations) {
    const expr *each = whole(c, 0), *one = whole(c, 1);
    for (const stmt *d = declarations; d; d = d->next) {
        const expr *elements = one;
        for (int axis = 0; axis < d->array->axes; axis++)
            elements = binary(c, MULTIPLY, elements, d->array->extents[axis]);
        each = binary(c, ADD, each, elements);
    }
    return binary(c, GREATEST,
                  binary(c, DIVIDE, whole(c, TILE_ELEMENTS), binary(c, GREATEST, each, one)), one);
}

static stmt **split_loop(context *c, stmt *loop, bool is_outermost, stmt **tail) {
    splitter sp = {c, loop, .declarations_end = &sp.declarations};
    const expr *length = length_of(c, loop, loop->variable);
    stmt *pieces = split(&sp, loop->body);
    if (is_outermost) {
        const expr *tile = passes_in_a_tile(c, sp.declarations), *one = whole(c, 1);
        const expr *last = binary(c, DIVIDE, binary(c, SUBTRACT, length, one), tile);
        variable *index = new_index(c, "tile", binary(c, LEAST, length, binary(c, ADD, last, one)));
        variable *first = new_variable(c, "first", ALLFOLD_I64, FIXED);
        stmt *start = new_let(c, first, binary(c, MULTIPLY, index->use, tile), loop->place);
        widen_all(&sp, first->use, binary(c, LEAST, tile, binary(c, SUBTRACT, length, first->use)),
                  binary(c, LEAST, tile, length));
        start->next = pieces;
        pieces = new_loop(c, index, IN_ORDER, start, loop->place);
    } else {
        widen_all(&sp, whole(c, 0), length, length);
    }
    *sp.declarations_end = pieces;
    *tail = sp.declarations;
    return end_of(tail);
}

/* ---- Lowering ------------------------------------------------------------------------------ */

static stmt **lower_fold_over_ranks(context *c, stmt *s, stmt **tail) {
    const fold *f = s->fold;
    stmt *reductions = nullptr, **reductions_end = &reductions, *results = nullptr,
         **results_end = &results;
    *tail = s->body;
    tail = end_of(tail);
    for (int i = 0; i < f->width; i++) {
        stmt *d = new_scratch(c, "across_ranks", f->results[i]->type, s->place);
        stmt *allreduce = new_stmt(c, ALLREDUCE, s->place, 1, (const expr *[]){whole(c, 1)});
        const expr *cell = element(c, d->array, 0, nullptr, s->place);
        allreduce->array = d->array, allreduce->op = f->ops[i];
        tail = append(append(tail, d), new_store(c, cell, s->values[i]));
        reductions_end = append(reductions_end, allreduce);
        results_end = append(results_end, new_let(c, f->results[i], loaded(c, cell), s->place));
    }
    *reductions_end = results;
    *tail = reductions;
    return end_of(tail);
}

/* Returns parallel loops that store the fold's leaves, which the fold then only reads. */
static stmt *store_leaves(context *c, stmt *s) {
    const fold *f = s->fold;
    const expr *passes[MOST_AXES], *own[MOST_AXES];
    stmt *made = nullptr, **tail = &made, **stores = end_of(&s->body);
    variable *copies[MOST_AXES];
    for (int i = 0; i < f->index_count; i++) {
        passes[i] = (copies[i] = new_index(c, f->indexes[i]->name, f->indexes[i]->bound))->use;
        own[i] = f->indexes[i]->use;
    }
    for (int k = 0; k < f->width; k++) {
        stmt *d = new_scratch(c, "leaves", f->results[k]->type, s->place);
        for (array *a = d->array; a->axes < f->index_count; a->axes++)
            a->extents[a->axes] = length_of(c, s, f->indexes[a->axes]);
        tail = append(tail, d);
        stores = append(stores, new_store(c, element(c, d->array, f->index_count, passes, s->place),
                                          s->values[k]));
        s->values[k] = loaded(c, element(c, d->array, f->index_count, own, s->place));
    }
    for (int i = 0; i < f->index_count; i++) {
        substitute_all(c, s->body, f->indexes[i], passes[i]);
        *tail = new_loop(c, copies[i], ACROSS_LANES, nullptr, s->place);
        tail = &(*tail)->body;
    }
    *tail = s->body;
    s->body = nullptr;
    return made;
}

static stmt *lower(context *c, stmt *list, bool is_in_nest) {
    stmt *result = nullptr, **tail = &result;
    for (stmt *s = list, *next; s; s = next) {
        next = s->next;
        if (!has(s, is_over_ranks)) {
            tail = append(tail, s);
            continue;
        }
        if (s->kind == FOLD && any_has(s->otherwise, is_over_ranks))
            fail_at(c, s->place, "a fold's operator cannot fold over the ranks");
        if (s->kind == FOLD && !is_over_ranks(s)) {
            *tail = lower(c, store_leaves(c, s), is_in_nest);
            tail = append(end_of(tail), s);
            continue;
        }
        s->body = lower(c, s->body, is_in_nest || is_parallel(s));
        s->otherwise = lower(c, s->otherwise, is_in_nest);
        tail = s->kind == FOLD               ? lower_fold_over_ranks(c, s, tail)
               : is_parallel(s)              ? split_loop(c, s, !is_in_nest, tail)
               : s->kind == IF && is_in_nest ? split_condition(c, s, tail)
                                             : append(tail, s);
    }
    return result;
}

void lower_ranks(context *c, function *kernel, const pass_options *) {
    if (any_has(kernel->body, is_over_ranks)) {
        find_steering(c, kernel);
        kernel->body = lower(c, kernel->body, false);
    }
}
