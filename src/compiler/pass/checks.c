/* Takes away the checks that cannot fail, and moves others out of loops, so that those can run as
 * SIMD. */
#include "compiler/pass/passes.h"
#include "compiler/pass/query.h"

/* ---- Proofs -------------------------------------------------------------------------------- */

static bool are_same_check(const stmt *a, const stmt *b) {
    return a && are_same(a->values[0], b->values[0]) && are_same(a->values[1], b->values[1]) &&
           are_same(a->values[2], b->values[2]) && !(a->values[2]->reads & READS_CHANGING);
}

static bool always_fails(const stmt *check, const path *at) {
    while (at && at->stmt->kind != IF)
        at = at->outer;
    return !at && check->values[0]->op == CONSTANT && check->values[1]->op == CONSTANT &&
           is_constant(check->values[2], 1) && check->values[0]->bits >= check->values[1]->bits;
}

static void prove(context *c, stmt **list, const path *at) {
    const stmt *recent[8] = {};
    for (size_t kept = 0; *list;) {
        stmt *s = *list;
        bool stays = true;
        for (size_t i = 0; s->kind == CHECK && i < AF_LENGTH(recent); i++)
            stays &= !are_same_check(recent[i], s);
        if (s->kind == CHECK && stays && (stays = may_fail(c, s, at)))
            recent[kept++ % AF_LENGTH(recent)] = s;
        if (s->kind == CHECK && stays && always_fails(s, at))
            fail_at(c, s->place, "%s", s->message);
        if (s->body)
            prove(c, &s->body, path_into(c, at, s, false));
        if (s->otherwise)
            prove(c, &s->otherwise, path_into(c, at, s, true));
        if (stays)
            list = &s->next;
        else
            *list = s->next;
    }
}

void prove_checks(context *c, function *kernel, const pass_options *) {
    collect_all(c, kernel);
    prove(c, &kernel->body, nullptr);
}

/* ---- Hoisting ------------------------------------------------------------------------------ */

/* Then its extremes lie at the loop's ends. */
static bool is_linear(const expr *e, const stmt *loop, int depth) {
    variable *const *indexes;
    if (is_settled_within(e, depth))
        return true;
    for (int i = indexes_of(loop, &indexes) - 1; i >= 0; i--)
        if (e == indexes[i]->use)
            return true;
    if (may_wrap(e) || (e->op != ADD && e->op != SUBTRACT && e->op != NEGATE && e->op != MULTIPLY))
        return false;
    const expr *a = e->operands[0], *b = e->operands[e->count - 1];
    return is_linear(a, loop, depth) && is_linear(b, loop, depth) &&
           (e->op != MULTIPLY || is_settled_within(a, depth) || is_settled_within(b, depth));
}

/* Puts the check before `*link`, for each corner of the indexes from `indexes` on. */
static stmt **check_corners(context *c, stmt **link, const stmt *check, const expr *value,
                            const expr *guard, variable *const *indexes, int count) {
    if (count == 0) {
        stmt *made =
            new_stmt(c, CHECK, check->place, 3, (const expr *[]){value, check->values[1], guard});
        made->message = check->message;
        made->next = *link;
        *link = made;
        return &made->next;
    }
    const variable *index = *indexes;
    guard = binary(c, AND, guard, binary(c, ABOVE, index->bound, whole(c, 0)));
    if (mentions(value, index)) {
        link = check_corners(c, link, check, substitute(c, value, index, whole(c, 0)), guard,
                             indexes + 1, count - 1);
        value = substitute(c, value, index, binary(c, SUBTRACT, index->bound, whole(c, 1)));
    }
    return check_corners(c, link, check, value, guard, indexes + 1, count - 1);
}

static void hoist(context *c, stmt **list, int depth) {
    for (; *list; list = &(*list)->next) {
        stmt *loop = *list;
        variable *const *indexes;
        const int count = indexes_of(loop, &indexes);
        hoist(c, &loop->body, depth + 1);
        hoist(c, &loop->otherwise, depth + 1);
        for (stmt **link = &loop->body; count && *link;) {
            stmt *s = *link;
            if (s->kind == CHECK && is_linear(s->values[0], loop, depth) &&
                is_settled_within(s->values[1], depth) && is_settled_within(s->values[2], depth)) {
                *link = s->next;
                list = check_corners(c, list, s, s->values[0], s->values[2], indexes, count);
            } else {
                link = &s->next;
            }
        }
    }
}

void hoist_checks(context *c, function *kernel, const pass_options *options) {
    collect_all(c, kernel);
    hoist(c, &kernel->body, 0);
    prove_checks(c, kernel, options);
}
