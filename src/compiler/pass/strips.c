/* Which loop of a nest had better run side by side, as SIMD or on a GPU's lanes. */
#include "compiler/pass/passes.h"

enum { MOST_LANE_VARIABLES = 12 };

static bool is_bumpy(const stmt *s) {
    return s->kind != LET && s->kind != ASSIGN && s->kind != IF && (s->kind != STORE || s->op);
}

bool is_flat(const stmt *list) {
    return !any_has(list, is_bumpy);
}

static bool has_unit_step(const expr *index, const variable *v) {
    if (index->op != ADD && index->op != SUBTRACT)
        return index == v->use;
    const bool in_second = mentions(index->operands[1], v);
    return in_second != mentions(index->operands[0], v) &&
           has_unit_step(index->operands[in_second], v);
}

/* Of running the expression's accesses as SIMD over `v`. */
static int cost_over(const expr *x, const variable *v) {
    int cost = 0;
    for (int i = 0; i < x->count && x->reads & READS_MEMORY; i++) {
        cost += cost_over(x->operands[i], v);
        if (x->op == LOAD && mentions(x->operands[i], v))
            cost += i == x->count - 1 && has_unit_step(x->operands[i], v) ? 1 : 8;
    }
    return cost;
}

typedef struct survey {
    const stmt *loop;
    int gain, variables;
} survey;

bool is_declared_in(const expr *x, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        variable *const *declared;
        for (int i = declared_by(s, &declared) - 1; i >= 0; i--)
            if (mentions(x, declared[i]))
                return true;
        if (is_declared_in(x, s->body))
            return true;
    }
    return false;
}

/* A loop in order cannot run as SIMD by itself at all. */
static void weigh(survey *v, const stmt *s, const stmt *inner) {
    variable *const *index;
    indexes_of(inner, &index);
    for (int i = 0; i < s->count; i++)
        v->gain += cost_over(s->values[i], *index) * (inner->kind == FOR ? 4 : 1) -
                   cost_over(s->values[i], v->loop->variable);
    for (const stmt *each = s->body; each; each = each->next)
        weigh(v, each, inner);
    for (const stmt *each = s->otherwise; each; each = each->next)
        weigh(v, each, inner);
}

bool is_flat_alone(const stmt *s) {
    stmt alone = *s;
    alone.next = nullptr;
    return is_flat(&alone);
}

static bool can_strip(survey *v, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        variable *const *index;
        v->variables +=
            s->kind == FOLD ? s->fold->width : s->kind == LET && any_has(s->next, is_loop);
        if (is_flat_alone(s))
            continue;
        if (indexes_of(s, &index) != 1 || is_parallel(s) ||
            mentions((*index)->bound, v->loop->variable) ||
            is_declared_in((*index)->bound, v->loop->body))
            return false;
        const bool is_innermost = is_flat(s->body) && is_flat(s->otherwise);
        if (is_innermost)
            weigh(v, s, s);
        else if (s->kind == FOLD || !can_strip(v, s->body))
            return false;
    }
    return true;
}

bool suits_strips(const stmt *loop) {
    survey v = {.loop = loop};
    return can_strip(&v, loop->body) && v.gain > 0 && v.variables <= MOST_LANE_VARIABLES;
}
