#include "exec/flows.h"

#include <inttypes.h>

#include "base/hash.h"

/* One-to-one in `count`, so a single wrong count always upsets the balance. */
static uint64_t flow_hash(int from, int to, uint64_t count) {
    return af_scramble(af_scramble((uint64_t)from * AF_MOST_RANKS + to + 1) + count);
}

static bool flows(af_recipe recipe, int from, int to) {
    return (recipe.kind != ALLFOLD_GATHER || to == recipe.root) &&
           (recipe.kind != ALLFOLD_SCATTER || from == recipe.root);
}

af_flow af_flow_with(const af_work *work, int peer) {
    af_flow flow = {};
    if (flows(work->job->recipe, work->plan->rank, peer)) {
        flow.sends = af_part_length(&work->in, peer);
        flow.offset = af_part_start(&work->in, peer);
    }
    if (flows(work->job->recipe, peer, work->plan->rank))
        flow.expects = af_part_length(&work->out, peer);
    return flow;
}

af_balance af_balance_of(const af_work *work) {
    const int rank = work->plan->rank;
    af_balance balance = {};
    for (int peer = 0; peer < work->plan->size; peer++) {
        const af_flow flow = af_flow_with(work, peer);
        balance.longest = af_max(balance.longest, flow.sends);
        balance.sum += flow_hash(rank, peer, flow.sends) - flow_hash(peer, rank, flow.expects);
    }
    return balance;
}

allfold_status af_compare_flow(const char *doing, int from, uint64_t sends, int to,
                               uint64_t expects) {
    if (sends == expects)
        return ALLFOLD_OK;
    return af_fail(ALLFOLD_ERROR_MISMATCH,
                   "%s: counts differ: rank %d sends %" PRIu64
                   " elements to rank %d, which expects %" PRIu64,
                   doing, from, sends, to, expects);
}
