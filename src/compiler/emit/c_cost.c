/* How many threads a call is worth. A unit is about one operation on one SIMD lane. */
#include "compiler/emit/c.h"

enum {
    ACCESS = 8,
    NO_SIMD = 12,        /* times as much */
    LOOP = 1000,         /* to begin and end one */
    CALL_OF_C = 1000000, /* nothing is known of it */
    UNKNOWN_PASSES = 64,
    WORTH_A_THREAD = 700000 /* some microseconds */
};

static long cost_of(const expr *x) {
    long cost = x->op == LOAD                      ? ACCESS
                : x->op == CALL                    ? x->function->cost
                : x->op == DIVIDE || x->op == ROOT ? ACCESS
                                                   : x->count > 0;
    for (int i = 0; i < x->count && x->op != LOAD; i++)
        cost += cost_of(x->operands[i]);
    return cost;
}

/* An expression of the parameters that is about as large as the bound gets, or nullptr. */
static const expr *reach_of(const expr *bound) {
    if (!bound->reads)
        return bound;
    if (bound->op == VARIABLE)
        return bound->variable->bound ? reach_of(bound->variable->bound) : nullptr;
    const expr *first =
        bound->op == LOAD || bound->op == CHOOSE ? nullptr : reach_of(bound->operands[0]);
    return first || bound->count != 2 || bound->op == LOAD ? first : reach_of(bound->operands[1]);
}

static const char *passes_of(emitter *e, variable *const *indexes, int count) {
    text t = {.context = e->context};
    for (int i = 0; i < count; i++) {
        const expr *reach = reach_of(indexes[i]->bound);
        put(&t, "%s(f64)(%s)", i ? " * " : "",
            reach && reach->op != CONSTANT
                ? c_expr(e, reach)
                : SAY(e, "%.0f", reach ? reach->magnitude : UNKNOWN_PASSES));
    }
    return text_of(&t);
}

static const char *cost_of_list(emitter *e, const stmt *list, long own);

static const char *cost_of_loop(emitter *e, const stmt *s) {
    variable *const *indexes;
    const int count = indexes_of(s, &indexes);
    long own = 0;
    for (int i = 0; i < s->count; i++)
        own += cost_of(s->values[i]);
    const bool is_simd =
        any_has(s->body, is_loop) || (is_flat(s->body) && (s->kind == FOLD || is_parallel(s)));
    return SAY(e, "%s * %d * (%s)", passes_of(e, indexes, count), is_simd ? 1 : NO_SIMD,
               cost_of_list(e, s->body, own));
}

static const char *cost_of_list(emitter *e, const stmt *list, long own) {
    text t = {.context = e->context};
    for (const stmt *s = list; s; s = s->next) {
        own += is_loop(s) ? LOOP : s->kind == CALL_C ? CALL_OF_C : 0;
        for (int i = 0; i < s->count && !is_loop(s); i++)
            own += cost_of(s->values[i]);
        if (is_loop(s))
            put(&t, " + %s", cost_of_loop(e, s));
        else if (s->kind == IF)
            put(&t, " + %s + %s", cost_of_list(e, s->body, 0), cost_of_list(e, s->otherwise, 0));
    }
    return SAY(e, "%ld%s", own, text_of(&t));
}

static bool is_atomic(const stmt *s) {
    return s->kind == STORE && s->op;
}

/* Threads meet after each nest, so the largest nest decides, and not their sum. Atomics cost many
 * times more once there are two threads. */
void emit_estimate(emitter *e, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        variable *indexes[MOST_AXES];
        int count;
        const share how = share_of(s);
        if (how == STRUCTURE) {
            emit_estimate(e, s->body);
            emit_estimate(e, s->otherwise);
        }
        if (how != NEST && how != SUBTREES)
            continue;
        LINE(e, "worth = %s / %d;", cost_of_loop(e, s),
             WORTH_A_THREAD * (has(s, is_atomic) ? NO_SIMD : 1));
        if (how == NEST) {
            dealt_loops(s, indexes, &count);
            LINE(e, "worth = worth < %s ? worth : %s;", passes_of(e, indexes, count),
                 passes_of(e, indexes, count));
        }
        LINE(e, "useful = useful > worth ? useful : worth;");
    }
}
