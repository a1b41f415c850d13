#include "compiler/pass/query.h"

#include <stdlib.h>

enum { MOST_FACTS = 96, MOST_FORKS = 12, BOTH = 2, BUDGET = 400000 };

/* A fact holds only on some ways through the forks: those whose bits in `mask` are `way`. */
typedef struct branch {
    unsigned mask, way;
} branch;

typedef struct unknown {
    const expr *of; /* nullptr if each reading gives a value of its own */
    int side;       /* 0 or 1 for one of the accesses, or BOTH */
} unknown;

typedef struct facts {
    context *context;
    int shared;
    bool heeds_wrapping; /* it does not matter to a meeting, since indexes in range have not */
    bool is_full, is_vague;
    int count, unknown_count, forks;
    long budget;
    int64_t point[MOST_UNKNOWNS];
    unknown unknowns[MOST_UNKNOWNS];
    branch branches[MOST_FACTS];
    constraint rows[MOST_FACTS];
} facts;

typedef constraint sum;
static const branch always = {0, 0};

/* ---- Facts --------------------------------------------------------------------------------- */

static sum plus(facts *f, sum a, int64_t times, sum b) {
    const int64_t limit = (int64_t)1 << 50;
    for (int i = 0; i <= f->unknown_count; i++) {
        int64_t *to = i < f->unknown_count ? &a.factors[i] : &a.constant;
        const __int128 total =
            *to + (__int128)times * (i < f->unknown_count ? b.factors[i] : b.constant);
        f->is_full |= total >= limit || total <= -limit;
        *to = (int64_t)total;
    }
    return a;
}

static sum number(int64_t value) {
    return (sum){.constant = value};
}

/* a + gap <= b, or if `is_equality`, a + gap == b */
static void state(facts *f, branch where, sum a, int64_t gap, sum b, bool is_equality) {
    if ((f->is_full |= f->count == MOST_FACTS))
        return;
    f->rows[f->count] = plus(f, plus(f, b, -1, a), -gap, number(1));
    f->rows[f->count].is_equality = is_equality;
    f->branches[f->count++] = where;
}

/* Without room for a fork, neither way learns anything: its facts hold on no way. */
static void fork_at(facts *f, branch where, branch ways[2]) {
    const unsigned bit = 1U << f->forks;
    const bool has_room = f->forks < MOST_FORKS;
    f->forks += has_room;
    f->is_vague |= !has_room;
    ways[0] = (branch){where.mask | bit, where.way | (has_room ? 0 : bit)};
    ways[1] = (branch){where.mask | bit, where.way | bit};
}

/* ---- Expressions --------------------------------------------------------------------------- */

static sum sum_of(facts *f, const expr *e, int side);

static void define_quotient(facts *f, sum quotient, sum dividend, int64_t divisor) {
    const sum rest = plus(f, dividend, -divisor, quotient);
    branch ways[2];
    fork_at(f, always, ways);
    state(f, always, rest, 1, number(llabs(divisor)), false);
    state(f, always, number(-llabs(divisor)), 1, rest, false);
    state(f, ways[0], number(0), 0, dividend, false);
    state(f, ways[0], number(0), 0, rest, false);
    state(f, ways[1], dividend, 1, number(0), false);
    state(f, ways[1], rest, 0, number(0), false);
}

static void define_extreme(facts *f, const expr *e, sum self, int side) {
    branch ways[2];
    fork_at(f, always, ways);
    for (int i = 0; i < 2; i++) {
        const sum operand = sum_of(f, e->operands[i], side);
        state(f, always, e->op == LEAST ? self : operand, 0, e->op == LEAST ? operand : self,
              false);
        state(f, ways[i], self, 0, operand, true);
    }
}

static bool is_small_constant(const expr *e) {
    return e->op == CONSTANT && e->magnitude < 0x1p40;
}

/* An index has no value if its bound is 0, so of `c ? n : 0` only n matters. */
static const expr *get_effective_bound(const variable *index) {
    const expr *bound = index->bound;
    return bound->op == CHOOSE && is_constant(bound->operands[2], 0) ? bound->operands[1] : bound;
}

static void define(facts *f, const expr *e, sum self, int side) {
    const variable *v = e->op == VARIABLE ? e->variable : nullptr;
    if (v && v->role != SCALAR && v->role <= INDEX)
        state(f, always, number(v->role == RANKS), 0, self, false);
    if (v && v->role == INDEX)
        state(f, always, self, 1, sum_of(f, get_effective_bound(v), side), false);
    else if (e->op == LEAST || e->op == GREATEST)
        define_extreme(f, e, self, side);
    else if (e->op == DIVIDE && is_small_constant(e->operands[1]))
        define_quotient(f, self, sum_of(f, e->operands[0], side), (int64_t)e->operands[1]->bits);
    else
        f->is_vague |= !v || v->role > INDEX;
    if (e->op == AND && is_small_constant(e->operands[1]) && (int64_t)e->operands[1]->bits >= 0) {
        state(f, always, number(0), 0, self, false);
        state(f, always, self, 0, number((int64_t)e->operands[1]->bits), false);
    }
}

static sum unknown_for(facts *f, const expr *e, int side) {
    const unknown wanted = {e->reads & (READS_MEMORY | READS_CHANGING) ? nullptr : e,
                            is_settled_within(e, f->shared) ? BOTH : side};
    sum self = {};
    int i = 0;
    while (i < f->unknown_count &&
           !(wanted.of && f->unknowns[i].of && f->unknowns[i].side == wanted.side &&
             are_same(f->unknowns[i].of, e)))
        i++;
    if ((f->is_full |= i == MOST_UNKNOWNS))
        return self;
    self.factors[i] = 1;
    if (i == f->unknown_count) {
        f->unknowns[f->unknown_count++] = wanted;
        define(f, e, self, side);
    }
    return self;
}

static sum sum_of(facts *f, const expr *e, int side) {
    const expr *a = e->count > 0 ? e->operands[0] : e, *b = e->count > 1 ? e->operands[1] : e;
    spend(f->context, e->place, 10);
    if (is_small_constant(e) || f->is_full)
        return number((int64_t)e->bits * !f->is_full);
    if (e->op == REMAINDER && is_small_constant(b)) {
        const sum quotient = sum_of(f, binary(f->context, DIVIDE, a, b), side);
        return plus(f, sum_of(f, a, side), -(int64_t)b->bits, quotient);
    }
    if (f->heeds_wrapping && may_wrap(e))
        return unknown_for(f, e, side);
    if (e->op == ADD || e->op == SUBTRACT) {
        const sum first = sum_of(f, a, side);
        return plus(f, first, e->op == ADD ? 1 : -1, sum_of(f, b, side));
    }
    if (e->op == NEGATE)
        return plus(f, number(0), -1, sum_of(f, a, side));
    if (e->op == MULTIPLY && (is_small_constant(a) || is_small_constant(b)))
        return plus(f, number(0), (int64_t)(is_small_constant(a) ? a : b)->bits,
                    sum_of(f, is_small_constant(a) ? b : a, side));
    return unknown_for(f, e, side);
}

/* ---- Conditions ---------------------------------------------------------------------------- */

static void state_unequal(facts *f, branch where, sum a, sum b) {
    branch ways[2];
    fork_at(f, where, ways);
    state(f, ways[0], a, 1, b, false);
    state(f, ways[1], b, 1, a, false);
}

static void assume_comparison(facts *f, branch where, const expr *e, bool holds, int side) {
    static const operation opposites[] = {[EQUAL] = UNEQUAL, [UNEQUAL] = EQUAL, [BELOW] = AT_LEAST,
                                          [AT_MOST] = ABOVE, [ABOVE] = AT_MOST, [AT_LEAST] = BELOW};
    const operation op = holds ? e->op : opposites[e->op];
    const sum a = sum_of(f, e->operands[op >= ABOVE], side),
              b = sum_of(f, e->operands[op < ABOVE], side);
    if (op == UNEQUAL)
        state_unequal(f, where, a, b);
    else
        state(f, where, a, op == BELOW || op == ABOVE, b, op == EQUAL);
}

static void assume(facts *f, branch where, const expr *e, bool holds, int side) {
    if (e->op == NOT) {
        assume(f, where, e->operands[0], !holds, side);
    } else if (e->op == AND || e->op == OR) {
        branch ways[2] = {where, where};
        if ((e->op == OR) == holds)
            fork_at(f, where, ways);
        assume(f, ways[0], e->operands[0], holds, side);
        assume(f, ways[1], e->operands[1], holds, side);
    } else if (e->op == CONSTANT) {
        state(f, where, number(0), e->bits != holds, number(0), false);
    } else if (is_comparison(e->op) && e->operands[0]->type == ALLFOLD_I64 &&
               !(e->reads & (READS_MEMORY | READS_CHANGING))) {
        assume_comparison(f, where, e, holds, side);
    } else {
        f->is_vague = true;
    }
}

static void assume_path(facts *f, const path *p, int side) {
    if (!p)
        return;
    assume_path(f, p->outer, side);
    variable *const *indexes;
    if (p->stmt->kind == IF && (side == 0 || p->depth > f->shared))
        assume(f, always, p->stmt->values[0], !p->is_otherwise, side);
    for (int i = p->is_otherwise ? -1 : indexes_of(p->stmt, &indexes) - 1; i >= 0; i--)
        sum_of(f, indexes[i]->use, side);
}

/* ---- Deciding ------------------------------------------------------------------------------ */

/* Tries the forks in turn, and gives up on a way as soon as what it has met cannot hold. */
static verdict search(facts *f, constraint *room, int fork, unsigned way) {
    int count = 0;
    for (int i = 0; i < f->count; i++)
        if (!(f->branches[i].mask >> fork) && (way & f->branches[i].mask) == f->branches[i].way)
            room[count++] = f->rows[i];
    const verdict v = solve(room, count, f->unknown_count, f->point, &f->budget);
    if (v != YES || fork == f->forks)
        return v;
    const verdict first = search(f, room, fork + 1, way);
    return first == NO ? search(f, room, fork + 1, way | 1U << fork) : first;
}

static verdict conclude(facts *f, place at) {
    constraint room[MOST_FACTS];
    f->budget = BUDGET;
    const verdict v = f->is_full ? UNDECIDED : search(f, room, 0, 0);
    spend(f->context, at, BUDGET - f->budget + 200);
    return v;
}

static void begin(facts *f, context *c, int shared, bool heeds_wrapping) {
    f->context = c;
    f->shared = shared;
    f->heeds_wrapping = heeds_wrapping;
    f->is_full = f->is_vague = false;
    f->count = f->unknown_count = f->forks = 0;
}

bool may_fail(context *c, const stmt *check, const path *at) {
    facts f;
    branch ways[2];
    begin(&f, c, depth_of(at), true);
    fork_at(&f, always, ways);
    const sum value = sum_of(&f, check->values[0], 0);
    state(&f, ways[0], value, 1, number(0), false);
    state(&f, ways[1], sum_of(&f, check->values[1], 0), 0, value, false);
    assume(&f, always, check->values[2], true, 0);
    assume_path(&f, at, 0);
    return conclude(&f, check->place) != NO;
}

static int64_t value_at(const facts *f, sum s) {
    uint64_t total = s.constant;
    for (int i = 0; i < f->unknown_count; i++)
        total += (uint64_t)s.factors[i] * f->point[i];
    return (int64_t)total;
}

static void describe(facts *f, const question *q, const sum *indexes, witness *found) {
    text given = {.context = f->context};
    for (int i = 0; i < f->unknown_count; i++) {
        const unknown *u = &f->unknowns[i];
        if (u->of && u->side == BOTH && u->of->op == VARIABLE)
            put(&given, "%s%s = %lld", given.length ? ", " : "", u->of->variable->name,
                (long long)f->point[i]);
    }
    *found = (witness){!f->is_vague, .given = text_of(&given)};
    for (int side = 0; side < 2 && q->owner_count; side++)
        found->passes[side] = value_at(f, sum_of(f, q->owners[side][0]->use, side));
    for (int axis = 0; axis < q->a->element->count; axis++)
        found->at[axis] = value_at(f, indexes[axis]);
}

static void assume_other_owners(facts *f, const question *q) {
    branch ways[2] = {always, always};
    for (int i = 0; i < q->owner_count; i++) {
        if (i + 1 < q->owner_count)
            fork_at(f, ways[1], ways);
        const sum first = sum_of(f, q->owners[0][i]->use, 0);
        state_unequal(f, ways[i + 1 == q->owner_count], first, sum_of(f, q->owners[1][i]->use, 1));
    }
}

bool may_meet(context *c, const question *q, witness *found) {
    const expr *a = q->a->element, *b = q->b->element;
    sum indexes[MOST_AXES];
    facts f;
    begin(&f, c, q->shared, false);
    assume_other_owners(&f, q);
    if (q->carrier) {
        const sum first = sum_of(&f, q->carrier->variable->use, 0);
        state(&f, always, first, 1 + q->is_far, sum_of(&f, q->carrier->variable->use, 1),
              !q->is_far);
    }
    for (int axis = 0; axis < a->count; axis++) {
        indexes[axis] = sum_of(&f, a->operands[axis], 0);
        state(&f, always, number(0), 0, indexes[axis], false);
        state(&f, always, indexes[axis], 1, sum_of(&f, a->array->extents[axis], 0), false);
        if (axis < b->count)
            state(&f, always, indexes[axis], 0, sum_of(&f, b->operands[axis], 1), true);
    }
    assume_path(&f, q->a->path, 0);
    assume_path(&f, q->b->path, 1);
    const verdict v = conclude(&f, q->a->stmt->place);
    if (found && v == YES)
        describe(&f, q, indexes, found);
    else if (found)
        *found = (witness){.passes = {0, 1}, .given = ""};
    return v != NO;
}
