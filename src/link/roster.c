#include "link/roster.h"

#include <string.h>

#include "link/line.h"

/* These waits end by themselves: they are for other threads of this process, which are running. */
static void wait_for_zero(const _Atomic int *word) {
    af_bell unrung = 0;
    af_waiter waiter = af_waiter_make(true);
    while (atomic_load(word) != 0)
        af_wait(&waiter, &unrung);
}

static void prepend_group(const af_roster *roster) {
    const char *name = roster->arena->name;
    bool is_whole_job = roster->size == roster->arena->head->members;
    af_rank_list ranks = {};
    for (int rank = 0; rank < roster->size; rank++) {
        af_rank_list_add(&ranks, af_get_global_rank(roster, rank));
        is_whole_job &= af_get_global_rank(roster, rank) == rank;
    }
    const char *numbers = strchr(af_rank_list_text(&ranks), ' ') + 1;
    if (*name)
        af_set_message("group \"%s\" of ranks [%s]: %s", name, numbers, allfold_last_error());
    else if (!is_whole_job)
        af_set_message("group of ranks [%s]: %s", numbers, allfold_last_error());
}

allfold_status af_roster_failure(af_roster *roster) {
    af_bell unrung = 0;
    af_waiter waiter = af_waiter_make(true);
    while (af_observe(&roster->self->standing) == AF_FAILING)
        af_wait(&waiter, &unrung);
    /* A visit that began before `failures` rose shows here; a later one sees the failure. */
    if (roster->arena->between_threads)
        for (int rank = 0; rank < roster->size; rank++)
            if (rank != roster->rank)
                wait_for_zero(&af_roster_entry(roster, rank)->visits);
    const allfold_status status = af_error_raise(&roster->self->failure);
    prepend_group(roster);
    return status;
}

allfold_status af_roster_fail(af_roster *roster, allfold_status status) {
    af_entry *self = roster->self;
    int active = AF_ACTIVE;
    status = af_vigil_explain(roster->arena, status);
    if (atomic_compare_exchange_strong(&self->standing, &active, AF_FAILING)) {
        atomic_store(&roster->arena->tainted, true);
        atomic_fetch_add(&roster->shared->failures, 1);
        af_error_save(&self->failure, status);
        if (roster->line)
            af_line_announce(roster->line, &self->failure);
        atomic_store(&self->standing, AF_FAILED);
        af_bell_ring(&self->bell);
    }
    return af_roster_failure(roster);
}

void af_roster_leave(af_roster *roster) {
    int active = AF_ACTIVE;
    atomic_compare_exchange_strong(&roster->self->standing, &active, AF_LEFT);
    atomic_compare_exchange_strong(&roster->self->wish, &(int){AF_UNDECIDED}, AF_GIVES_UP);
    af_bell_ring(&roster->self->bell);
}

bool af_roster_is_active(const af_roster *roster, int rank) {
    return atomic_load(&af_roster_entry(roster, rank)->standing) == AF_ACTIVE &&
           !af_arena_gone(roster->arena, roster->members[rank]);
}

allfold_status af_roster_blame(const af_roster *roster, int rank, const char *doing) {
    af_entry *entry = af_roster_entry(roster, rank);
    af_waiter waiter = af_waiter_make(true);
    while (af_observe(&entry->standing) == AF_FAILING && /* it is writing the reason down */
           !af_arena_gone(roster->arena, roster->members[rank]))
        if (af_wait(&waiter, &entry->bell) && af_waited(&waiter) > AF_SECOND / 2)
            break;
    switch (af_observe(&entry->standing)) {
    case AF_FAILED:
        return af_error_raise(&entry->failure);
    case AF_LEFT:
        return af_fail(ALLFOLD_ERROR_PEER, "%s: rank %d has destroyed its communicator", doing,
                       af_get_global_rank(roster, rank));
    default:
        return af_fail(ALLFOLD_ERROR_PEER, "%s: rank %d has died or exited", doing,
                       af_get_global_rank(roster, rank));
    }
}
