#include "link/succession.h"

#include "base/hash.h"

uint64_t af_heir_id(uint64_t id) {
    return af_scramble(~id) | 1;
}

static bool has_passed(int64_t began, int64_t timeout) {
    return af_now() - began >= timeout;
}

/* ---- One host ------------------------------------------------------------------------------ */

static allfold_status propose_in_memory(af_roster *roster, int64_t timeout, af_rank_set *heirs) {
    af_roster_memory *shared = roster->shared;
    af_waiter waiter = af_waiter_make(true);
    const int64_t began = af_now();
    af_publish(&roster->self->wish, AF_SHRINKS);
    af_bell_ring(&shared->succession);
    for (int rank = 0; rank < roster->size && !af_observe(&shared->testator);) {
        const af_entry *entry = af_roster_entry(roster, rank);
        const bool gone = af_arena_gone(roster->arena, roster->members[rank]);
        const af_wish wish = af_observe(&entry->wish);
        if (wish == AF_SHRINKS && !gone)
            af_rank_set_add(heirs, rank);
        if (wish != AF_UNDECIDED || gone || has_passed(began, timeout)) {
            rank++;
        } else if (af_doze(&waiter, &shared->succession)) {
            AF_TRY(af_check_interrupt(af_get_own_global_rank(roster)));
            AF_TRY(af_arena_patrol(roster->arena));
        }
    }
    return ALLFOLD_OK;
}

/* ---- Between hosts: answering -------------------------------------------------------------- */

/* The porter keeps it, since the line may be closed as soon as its rank knows. */
static const af_will *will_of(const af_porter *p, uint64_t line) {
    for (const af_will *will = p->wills; will < p->wills + AF_LENGTH(p->wills); will++)
        if (will->line == line)
            return will;
    return nullptr;
}

void af_succession_answer(af_porter *p, const af_petition *petition, af_answer *answer) {
    af_line *l = af_line_find(p, petition->line);
    if (l && !will_of(p, l->id) && petition->ballot >= l->promised) {
        l->promised = petition->ballot;
        if (petition->purpose == AF_FOR_HEIRS) {
            p->wills[p->will_count++ % AF_LENGTH(p->wills)] = (af_will){l->id, petition->heirs};
            af_line_ring(l);
        }
    }
    const af_will *will = will_of(p, petition->line);
    answer->report = (af_report){l ? l->promised : 0, .granted = l || will,
                                 .shrinks = l && l->shrinks, .decided = will != nullptr};
    if (will)
        answer->heirs = will->heirs;
}

/* ---- Between hosts: asking ----------------------------------------------------------------- */

enum { ASKED_AT_ONCE = 128 };
constexpr int64_t asking_interval = 20 * AF_MILLISECOND;

typedef struct campaign {
    af_line *line;
    int64_t timeout;
    af_petition petition; /* its ballot is a multiple of AF_MOST_RANKS, plus the rank */
    uint64_t outbid_by;
} campaign;

static af_answer ask_self(campaign *c) {
    af_answer answer = {};
    pthread_mutex_lock(&c->line->porter->lock);
    c->line->shrinks = true;
    af_succession_answer(c->line->porter, &c->petition, &answer);
    pthread_mutex_unlock(&c->line->porter->lock);
    return answer;
}

static bool has_departed(const af_line *l, int rank) {
    return af_line_departure(l, rank) != AF_STAYS;
}

/* Returns whether the rank's answer, or its silence, is still awaited. */
static bool weigh(campaign *c, int rank, af_report report, af_rank_set *willing) {
    const bool naming = c->petition.purpose == AF_FOR_HEIRS;
    if (has_departed(c->line, rank) || (report.heard && !report.granted))
        return false;
    if (!report.heard)
        return !naming || af_rank_set_has(&c->petition.heirs, rank);
    if (report.started > c->petition.ballot && !report.decided)
        c->outbid_by = af_max(c->outbid_by, report.started);
    if (report.shrinks)
        af_rank_set_add(willing, rank);
    return !naming && !report.shrinks && !report.decided;
}

/* Puts the petition to all ranks, and again to those that have not come to shrink yet. */
static allfold_status canvass(campaign *c, af_rank_set *willing) {
    af_line *l = c->line;
    af_rank_set asked = {};
    af_waiter waiter = af_waiter_make(true);
    const int64_t began = af_now();
    for (int64_t last_asked = began;;) {
        const bool again = has_passed(last_asked, asking_interval + (af_now() - began) / 8);
        int awaited = 0, in_flight = 0;
        last_asked = again ? af_now() : last_asked;
        *willing = (af_rank_set){};
        for (int rank = 0; rank < l->layout->size; rank++) {
            const bool is_new = !af_rank_set_has(&asked, rank);
            const af_report report = is_new ? (af_report){} : af_line_report(l, rank);
            if (rank == l->rank || (!weigh(c, rank, report, willing) && !is_new) ||
                has_departed(l, rank))
                continue;
            awaited++;
            if ((is_new || (report.heard && again)) && in_flight < ASKED_AT_ONCE) {
                AF_TRY(af_line_ask(l, c->petition, rank));
                af_rank_set_add(&asked, rank);
            }
            in_flight += !report.heard;
        }
        if (!awaited || c->outbid_by || has_passed(began, c->timeout))
            return ALLFOLD_OK;
        if (af_doze(&waiter, l->bells[0]))
            AF_TRY(af_check_interrupt(af_get_own_global_rank(l->roster)));
    }
}

static void adopt_any_heirs(campaign *c) {
    pthread_mutex_lock(&c->line->porter->lock);
    if (c->line->has_heard_of_heirs)
        c->petition.heirs = c->line->heirs;
    pthread_mutex_unlock(&c->line->porter->lock);
}

static allfold_status coordinate(campaign *c, uint64_t promised) {
    af_line *l = c->line;
    af_rank_set willing;
    c->petition.ballot =
        (af_max(promised, c->outbid_by) / AF_MOST_RANKS + 1) * AF_MOST_RANKS + l->rank;
    c->petition.purpose = AF_FOR_PROMISE;
    c->outbid_by = 0;
    ask_self(c);
    AF_TRY(canvass(c, &willing));
    if (c->outbid_by)
        return ALLFOLD_OK;
    af_rank_set_add(&willing, l->rank);
    c->petition.heirs = willing;
    adopt_any_heirs(c);
    c->petition.purpose = AF_FOR_HEIRS;
    AF_TRY(canvass(c, &willing));
    adopt_any_heirs(c);
    if (!c->outbid_by) /* last, since with this the rank goes on */
        ask_self(c);
    return ALLFOLD_OK;
}

/* The last coordinator that is known, or else the lowest rank, if it is still there. */
static allfold_status find_coordinator(af_line *l, uint64_t ballot, int *coordinator) {
    for (int rank = ballot ? -1 : 0;; rank++) {
        *coordinator = rank < 0 ? (int)(ballot % AF_MOST_RANKS % l->layout->size) : rank;
        if (*coordinator == l->rank)
            return ALLFOLD_OK;
        const allfold_status status = af_line_check_peer(l, *coordinator, "shrink");
        if (status != ALLFOLD_ERROR_PEER)
            return status;
    }
}

static allfold_status name_between_hosts(af_line *l, int64_t timeout, af_rank_set *heirs) {
    campaign c = {l, timeout, .petition.line = l->id};
    af_waiter waiter = af_waiter_make(true);
    for (int64_t began = af_now();;) {
        c.petition.purpose = AF_FOR_PROMISE;
        c.petition.ballot = 0; /* which promises nothing */
        const af_answer own = ask_self(&c);
        if (own.report.decided) {
            *heirs = own.heirs;
            return ALLFOLD_OK;
        }
        int coordinator;
        AF_TRY(find_coordinator(l, af_max(own.report.started, c.outbid_by), &coordinator));
        /* A coordinator may itself wait for the timeout. Others then take over in turn. */
        const int64_t waited = af_now() - began - l->rank * asking_interval;
        if (coordinator == l->rank || waited / 2 >= timeout) {
            AF_TRY(coordinate(&c, own.report.started));
            began = af_now();
        } else if (af_doze(&waiter, l->bells[0])) {
            AF_TRY(af_check_interrupt(af_get_own_global_rank(l->roster)));
        }
    }
}

/* A proposal is complete before it can win, so a death at any point holds up nobody. Between hosts
 * this matters only to a rank that was left out, and came when the others were gone. */
allfold_status af_name_heirs(af_roster *roster, int64_t timeout, af_rank_set *heirs) {
    af_roster_memory *shared = roster->shared;
    if (roster->line)
        AF_TRY(name_between_hosts(roster->line, timeout, &roster->self->proposal));
    else
        AF_TRY(propose_in_memory(roster, timeout, &roster->self->proposal));
    atomic_compare_exchange_strong(&shared->testator, &(int){}, roster->rank + 1);
    af_bell_ring(&shared->succession);
    *heirs = af_roster_entry(roster, af_observe(&shared->testator) - 1)->proposal;
    return ALLFOLD_OK;
}
