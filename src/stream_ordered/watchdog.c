/* Failure detection for stream-ordered calls. */
#include "stream_ordered/watchdog.h"

#include <stdio.h>

#include "stream_ordered/barrier.h"

constexpr int64_t check_interval = 20 * AF_MILLISECOND;

static allfold_status report_timeout(const af_workspace *w, const char *operation_name,
                                     af_rank_list *late_ranks) {
    return af_fail(ALLFOLD_ERROR_TIMEOUT,
                   "%s: rank %d timed out after %g s waiting on the device for %s", operation_name,
                   af_get_own_global_rank(w->roster), af_seconds(af_update_kernel_timeout(w)),
                   af_rank_list_text(late_ranks));
}

/* The first rank from `first_rank` on that has failed, left or died, or -1. A rank whose kernel has
 * failed stops signalling before its own watchdog reports that, so this allows it some time. */
static int wait_for_gone_rank(const af_workspace *w, int first_rank) {
    const int size = w->roster->size;
    for (const int64_t deadline = af_now() + AF_SECOND / 2; af_now() < deadline;
         af_pause(AF_MILLISECOND))
        for (int i = 0; i < size; i++)
            if (!af_roster_is_active(w->roster, (first_rank + i) % size))
                return (first_rank + i) % size;
    return -1;
}

static allfold_status describe_failure(const af_workspace *w, af_kernel_failure failure) {
    const int own_rank = af_get_own_global_rank(w->roster);
    const int peer_rank = af_get_global_rank(w->roster, failure.peer);
    char name[48];
    snprintf(name, sizeof name, "stream-ordered call %u", failure.tag);
    if (failure.cause == AF_CAUSE_CONCURRENT_LAUNCH)
        return af_fail(ALLFOLD_ERROR_MISMATCH,
                       "%s: rank %d ran it concurrently with another call of the communicator; "
                       "order the streams on which its graphs are replayed",
                       name, own_rank);
    if (failure.cause == AF_CAUSE_ORDER_MISMATCH)
        return af_fail(ALLFOLD_ERROR_MISMATCH,
                       "%s: rank %d ran it while rank %d ran call %u; all ranks must replay their "
                       "graphs in the same order",
                       name, own_rank, peer_rank, failure.peer_tag);
    const int gone_rank =
        failure.cause == AF_CAUSE_ABORTED ? wait_for_gone_rank(w, failure.peer) : -1;
    if (gone_rank >= 0)
        return af_roster_blame(w->roster, gone_rank, name);
    af_rank_list late_ranks = {};
    af_rank_list_add(&late_ranks, peer_rank);
    return report_timeout(w, name, &late_ranks);
}

allfold_status af_check_kernel_failure(af_workspace *w) {
    const uint64_t word = w && w->memory ? af_observe(&w->memory->status->failure) : 0;
    if (AF_LIKELY(!word))
        return ALLFOLD_OK;
    return af_roster_failed(w->roster)
               ? af_roster_failure(w->roster)
               : af_roster_fail(w->roster, describe_failure(w, af_decode_failure(word)));
}

static void abort_waits(const af_workspace *w, int peer) {
    atomic_fetch_or(&w->memory->status->abort_mask, (uint64_t)1 << peer);
    if (w->flags_on_device)
        af_abort_barrier_waits(w);
}

/* A peer that has gone is no failure yet: it may have sent all that this rank's kernels need. */
static void check_peers(af_workspace *w) {
    const int64_t timeout = af_update_kernel_timeout(w);
    af_rank_list late_ranks = {};
    af_arena_patrol(w->roster->arena);
    af_check_kernel_failure(w);
    if (w->flags_on_device && !af_roster_failed(w->roster))
        af_find_late_ranks(w, timeout, &late_ranks);
    if (late_ranks.count)
        af_roster_fail(w->roster, report_timeout(w, "a stream-ordered call", &late_ranks));
    for (int peer = 0; peer < w->roster->size; peer++)
        if (af_roster_failed(w->roster) || !af_roster_is_active(w->roster, peer))
            abort_waits(w, peer);
}

static void *run_watchdog(void *argument) {
    af_workspace *w = argument;
    af_waiter waiter = af_waiter_make(true);
    waiter.longest_slice = check_interval;
    while (!af_observe(&w->stops_watchdog))
        if (af_doze(&waiter, &w->watchdog_bell))
            check_peers(w);
    return nullptr;
}

allfold_status af_start_watchdog(af_workspace *w) {
    AF_TRY(af_thread_start(&w->watchdog, AF_THREAD_PREFIX "watch", run_watchdog, w));
    w->has_watchdog = true;
    return ALLFOLD_OK;
}

void af_stop_watchdog(af_workspace *w) {
    if (!w->has_watchdog)
        return;
    atomic_store(&w->stops_watchdog, true);
    af_bell_ring(&w->watchdog_bell);
    pthread_join(w->watchdog, nullptr);
    af_check_kernel_failure(w);
    for (int peer = 0; peer < w->roster->size; peer++)
        abort_waits(w, peer);
}
