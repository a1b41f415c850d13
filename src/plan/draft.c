#include "plan/draft.h"

#include <string.h>

#include "base/sys.h"

/* The subtree over ranks [first, first + count), and where it lies. With a single giver, that
 * rank's input stands for the whole tree. */
typedef struct af_partial {
    int first, count;
    af_operand at;
} af_partial;

static void append(af_draft *d, af_list *list, const void *item, size_t bytes) {
    if (list->count == list->capacity && !d->failed) {
        const int capacity = 2 * list->capacity + 64;
        void *larger = AF_SYS_OR(nullptr, reallocarray(list->items, capacity, bytes));
        d->failed = !larger;
        if (larger)
            *list = (af_list){larger, list->count, capacity};
    }
    if (!d->failed)
        memcpy((char *)list->items + list->count++ * bytes, item, bytes);
}

static void add_operand(af_draft *d, af_operand operand) {
    append(d, &d->operands, &operand, sizeof operand);
}

/* Its operands are the last that were added. */
static void add_leg(af_draft *d, af_action action, af_span span, int peer, int operands,
                    int order) {
    const af_draft_leg leg = {{action, span.phase, span.due, peer, d->part, .parts = operands > 0,
                               d->operands.count - operands, operands},
                              order};
    append(d, &d->legs, &leg, sizeof leg);
}

static af_operand new_value(af_draft *d, af_store pool) {
    append(d, &d->values, &(int){-1}, sizeof(int));
    return (af_operand){pool, d->values.count - 1};
}

static bool is_taker(const af_draft *d) {
    return d->taker == AF_EVERYONE || d->taker == d->rank;
}

static af_operand place_for(af_draft *d, int leaves) {
    if (leaves == d->layout->size)
        return is_taker(d) ? (af_operand){.store = AF_OUT} : new_value(d, AF_DONE);
    return new_value(d, leaves == 1 && d->itinerary.widens ? AF_RAW : AF_WIDE);
}

allfold_status af_draft_open(af_draft *d, const af_layout *layout, int rank,
                             af_itinerary itinerary) {
    *d = (af_draft){layout, itinerary, rank, .held = af_allocate(layout->size, sizeof *d->held)};
    return d->held ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
}

af_route *af_draft_close(af_draft *d, int parts, int phases) {
    if (d->failed)
        af_set_message("cannot allocate a plan");
    af_route *route = d->failed ? nullptr : af_assemble(d, parts, phases);
    free(d->held);
    free(d->legs.items);
    free(d->operands.items);
    free(d->values.items);
    return route;
}

void af_draft_part(af_draft *d, int part, int giver, int taker) {
    const af_operand in = {.store = AF_IN};
    d->part = part;
    d->giver = giver;
    d->taker = taker;
    d->local_legs = 0;
    d->held_count = giver == AF_EVERYONE || giver == d->rank;
    d->held[0] =
        giver == AF_EVERYONE ? (af_partial){d->rank, 1, in} : (af_partial){0, d->layout->size, in};
    if (giver == d->rank && is_taker(d)) { /* in the second phase, when its sends are under way */
        add_operand(d, in);
        add_operand(d, (af_operand){.store = AF_OUT});
        add_leg(d, AF_COPY, (af_span){1, 1}, d->rank, 2, d->local_legs++);
    }
}

/* ---- The tree ------------------------------------------------------------------------------ */

static int by_first(const void *left, const void *right) {
    return ((const af_partial *)left)->first - ((const af_partial *)right)->first;
}

/* The leaves of the largest subtree that starts with the first of these sorted partial results and
 * that they cover. Sets how many of them that takes. */
static int largest_subtree(const af_partial *p, int count, int size, int *used) {
    int leaves = p[0].count;
    *used = 1;
    for (int i = 1, covered = leaves; i < count && p[i].first == p[0].first + covered; i++) {
        covered += p[i].count;
        const int width = 2 * af_tree_split(covered);
        if (p[0].first % width != 0)
            break;
        if (covered == width || p[0].first + covered == size) {
            leaves = covered;
            *used = i + 1;
        }
    }
    return leaves;
}

static bool is_narrow(const af_draft *d, af_operand operand) {
    return d->itinerary.widens && operand.store != AF_WIDE;
}

/* A partial result overwrites one of its sources if it can, which is still in cache. */
static af_operand add_join(af_draft *d, int phase, const af_partial *sources, int count,
                           int leaves) {
    int reused = leaves < d->layout->size ? 0 : count;
    while (reused < count && sources[reused].at.store != AF_WIDE)
        reused++;
    const af_operand result = reused < count ? sources[reused].at
                              : count == 1   ? new_value(d, AF_WIDE)
                                             : place_for(d, leaves);
    for (int i = 0; i < count; i++)
        add_operand(d, sources[i].at);
    add_operand(d, result);
    add_leg(d, AF_JOIN, (af_span){phase, phase}, d->rank, count + 1, d->local_legs++);
    return result;
}

/* The tree over subtrees of one size, of which the last may be cut short, is part of the contract's
 * tree, so one leg folds them all. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static af_partial fold_subtree(af_draft *d, int phase, af_partial *p, int count, int leaves) {
    if (count == 1)
        return p[0];
    bool even = p[count - 1].count <= p[0].count;
    for (int i = 1; i < count - 1; i++)
        even &= p[i].count == p[0].count;
    if (!even) {
        const int split = af_tree_split(leaves);
        int left = 1;
        while (p[left].first < p[0].first + split)
            left++;
        p[0] = fold_subtree(d, phase, p, left, split);
        p[1] = fold_subtree(d, phase, p + left, count - left, leaves - split);
        count = 2;
    }
    if (is_narrow(d, p[count - 1].at) && !is_narrow(d, p[0].at))
        p[count - 1].at = add_join(d, phase, &p[count - 1], 1, 1);
    return (af_partial){p[0].first, leaves, add_join(d, phase, p, count, leaves)};
}

void af_fold_held(af_draft *d, int phase) {
    int kept = 0;
    qsort(d->held, d->held_count, sizeof *d->held, by_first);
    for (int i = 0, used; i < d->held_count; i += used) {
        int leaves = largest_subtree(&d->held[i], d->held_count - i, d->layout->size, &used);
        d->held[kept++] = fold_subtree(d, phase, &d->held[i], used, leaves);
    }
    d->held_count = kept;
}

/* ---- Transfers ----------------------------------------------------------------------------- */

void af_give(af_draft *d, af_span span, int peer) {
    for (int i = 0; i < d->held_count; i++) {
        add_operand(d, d->held[i].at);
        add_leg(d, AF_SEND, span, peer, 1, i);
    }
}

static void receive(af_draft *d, af_span span, int peer, int first, int leaves, int order) {
    const af_operand at = place_for(d, leaves);
    d->held[d->held_count++] = (af_partial){first, leaves, at};
    add_operand(d, at);
    add_leg(d, AF_RECEIVE, span, peer, 1, order);
}

void af_take_result(af_draft *d, af_span span, int peer) {
    d->held_count = 0;
    receive(d, span, peer, 0, d->layout->size, 0);
}

void af_take_input(af_draft *d, af_span span, int peer) {
    if (d->giver == AF_EVERYONE)
        receive(d, span, peer, peer, 1, 0);
    else if (d->giver == peer)
        af_take_result(d, span, peer);
}

static int list_inputs(const af_layout *layout, int first, int count, af_partial *inputs) {
    const int begin = layout->starts[af_min(first, layout->hosts)];
    const int end = layout->starts[af_min(first + count, layout->hosts)];
    for (int i = begin; i < end; i++)
        inputs[i - begin] = (af_partial){layout->ranks[i], .count = 1};
    return end - begin;
}

void af_take_partials(af_draft *d, af_span span, int peer, af_hosts hosts) {
    if (d->giver != AF_EVERYONE) {
        if (af_is_among(d->layout, d->giver, hosts))
            af_take_result(d, span, peer);
        return;
    }
    af_partial *inputs = d->held + d->held_count; /* what is received lands behind the reading */
    int count = list_inputs(d->layout, hosts.first, hosts.count, inputs);
    if (hosts.twin)
        count += list_inputs(d->layout, hosts.first + hosts.twin, hosts.count, inputs + count);
    qsort(inputs, count, sizeof *inputs, by_first);
    for (int i = 0, order = 0, used; i < count; i += used) {
        const int leaves = largest_subtree(inputs + i, count - i, d->layout->size, &used);
        receive(d, span, peer, inputs[i].first, leaves, order++);
    }
}

void af_greet(af_draft *d, af_action action, int phase, int peer) {
    add_leg(d, action, (af_span){phase, phase + 1}, peer, 0, -1);
}

bool af_is_among(const af_layout *layout, int rank, af_hosts hosts) {
    const unsigned index = layout->host_of[rank] - hosts.first;
    return index < (unsigned)hosts.count || index - hosts.twin < (unsigned)hosts.count;
}
