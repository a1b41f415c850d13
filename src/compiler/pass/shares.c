/* Which threads run a statement: see passes.h. */
#include "compiler/pass/passes.h"

bool needs_all_threads(const stmt *s) {
    return is_parallel(s) || s->kind == FOLD || s->kind == ALLREDUCE;
}

static bool declares(const stmt *list, const variable *v) {
    for (const stmt *s = list; s; s = s->next)
        if ((s->kind == LET && s->variable == v) || declares(s->body, v) ||
            declares(s->otherwise, v))
            return true;
    return false;
}

static bool assigns_outside(const stmt *list, const stmt *whole) {
    for (const stmt *s = list; s; s = s->next)
        if ((s->kind == ASSIGN && !declares(whole->body, s->variable) &&
             !declares(whole->otherwise, s->variable)) ||
            assigns_outside(s->body, whole) || assigns_outside(s->otherwise, whole))
            return true;
    return false;
}

share share_of(const stmt *s) {
    if (is_parallel(s) || s->kind == FOLD)
        return s->kind == FOLD ? SUBTREES : NEST;
    if (s->kind == FOR || s->kind == IF)
        return has(s, needs_all_threads) || assigns_outside(s->body, s) ||
                       assigns_outside(s->otherwise, s)
                   ? STRUCTURE
                   : FIRST;
    return s->kind == STORE || s->kind == CALL_C || s->kind == RETURN || s->kind == ALLREDUCE
               ? FIRST
               : EVERY;
}

/* Loops across blocks count together as long as they make a box. */
const stmt *dealt_loops(const stmt *nest, variable *indexes[MOST_AXES], int *count) {
    for (*count = 0;; nest = nest->body) {
        indexes[(*count)++] = nest->variable;
        const stmt *inner = nest->body;
        bool goes_on = *count < MOST_AXES && inner && !inner->next && inner->kind == FOR &&
                       inner->spread == ACROSS_BLOCKS;
        for (int i = 0; goes_on && i < *count; i++)
            goes_on = !mentions(inner->variable->bound, indexes[i]);
        if (!goes_on)
            return nest;
    }
}
