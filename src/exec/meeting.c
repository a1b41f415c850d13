#include "exec/meeting.h"

#include "exec/flows.h"

allfold_status af_notice_mismatch(const af_channel *channel, const af_signature *signature,
                                  int peer) {
    const af_notice *notice = af_notice_of(channel, peer);
    af_signature theirs = {.headline = notice->headline};
    if (af_is_detailed(&theirs))
        theirs.detail = notice->detail;
    return af_calls_differ(
        af_get_call_number(channel->roster, signature->headline.kind),
        (af_party){af_get_own_global_rank(channel->roster), signature,
                   af_notice_of(channel, channel->rank)->payload},
        (af_party){af_get_global_rank(channel->roster, peer), &theirs, notice->payload});
}

/* ---- Uneven calls -------------------------------------------------------------------------- */

void af_declare_flows(af_notice *notice, const af_work *work) {
    af_flow *table = af_flows(work->channel, work->plan->rank);
    for (int peer = 0; peer < work->plan->size; peer++)
        table[peer] = af_flow_with(work, peer);
    const af_balance balance = af_balance_of(work);
    notice->longest = balance.longest;
    notice->balance = balance.sum;
}

static const af_flow *flow_of(const af_channel *channel, int rank, int peer) {
    return af_flows(channel, rank) + peer;
}

allfold_status af_check_flows(const af_channel *channel, const af_signature *signature,
                              size_t *longest) {
    uint64_t balance = 0;
    *longest = 0;
    for (int rank = 0; rank < channel->size; rank++) {
        balance += af_notice_of(channel, rank)->balance;
        *longest = af_max(*longest, af_notice_of(channel, rank)->longest);
    }
    if (balance == 0)
        return ALLFOLD_OK;
    const af_call_name name = af_channel_call_name(channel, signature);
    for (int from = 0; from < channel->size; from++)
        for (int to = 0; to < channel->size; to++)
            AF_TRY(af_compare_flow(name.text, af_get_global_rank(channel->roster, from),
                                   flow_of(channel, from, to)->sends,
                                   af_get_global_rank(channel->roster, to),
                                   flow_of(channel, to, from)->expects));
    return ALLFOLD_OK;
}

/* ---- Stalls -------------------------------------------------------------------------------- */

/* Whoever is running takes every tile that all have offered, and offers ahead of that. So the ranks
 * that hold a call up are those that have taken least and, among them, offered least. */
static void list_laggards(const af_channel *channel, af_rank_list *list) {
    uint64_t least_taken = UINT64_MAX, least_offered = UINT64_MAX;
    for (int rank = 0; rank < channel->size; rank++) {
        uint64_t taken = af_peek(&af_counters_of(channel, rank)->taken);
        uint64_t offered = af_peek(&af_counters_of(channel, rank)->offered);
        if (rank == channel->rank || taken > least_taken ||
            (taken == least_taken && offered > least_offered))
            continue;
        if (taken != least_taken || offered != least_offered)
            list->count = 0;
        least_taken = taken;
        least_offered = offered;
        af_rank_list_add(list, af_get_global_rank(channel->roster, rank));
    }
}

allfold_status af_patrol_call(const af_channel *channel, const af_signature *signature,
                              bool announced, int64_t stalled, int64_t timeout) {
    af_call_name name = af_channel_call_name(channel, signature);
    AF_TRY(af_arena_patrol(channel->roster->arena));
    AF_TRY(af_channel_check_peers(channel, name.text));
    if (stalled < timeout)
        return ALLFOLD_OK;

    const af_roster *roster = channel->roster;
    af_rank_list late = {};
    for (int rank = 0; announced && rank < channel->size; rank++)
        if (!af_has_arrived(channel, af_notice_of(channel, rank)))
            af_rank_list_add(&late, af_get_global_rank(roster, rank));
    const bool arrived = !late.count;
    if (arrived)
        list_laggards(channel, &late);
    af_call_timed_out(name.text, timeout, &late, arrived);
    /* A call completes only once all ranks have made it, so their last call is this rank's. */
    for (int i = 0; !arrived && i < af_rank_list_shown(&late); i++)
        af_show_last_call(late.first[i], af_peek(&roster->last_kind),
                          af_peek(&roster->completed_calls));
    return ALLFOLD_ERROR_TIMEOUT;
}
