/* Puts a barrier on the way of every dependence between threads, and no more than that takes.
 *
 * A barrier may stand in any gap of the lists that all threads follow. A dependence is an interval
 * of gaps in the list that holds both its ends, or in a loop an arc of the circle of gaps. Sorting
 * by end and cutting as late as possible is best for intervals, and for arcs once one cut is given
 * (Darte and Schreiber, 2005). Inner lists go first. Their barriers also serve outer dependences
 * that must pass them, but not those that could skip the whole loop or condition.
 *
 * On a GPU the threads are the lanes of a block, and each launch by blocks is done on its own. */
#include <string.h>

#include "compiler/pass/passes.h"
#include "compiler/pass/query.h"

typedef struct list {
    stmt **head;
    int first_gap, gaps;      /* one before each statement, and one at the end */
    const struct unit *owner; /* the structure that it is in */
} list;

/* A statement of a list that all threads follow. */
typedef struct unit {
    stmt *stmt;
    share share;
    const list *list;
    int gap; /* just before it */
    int depth;
    accesses accesses;
} unit;

typedef struct arc {
    dependence dependence;
    const unit *from, *to;
    const list *list;  /* whose gaps it has to be cut in, if no inner list's have cut it */
    int start, length; /* in that list, around the end if need be */
    bool is_latent;    /* fixed owners take the place of a barrier */
} arc;

typedef struct placer {
    context *context;
    list **lists; /* inner ones first */
    unit **units; /* in order, without the structures */
    arc *arcs;
    bool *cuts, *waits; /* by gap; the second: a copy must be over there */
    int depth;          /* of the outermost list */
    int list_count, unit_count, arc_count, gaps;
} placer;

/* ---- Lists and units ----------------------------------------------------------------------- */

/* A structure is no unit, so it must not read memory itself. */
static void name_conditions(context *c, stmt **link) {
    for (; *link; link = &(*link)->next) {
        stmt *s = *link;
        if (s->kind == IF && s->values[0]->reads & READS_MEMORY && share_of(s) == STRUCTURE) {
            *link = new_let(c, new_variable(c, "condition", ALLFOLD_BOOL, FIXED), s->values[0],
                            s->place);
            s->values[0] = (*link)->variable->use;
            (*link)->next = s;
        }
    }
}

static void survey(placer *p, stmt **head, const unit *owner, const path *at) {
    context *c = p->context;
    list *l = NEW(c, list);
    name_conditions(c, head);
    *l = (list){head, p->gaps, 1, owner};
    for (const stmt *s = *head; s; s = s->next)
        l->gaps++;
    p->gaps += l->gaps;
    int gap = l->first_gap;
    for (stmt *s = *head; s; s = s->next) {
        unit *u = NEW(c, unit);
        *u = (unit){s, share_of(s), l, gap++, .depth = depth_of(at)};
        if (u->share != STRUCTURE) {
            collect(c, s, at, &u->accesses);
            if (u->accesses.count || u->share == SUBTREES)
                APPEND(c, p->units, p->unit_count, u);
            continue;
        }
        if (s->kind == FOR)
            s->variable->depth = depth_of(at) + 1;
        survey(p, &s->body, u, path_into(c, at, s, false));
        if (s->otherwise)
            survey(p, &s->otherwise, u, path_into(c, at, s, true));
    }
    APPEND(c, p->lists, p->list_count, l);
}

/* The unit, or the structure around it, that stands at this depth. */
static const unit *lift(const unit *u, int depth) {
    while (u->depth > depth && u->list->owner)
        u = u->list->owner;
    return u;
}

/* ---- Dependences --------------------------------------------------------------------------- */

static bool find_meeting(placer *p, arc *a, question q) {
    EACH (first, a->from->accesses.items, a->from->accesses.count) {
        spend(p->context, a->to->stmt->place, a->to->accesses.count);
        EACH (second, a->to->accesses.items, a->to->accesses.count) {
            q.a = first, q.b = second;
            if (conflict(first, second) && first->element->array->depth <= a->from->depth &&
                may_meet(p->context, &q, nullptr)) {
                a->dependence = (dependence){first, second, q.carrier};
                return true;
            }
        }
    }
    return false;
}

/* Nests of one shape give a pass to the same thread, unless one is a copy. */
static int count_fixed_owners(const arc *a, int shared, variable *indexes[2][MOST_AXES]) {
    int counts[2];
    if (a->from->share != NEST || a->to->share != NEST || a->from->stmt->is_copy ||
        a->to->stmt->is_copy)
        return 0;
    dealt_loops(a->from->stmt, indexes[0], &counts[0]);
    dealt_loops(a->to->stmt, indexes[1], &counts[1]);
    bool alike = counts[0] == counts[1];
    for (int i = 0; alike && i < counts[0]; i++)
        alike = are_same(indexes[0][i]->bound, indexes[1][i]->bound) &&
                is_settled_within(indexes[0][i]->bound, shared);
    return alike ? counts[0] : 0;
}

/* Returns whether it needs a barrier. */
static bool add_arc(placer *p, arc a, question q) {
    variable *indexes[2][MOST_AXES];
    if (!find_meeting(p, &a, q))
        return false;
    q.owner_count = count_fixed_owners(&a, q.shared, indexes);
    q.owners[0] = indexes[0], q.owners[1] = indexes[1];
    a.is_latent = q.owner_count && !find_meeting(p, &a, q);
    APPEND(p->context, p->arcs, p->arc_count, a);
    return !a.is_latent;
}

static void add_arcs(placer *p, const unit *from, const unit *to, bool is_forward) {
    if (from->share == FIRST && to->share == FIRST)
        return;
    for (int depth = (int)af_min(from->depth, to->depth); depth >= p->depth; depth--) {
        const unit *a = lift(from, depth), *b = lift(to, depth);
        const list *l = a->list;
        if (l != b->list)
            continue;
        const int start = a->gap + 1 - l->first_gap, span = b->gap - a->gap;
        if (is_forward && span > 0)
            add_arc(p, (arc){{}, from, to, l, start, .length = span}, (question){.shared = depth});
        const stmt *loop = l->owner && l->owner->stmt->kind == FOR ? l->owner->stmt : nullptr;
        const arc around = {{}, from, to, l, start, .length = (int)af_min(span + l->gaps, l->gaps)};
        if (loop && !add_arc(p, around, (question){.shared = depth - 1, .carrier = loop}))
            add_arc(p, (arc){{}, from, to, l, start, .length = l->gaps},
                    (question){.shared = depth - 1, .carrier = loop, .is_far = true});
    }
}

/* ---- Cutting ------------------------------------------------------------------------------- */

static bool holds(const arc *a, int spot) {
    return (spot - a->start + a->list->gaps) % a->list->gaps < a->length;
}

typedef bool gaps_visitor(const placer *p, int from, int end);

static bool any_cut(const placer *p, int from, int end) {
    return end > from && memchr(p->cuts + from, true, end - from);
}

static bool mark_waits(const placer *p, int from, int end) {
    for (int gap = from; gap < end; gap++)
        p->waits[gap] = true;
    return false;
}

/* Shows `visit` the gaps that the dependence must pass, and tells whether it said yes to any. */
AF_INLINE bool follow(const placer *p, const arc *a, gaps_visitor *visit) {
    const list *l = a->list;
    const int end = l->first_gap + l->gaps, start = l->first_gap + a->start;
    bool any = visit(p, start, (int)af_min(start + a->length, end)) ||
               visit(p, l->first_gap, start + a->length - l->gaps);
    spend(p->context, a->to->stmt->place, 10);
    for (const unit *u = a->from; u->list != l; u = u->list->owner)
        any |= visit(p, u->gap + 1, u->list->first_gap + u->list->gaps);
    for (const unit *u = a->to; u->list != l; u = u->list->owner)
        any |= visit(p, u->list->first_gap, u->gap + 1);
    return any;
}

static bool is_cut(const placer *p, const arc *a) {
    return follow(p, a, any_cut);
}

static int count_open(const placer *p, const arc **example) {
    int open = 0;
    EACH (a, p->arcs, p->arc_count)
        if (!a->is_latent && !is_cut(p, a) && open++ == 0)
            *example = a;
    return open;
}

/* Cuts at `first`, and then wherever an arc ends that is still whole. Returns how many it made. */
static int sweep(placer *p, const list *l, const arc **open, int count, int first) {
    int made = 0;
    spend(p->context, open[0]->to->stmt->place, (long)l->gaps * count);
    for (int step = 0, last = first; step < l->gaps; step++) {
        const int spot = (first + step) % l->gaps;
        bool cuts = step == 0;
        for (int i = 0; i < count && !cuts; i++)
            cuts = (open[i]->start + open[i]->length - 1) % l->gaps == spot &&
                   !holds(open[i], first) && !holds(open[i], last);
        made += cuts;
        p->cuts[l->first_gap + spot] |= cuts;
        last = cuts ? spot : last;
    }
    return made;
}

/* Of the best ways, it takes the one that leaves least to the outer lists. Some cut lies in the
 * shortest arc, so only its gaps are tried as the first. */
static void cut_list(placer *p, const list *l) {
    const arc **open = nullptr, *shortest = nullptr, *unused;
    int count = 0, best = 0;
    EACH (a, p->arcs, p->arc_count) {
        if (a->list == l && !a->is_latent && !is_cut(p, a)) {
            APPEND(p->context, open, count, a);
            shortest = shortest && shortest->length <= a->length ? shortest : a;
        }
    }
    if (!shortest)
        return;
    bool *before = memcpy(reserve(p->context, l->gaps, 1), p->cuts + l->first_gap, l->gaps);
    long least = -1;
    for (int step = 0; step < shortest->length; step++) {
        const int first = (shortest->start + step) % l->gaps;
        const long made = sweep(p, l, open, count, first),
                   cost = (made << 32) + count_open(p, &unused);
        if (least < 0 || cost <= least)
            least = cost, best = first;
        memcpy(p->cuts + l->first_gap, before, l->gaps);
    }
    sweep(p, l, open, count, best);
}

/* A barrier is kept only for a dependence that nothing else cuts. */
static void insert_barriers(placer *p, const list *l, const bool *given) {
    stmt **link = l->head;
    for (int gap = l->first_gap; gap < l->first_gap + l->gaps;
         gap++, link = *link ? &(*link)->next : link) {
        const arc *reason = nullptr;
        if (!p->cuts[gap] || given[gap])
            continue;
        p->cuts[gap] = false;
        if (!(p->cuts[gap] = count_open(p, &reason)))
            continue;
        stmt *barrier =
            new_stmt(p->context, BARRIER, (*link ? *link : reason->from->stmt)->place, 0, nullptr);
        barrier->reason = &reason->dependence;
        barrier->awaits_copies = p->waits[gap];
        barrier->next = *link;
        *link = barrier;
        link = &barrier->next;
    }
}

/* ---- Uneven nests -------------------------------------------------------------------------- */

static bool is_uneven(const stmt *body, int depth) {
    for (const stmt *s = body; s; s = s->next) {
        variable *const *indexes;
        for (int i = indexes_of(s, &indexes) - 1; i >= 0; i--)
            if (!is_settled_within(indexes[i]->bound, depth))
                return true;
        if ((s->kind == IF && has(s, is_loop) && !is_settled_within(s->values[0], depth)) ||
            is_uneven(s->body, depth) || is_uneven(s->otherwise, depth))
            return true;
    }
    return false;
}

static bool relies_on_owners(const placer *p, const unit *u) {
    EACH (a, p->arcs, p->arc_count)
        if ((a->from == u || a->to == u) && !is_cut(p, a))
            return true;
    return false;
}

/* ---- Whole lists --------------------------------------------------------------------------- */

static void place_in(context *c, stmt **head, const path *at, bool is_static) {
    placer p = {.context = c, .depth = depth_of(at)};
    survey(&p, head, nullptr, at);
    p.cuts = reserve(c, p.gaps, 1), p.waits = reserve(c, p.gaps, 1);
    for (int i = 0; i < p.unit_count; i++) {
        p.cuts[p.units[i]->gap + 1] = p.units[i]->share == SUBTREES;
        spend(c, p.units[i]->stmt->place, 5L * p.unit_count);
        for (int k = 0; k < p.unit_count; k++)
            add_arcs(&p, p.units[i], p.units[k], i < k);
    }
    const bool *given = memcpy(reserve(c, p.gaps, 1), p.cuts, p.gaps);
    EACH (a, p.arcs, p.arc_count)
        if (a->from->stmt->is_copy)
            follow(&p, a, mark_waits);
    for (int i = 0; i < p.list_count; i++)
        cut_list(&p, p.lists[i]);
    for (int i = 0; i < p.list_count; i++)
        insert_barriers(&p, p.lists[i], given);
    for (int i = 0; i < p.unit_count; i++) {
        const unit *u = p.units[i];
        u->stmt->awaits_copies = u->share == SUBTREES && p.waits[u->gap + 1];
        u->stmt->is_dynamic = !is_static && u->share == NEST &&
                              is_uneven(u->stmt->body, u->depth) && !relies_on_owners(&p, u);
    }
}

static void place_in_launches(context *c, stmt *statements, const path *at) {
    for (stmt *s = statements; s; s = s->next) {
        const path *inside = s->body ? path_into(c, at, s, false) : nullptr;
        if (s->kind != LAUNCH) {
            place_in_launches(c, s->body, inside);
            place_in_launches(c, s->otherwise, s->otherwise ? path_into(c, at, s, true) : nullptr);
        } else if (s->launch->by_blocks) {
            stmt *loop = s->body;
            for (int i = 0; i < s->launch->index_count && loop; i++, loop = loop->body)
                inside = path_into(c, inside, loop, false);
            place_in(c, s->launch->pass, inside, true);
        }
    }
}

void place_barriers(context *c, function *kernel, const pass_options *options) {
    if (options->is_for_gpu) {
        collect_all(c, kernel);
        place_in_launches(c, kernel->body, nullptr);
    } else {
        place_in(c, &kernel->body, nullptr, options->is_static);
    }
}
