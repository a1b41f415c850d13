/* Joins parallel loops of one length, if no pass of the second needs another pass of the first. A
 * loop may move up to its partner, past statements that have nothing to do with it. */
#include "compiler/pass/passes.h"
#include "compiler/pass/query.h"

enum { REACH = 16 }; /* how many statements back a partner is looked for */

typedef struct fuser {
    context *context;
    function *kernel;
    const path *at;
} fuser;

static accesses accesses_of(const fuser *f, stmt *s) {
    accesses found = {};
    collect(f->context, s, f->at, &found);
    return found;
}

/* With `across`, only meetings of different passes count. */
static const char *find_meeting(const fuser *f, stmt *first, stmt *second, const accesses *later,
                                bool across) {
    const accesses earlier = accesses_of(f, first);
    spend(f->context, second->place, (long)earlier.count * later->count);
    EACH (a, earlier.items, earlier.count) {
        EACH (b, later->items, later->count) {
            const question q = {a, b, depth_of(f->at), .owner_count = across,
                                .owners = {&first->variable, &second->variable}};
            if (conflict(a, b) && may_meet(f->context, &q, nullptr))
                return say(f->context, "%s must follow %s%s", say_access(f->context, b),
                           say_access(f->context, a),
                           across ? " in another pass" : ", which stands between");
        }
    }
    return nullptr;
}

/* These two return nullptr if there is none. */
static const char *obstacle_to_joining(const fuser *f, stmt *first, stmt *second,
                                       const accesses *later) {
    if (first->spread != second->spread ||
        (first->lanes && second->lanes && first->lanes != second->lanes))
        return "they are spread differently";
    if (!are_same(first->variable->bound, second->variable->bound))
        return say(f->context, "their lengths are %s and %s",
                   say_expr(f->context, first->variable->bound),
                   say_expr(f->context, second->variable->bound));
    return find_meeting(f, first, second, later, true);
}

static const variable *feeds(const stmt *s, const stmt *loop, bool is_outermost) {
    variable *const *declared;
    const variable *found = s->kind == ASSIGN && uses(loop, s->variable) ? s->variable : nullptr;
    for (int i = is_outermost ? declared_by(s, &declared) - 1 : -1; i >= 0 && !found; i--)
        found = uses(loop, declared[i]) ? declared[i] : nullptr;
    for (int side = 0; side < 2; side++)
        for (const stmt *inner = side ? s->otherwise : s->body; inner && !found;
             inner = inner->next)
            found = feeds(inner, loop, false);
    return found;
}

static const char *obstacle_to_passing(const fuser *f, stmt *between, stmt *loop,
                                       const accesses *later) {
    const int line = position_of(f->context, between->place).line;
    if (between->kind == CHECK || between->kind == DECLARE || feeds(between, loop, true))
        return say(f->context, "the second needs what line %d gives", line);
    return find_meeting(f, between, loop, later, false);
}

static void join(context *c, stmt *first, stmt *second) {
    substitute_all(c, second->body, second->variable, first->variable->use);
    *end_of(&first->body) = second->body;
    first->lanes = first->lanes ? first->lanes : second->lanes;
    APPEND(c, first->fused, first->fused_count, second->place);
    for (int i = 0; i < second->fused_count; i++)
        APPEND(c, first->fused, first->fused_count, second->fused[i]);
}

/* If it fails, it says why for the nearest loop. */
static bool join_earlier(const fuser *f, stmt **earlier, int count, stmt *loop) {
    const accesses later = accesses_of(f, loop);
    remark declined = {.second = loop->place};
    const char *blocked = nullptr;
    for (int i = count - 1; i >= 0 && i >= count - REACH && !(blocked && declined.first); i--) {
        if (is_parallel(earlier[i])) {
            const char *reason =
                blocked ? blocked : obstacle_to_joining(f, earlier[i], loop, &later);
            if (!reason) {
                join(f->context, earlier[i], loop);
                return true;
            }
            declined = declined.first ? declined : (remark){earlier[i]->place, loop->place, reason};
        }
        blocked = blocked ? blocked : obstacle_to_passing(f, earlier[i], loop, &later);
    }
    if (declined.first)
        APPEND(f->context, f->kernel->remarks, f->kernel->remark_count, declined);
    return false;
}

/* No parallel loop gives it anything, so it need not stand between two. */
static bool floats(const stmt *s) {
    return s->kind == DECLARE || s->kind == CHECK ||
           (s->kind == LET && !(s->values[0]->reads & READS_MEMORY));
}

static void fuse_list(fuser f, stmt **list) {
    stmt **kept = nullptr;
    int count = 0;
    for (stmt *s = *list; s; s = s->next) {
        if (is_parallel(s) && join_earlier(&f, kept, count, s))
            continue;
        APPEND(f.context, kept, count, s);
        const bool rises = floats(s) && !(s->kind == CHECK && s->values[2]->reads & READS_MEMORY);
        for (int i = count - 1; rises && i > 0 && i > count - REACH && is_parallel(kept[i - 1]);
             i--) {
            kept[i] = kept[i - 1];
            kept[i - 1] = s;
        }
    }
    for (int i = 0; i < count; list = &kept[i++]->next) {
        *list = kept[i];
        if (kept[i]->kind == FOLD)
            continue;
        accesses_of(&f, kept[i]);
        fuse_list((fuser){f.context, f.kernel, path_into(f.context, f.at, kept[i], false)},
                  &kept[i]->body);
        fuse_list((fuser){f.context, f.kernel, path_into(f.context, f.at, kept[i], true)},
                  &kept[i]->otherwise);
    }
    *list = nullptr;
}

void fuse_loops(context *c, function *kernel, const pass_options *options) {
    collect_all(c, kernel);
    if (!options->never_fuses)
        fuse_list((fuser){c, kernel, nullptr}, &kernel->body);
}
