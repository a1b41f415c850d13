/* A barrier between the streams of processes that share a device. */
#include "stream_ordered/barrier.h"

/* The device reads both halves as one 64-bit value: see af_flag_operation. */
typedef struct flag {
    alignas(8) _Atomic uint32_t value;
    _Atomic uint32_t is_aborted;
} flag;

/* The flags that one rank waits on. */
typedef struct rank_flags {
    flag signals[AF_MAX_DEVICE_RANKS]; /* that peer has arrived */
    flag credits[AF_MAX_DEVICE_RANKS]; /* that peer has consumed this rank's last signal */

    /* The stream stores 1 as it enters and 0 as it leaves. The watchdog changes 1 to 2, so a 2 that
     * it sees later belongs to the same barrier. */
    flag wait_state;
} rank_flags;

enum { ENTERED = 1, OBSERVED = 2 };

static rank_flags *get_host_flags(const af_workspace *w) {
    return (rank_flags *)w->flags.memory + w->roster->rank;
}

size_t af_get_barrier_bytes(void) {
    return af_round_up(AF_MAX_DEVICE_RANKS * sizeof(rank_flags), af_page_size());
}

allfold_status af_open_barrier(af_workspace *w) {
    for (int peer = 0; peer < w->roster->size; peer++)
        atomic_store(&get_host_flags(w)->credits[peer].value, 1);
    const af_ordering_driver *ordering = w->device->driver->ordering;
    allfold_stream stream;
    AF_TRY(af_get_internal_stream(w->device, &stream));
    AF_TRY(ordering->register_host_memory(w->device, w->flags.memory, af_get_barrier_bytes(),
                                          (void **)&w->flags_on_device));
    rank_flags *own = (rank_flags *)w->flags_on_device + w->roster->rank;
    AF_TRY(ordering->enqueue_flag_operations(
        stream, &(af_flag_operation){AF_WAIT_FOR_NONZERO, &own->credits[w->roster->rank]}, 1));
    return af_stream_finish(stream);
}

allfold_status af_enqueue_barrier(const af_workspace *w, allfold_stream stream) {
    static_assert(6 * (AF_MAX_DEVICE_RANKS - 1) + 2 <= AF_MAX_FLAG_OPERATIONS);
    const int rank = w->roster->rank;
    rank_flags *const all = (rank_flags *)w->flags_on_device, *const own = all + rank;
    af_flag_operation operations[AF_MAX_FLAG_OPERATIONS], *next = operations;
    *next++ = (af_flag_operation){AF_STORE_ONE, &own->wait_state};
    for (int is_receiving = 0; is_receiving < 2; is_receiving++) {
        for (int peer = 0; peer < w->roster->size; peer++) {
            if (peer == rank)
                continue;
            flag *const awaited = is_receiving ? &own->signals[peer] : &own->credits[peer];
            flag *const raised = is_receiving ? &all[peer].credits[rank] : &all[peer].signals[rank];
            *next++ = (af_flag_operation){AF_WAIT_FOR_NONZERO, awaited};
            *next++ = (af_flag_operation){AF_STORE_ZERO, awaited};
            *next++ = (af_flag_operation){AF_STORE_ONE, raised};
        }
    }
    *next++ = (af_flag_operation){AF_STORE_ZERO, &own->wait_state};
    return w->device->driver->ordering->enqueue_flag_operations(stream, operations,
                                                                (int)(next - operations));
}

void af_abort_barrier_waits(const af_workspace *w) {
    for (int peer = 0; peer < w->roster->size; peer++) {
        atomic_store(&get_host_flags(w)->signals[peer].is_aborted, 1);
        atomic_store(&get_host_flags(w)->credits[peer].is_aborted, 1);
    }
}

/* A rank whose stream is in no barrier is the cause. Any other is itself waiting. */
void af_find_late_ranks(af_workspace *w, int64_t timeout, af_rank_list *late_ranks) {
    const rank_flags *all = (rank_flags *)w->flags.memory;
    uint32_t state = ENTERED;
    if (atomic_compare_exchange_strong(&get_host_flags(w)->wait_state.value, &state, OBSERVED))
        w->barrier_start_time = af_now();
    if (state != OBSERVED || af_now() - w->barrier_start_time <= timeout)
        return;
    for (int peer = 0; peer < w->roster->size; peer++)
        if (!atomic_load(&all[peer].wait_state.value) && af_roster_is_active(w->roster, peer))
            af_rank_list_add(late_ranks, af_get_global_rank(w->roster, peer));
}
