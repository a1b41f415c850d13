/* Refuses a parallel loop whose result could depend on the order of its passes. */
#include <inttypes.h>

#include "compiler/pass/passes.h"
#include "compiler/pass/query.h"

[[noreturn]] static void refuse(context *c, const stmt *loop, const access *a, const access *b,
                                const witness *w) {
    const char *index = loop->variable->name;
    const char *passes = say(c, "the passes %s = %" PRId64 " and %s = %" PRId64, index,
                             w->passes[0], index, w->passes[1]);
    const char *accesses_text =
        a == b ? say(c, "each does %s", say_access(c, a))
               : say(c, "one does %s, the other %s", say_access(c, a), say_access(c, b));
    const char *advice = a->writes && b->writes
                             ? "Give each pass its own element, use a fold or an atomic"
                             : "Write to another array, split the loop in two";
    text element = {.context = c};
    for (int axis = 0; axis < a->element->count; axis++)
        put(&element, "%s%" PRId64, axis ? ", " : "", w->at[axis]);
    const place at = (a->writes ? a : b)->element->place;
    if (!w->is_sure)
        fail_at(
            c, at,
            "race: %s may collide, for %s. Only sums of indexes with constant factors can be told "
            "apart. %s, or drop `across`",
            passes, accesses_text, advice);
    fail_at(c, at, "race: %s collide on %s[%s]%s%s: %s. %s, or drop `across`", passes,
            a->element->array->name, text_of(&element), *w->given ? " when " : "", w->given,
            accesses_text, advice);
}

/* The two have the same passes of the loops outside this one, whose own races are found in turn. */
static void check_loop(context *c, const path *loop, const access *a, const access *b) {
    variable *const *index = &loop->stmt->variable;
    const question q = {a, b, loop->depth - 1, .owner_count = 1, .owners = {index, index}};
    witness w;
    if (is_parallel(loop->stmt) && a->element->array->depth < loop->depth && may_meet(c, &q, &w))
        refuse(c, loop->stmt, a, b, &w);
}

void refuse_races(context *c, function *kernel, const pass_options *) {
    const accesses all = collect_all(c, kernel);
    EACH (a, all.items, all.count) {
        for (const access *b = a; b < all.items + all.count && a->path; b++) {
            spend(c, a->stmt->place, 5);
            if (!b->path || path_cut(a->path, 1)->stmt != path_cut(b->path, 1)->stmt)
                break;
            for (int depth = 1, common = conflict(a, b) ? common_depth(a->path, b->path) : 0;
                 depth <= common; depth++)
                check_loop(c, path_cut(a->path, depth), a, b);
        }
    }
}
