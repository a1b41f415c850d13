/* The algorithms between hosts. Each follows one part from its givers to its takers, so the same
 * lines serve every collective: in an all-reduce all ranks give and take each part, in a broadcast
 * only the root gives, and in a reduce-scatter only rank p takes part p.
 *
 * All have two levels. A part belongs to a rail, and on each host the rank in that seat is its
 * agent: it folds the host's inputs as far as the tree allows, runs the algorithm with the other
 * hosts' agents, and hands the result out. With one rank on each host, only the middle is left.
 */
#include "plan/route.h"

#include "plan/draft.h"

/* The first phases are the same in every route. */
typedef struct timetable {
    int base;  /* the hosts of the largest block; those beyond it are the extras */
    int first; /* when agents hold their hosts' inputs */
    int cube;  /* the first of the exchanges within the base */
    int met;   /* when those are over */
    int end;   /* when the algorithm between hosts is over */
} timetable;

typedef struct agent {
    af_draft *draft;
    timetable time;
    int host, rail;
} agent;

static af_span in_phase(int phase) {
    return (af_span){phase, phase + 1};
}

static int agent_on(const agent *a, int host) {
    return af_rank_at(a->draft->layout, host, a->rail);
}

static void give(const agent *a, af_span span, int host) {
    af_give(a->draft, span, agent_on(a, host));
}

static void take(const agent *a, af_span span, int host, af_hosts hosts) {
    af_take_partials(a->draft, span, agent_on(a, host), hosts);
}

/* Whether the result must be sent to these hosts: one wants it, and it did not come from them. */
static bool lack_result(const agent *a, af_hosts hosts) {
    const af_draft *d = a->draft;
    return (d->taker == AF_EVERYONE || af_is_among(d->layout, d->taker, hosts)) &&
           (d->giver == AF_EVERYONE || !af_is_among(d->layout, d->giver, hosts));
}

/* The way back along an edge that brought what `hosts` had. */
static void give_result(const agent *a, int phase, int host, af_hosts hosts) {
    if (lack_result(a, hosts))
        give(a, in_phase(phase), host);
}

static void take_result(const agent *a, int phase, int host, af_hosts hosts) {
    if (lack_result(a, hosts))
        af_take_result(a->draft, in_phase(phase), agent_on(a, host));
}

static af_hosts only(int host) {
    return (af_hosts){host, 1, 0};
}

/* The aligned block of 2^level hosts that has `host`. */
static af_hosts block_of(int host, int level) {
    return (af_hosts){host >> level << level, 1 << level, 0};
}

/* ---- Recursive doubling -------------------------------------------------------------------- */

/* Whether what `host` holds after an exchange is on the way to a taker. */
static bool leads_to_taker(const agent *a, int host, int level) {
    const af_draft *d = a->draft;
    return d->taker == AF_EVERYONE || (d->layout->host_of[d->taker] ^ host) % (2 << level) == 0;
}

/* An extra host leaves its partial results with a host of the base. They travel beside that host's
 * own, and fold with those of the other extras on the way. */
static void doubling(const agent *a) {
    const timetable t = a->time;
    const int host = a->host, extra = host + t.base;
    const bool has_extra = extra < a->draft->layout->hosts;
    if (host >= t.base) {
        give(a, in_phase(t.first), host - t.base);
        take_result(a, t.met, host - t.base, only(host));
        return;
    }
    if (has_extra) {
        take(a, in_phase(t.first), extra, only(extra));
        af_fold_held(a->draft, t.cube);
    }
    for (int level = 0; 1 << level < t.base; level++) {
        const int partner = host ^ 1 << level, phase = t.cube + level;
        af_hosts theirs = block_of(partner, level);
        theirs.twin = t.base;
        if (leads_to_taker(a, partner, level))
            give(a, in_phase(phase), partner);
        if (!leads_to_taker(a, host, level))
            return;
        take(a, in_phase(phase), partner, theirs);
        af_fold_held(a->draft, phase + 1);
    }
    if (has_extra)
        give_result(a, t.met, extra, only(extra));
}

/* ---- Halving-doubling over binary blocks --------------------------------------------------- */

/* In the block that starts at `start`, the host that is left with the part. */
static int keeper(int start, int levels, int home) {
    return start + home % (1 << levels);
}

/* The blocks are the set bits of the number of hosts, largest first. In each, hosts drop out of the
 * halving at the first bit in which they differ from `home`. The keepers then form a chain, from
 * the smallest block to the largest, and the result comes back the same way. */
static void halving_doubling(const agent *a, int home) {
    const timetable t = a->time;
    const int hosts = a->draft->layout->hosts, host = a->host;
    const int levels = af_log2(hosts ^ host), start = block_of(host, levels).first;
    const int turn = t.met + __builtin_popcount(start); /* when the result reaches the block */

    int level = 0;
    for (; level < levels && !((host ^ home) >> level & 1); level++) {
        const int partner = host ^ 1 << level;
        take(a, in_phase(t.cube + level), partner, block_of(partner, level));
        af_fold_held(a->draft, t.cube + level + 1);
    }
    if (level < levels) {
        const int partner = host ^ 1 << level;
        give(a, in_phase(t.cube + level), partner);
        take_result(a, turn + levels - 1 - level, partner, block_of(host, level));
    } else {
        const af_hosts rest = {start + (1 << levels), hosts - start - (1 << levels), 0};
        const int next = rest.count ? keeper(rest.first, af_log2(rest.count), home) : -1;
        if (rest.count) {
            take(a, (af_span){t.cube + af_log2(rest.count), t.cube + levels}, next, rest);
            af_fold_held(a->draft, t.cube + levels);
        }
        if (start) {
            const int larger = __builtin_ctz(start);
            const int previous = keeper(start - (1 << larger), larger, home);
            give(a, (af_span){t.cube + levels, turn - 1}, previous);
            take_result(a, turn - 1, previous, (af_hosts){start, hosts - start, 0});
        }
        if (rest.count)
            give_result(a, turn, next, rest);
    }
    while (level--) {
        const int partner = host ^ 1 << level;
        give_result(a, turn + levels - 1 - level, partner, block_of(partner, level));
    }
}

/* With the bits reversed, each halving splits a stretch of memory in two. */
static int home_of_shard(int shard, int levels) {
    int home = 0;
    for (int level = 0; level < levels; level++)
        home = home << 1 | (shard >> level & 1);
    return home;
}

/* ---- Direct exchange ----------------------------------------------------------------------- */

/* Nothing is due before the signatures have met: a peer that made another call may send nothing. */
static void direct(const agent *a, int home) {
    const int hosts = a->draft->layout->hosts;
    const af_span inward = {a->time.first, a->time.met};
    if (a->host != home) {
        give(a, inward, home);
        take_result(a, a->time.met, home, only(a->host));
        return;
    }
    for (int i = 1; i < hosts; i++)
        take(a, inward, (home + i) % hosts, only((home + i) % hosts));
    af_fold_held(a->draft, a->time.met);
    for (int i = 1; i < hosts; i++)
        give_result(a, a->time.met, (home + i) % hosts, only((home + i) % hosts));
}

static void pair_up(af_draft *d, int last_phase) {
    const af_shape shape = af_shape_of(d->itinerary.kind);
    const af_span whole_call = {0, last_phase};
    const int rank = d->rank, root = d->itinerary.root;
    for (int peer = 0; peer < d->layout->size; peer++) {
        if ((!shape.root_in || rank == root) && (!shape.root_out || peer == root)) {
            af_draft_part(d, shape.parted_in ? peer : rank, rank, peer);
            if (peer != rank)
                af_give(d, whole_call, peer);
        }
        if ((!shape.root_in || peer == root) && (!shape.root_out || rank == root) && peer != rank) {
            af_draft_part(d, shape.parted_out ? peer : rank, peer, rank);
            af_take_result(d, whole_call, peer);
        }
    }
}

/* ---- The two levels ------------------------------------------------------------------------ */

static bool is_owed_result(const af_draft *d, int rank) {
    return (d->taker == AF_EVERYONE || d->taker == rank) && d->giver != rank;
}

static void follow_part(const agent *a, int shard) {
    af_draft *d = a->draft;
    const af_layout *layout = d->layout;
    const int own_agent = agent_on(a, a->host), seats = af_ranks_on(layout, a->host);
    if (own_agent != d->rank) {
        af_give(d, in_phase(0), own_agent);
        if (is_owed_result(d, d->rank))
            af_take_result(d, in_phase(a->time.end), own_agent);
        return;
    }
    for (int i = 1; i < seats; i++)
        af_take_input(d, in_phase(0), af_rank_at(layout, a->host, a->rail + i));
    af_fold_held(d, a->time.first);

    if (d->itinerary.algorithm == AF_DOUBLING)
        doubling(a);
    else if (d->itinerary.algorithm == AF_HALVING)
        halving_doubling(a, home_of_shard(shard, layout->levels));
    else
        direct(a, shard);

    for (int i = 1; i < seats; i++)
        if (is_owed_result(d, af_rank_at(layout, a->host, a->rail + i)))
            af_give(d, in_phase(a->time.end), af_rank_at(layout, a->host, a->rail + i));
}

/* Returns the number of parts. */
static int follow_parts(af_draft *d, timetable time) {
    const af_layout *layout = d->layout;
    const af_itinerary plan = d->itinerary;
    const af_shape shape = af_shape_of(plan.kind);
    const bool parted = af_is_parted(plan.kind);
    const int shards = af_shards_of(layout, plan.algorithm);
    const int parts = parted ? layout->size : plan.rails * shards;
    for (int part = 0; part < parts; part++) {
        af_draft_part(d, part,
                      shape.root_in      ? plan.root
                      : shape.parted_out ? part
                                         : AF_EVERYONE,
                      shape.root_out    ? plan.root
                      : shape.parted_in ? part
                                        : AF_EVERYONE);
        const int rail = parted ? layout->seat_of[part] % plan.rails : part / shards;
        follow_part(&(agent){d, time, layout->host_of[d->rank], rail},
                    parted ? layout->host_of[part] : part % shards);
    }
    return parts;
}

/* ---- The signatures ------------------------------------------------------------------------ */

static void greet_edge(af_draft *d, int phase, int from, int to) {
    if (d->rank == from || d->rank == to)
        af_greet(d, d->rank == from ? AF_SEND : AF_RECEIVE, phase, d->rank == from ? to : from);
}

/* The edges of recursive doubling on one rail, in every call. Until `met`, no route makes a rank on
 * them wait for another edge, so two ranks that differ find each other whatever they run. */
static void meet(af_draft *d, timetable t) {
    const af_layout *layout = d->layout;
    const int host = layout->host_of[d->rank], leader = af_rank_at(layout, host, 0);
    for (int seat = 1; seat < af_ranks_on(layout, host); seat++) {
        greet_edge(d, 0, af_rank_at(layout, host, seat), leader);
        greet_edge(d, t.end, leader, af_rank_at(layout, host, seat));
    }
    const int low = host % t.base, extra = low + t.base;
    if (extra < layout->hosts) {
        greet_edge(d, t.first, af_rank_at(layout, extra, 0), af_rank_at(layout, low, 0));
        greet_edge(d, t.end - 1, af_rank_at(layout, low, 0), af_rank_at(layout, extra, 0));
    }
    for (int level = 0; host < t.base && level < layout->levels; level++) {
        greet_edge(d, t.cube + level, leader, af_rank_at(layout, host ^ 1 << level, 0));
        greet_edge(d, t.cube + level, af_rank_at(layout, host ^ 1 << level, 0), leader);
    }
}

/* ---- Routes -------------------------------------------------------------------------------- */

static timetable timetable_for(const af_layout *layout, af_itinerary plan) {
    timetable t = {.base = 1 << layout->levels, .first = layout->widest > 1};
    const bool has_extras = layout->hosts > t.base;
    t.cube = t.first + has_extras;
    t.met = t.cube + layout->levels;
    if (plan.algorithm == AF_HALVING)
        t.end = t.met + layout->levels;
    else
        t.end = t.met + (has_extras ||
                         (plan.algorithm == AF_DIRECT && !af_goes_in_pairs(plan.kind, AF_DIRECT)));
    return t;
}

bool af_route_exists(allfold_kind kind, af_algorithm algorithm, bool uneven) {
    if (algorithm == AF_HALVING)
        return !af_is_parted(kind) && kind != ALLFOLD_BARRIER;
    if (algorithm == AF_DOUBLING) /* an agent must know the lengths of the parts that it relays */
        return kind != ALLFOLD_ALLTOALL &&
               !(uneven && (kind == ALLFOLD_GATHER || kind == ALLFOLD_SCATTER));
    return algorithm == AF_DIRECT;
}

af_route *af_route_build(const af_layout *layout, int rank, af_itinerary itinerary) {
    af_draft draft;
    if (af_draft_open(&draft, layout, rank, itinerary) != ALLFOLD_OK)
        return nullptr;
    const timetable time = timetable_for(layout, itinerary);
    const int last_phase = time.end + time.first;
    int parts = layout->size;
    meet(&draft, time);
    if (itinerary.kind == ALLFOLD_BARRIER)
        parts = 1;
    else if (af_goes_in_pairs(itinerary.kind, itinerary.algorithm))
        pair_up(&draft, last_phase);
    else
        parts = follow_parts(&draft, time);
    return af_draft_close(&draft, parts, last_phase + 1);
}
