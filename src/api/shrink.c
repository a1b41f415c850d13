/* Giving up on a communicator, and carrying on with those who are left. */
#include "api/comm.h"
#include "link/succession.h"

static void give_up(allfold_comm *comm, const char *how) {
    af_roster_fail(&comm->roster, af_fail(ALLFOLD_ERROR_ABORTED, "rank %d has %s",
                                          af_get_own_global_rank(&comm->roster), how));
    if (comm->settings.simulated) /* it has no team, and its rank may have the lock */
        return;
    pthread_mutex_lock(&comm->lock);
    if (comm->team)
        af_team_disband(comm->team);
    pthread_mutex_unlock(&comm->lock);
}

allfold_status allfold_abort(allfold_comm *comm) {
    if (!af_comm_is_present(comm))
        return af_comm_unusable(comm);
    give_up(comm, "aborted the communicator");
    return ALLFOLD_OK;
}

/* Any heir on the host may be the one that reserves their segment. */
static allfold_status inherit_place(af_roster *old, af_birth *birth) {
    _Atomic af_place *shared = &old->shared->heirs_place;
    if (!af_observe(shared)) {
        AF_TRY(af_comm_reserve(birth, &birth->place));
        if (!atomic_compare_exchange_strong(shared, &(af_place){}, birth->place))
            af_comm_unreserve(birth);
    }
    birth->place = af_observe(shared);
    return ALLFOLD_OK;
}

static allfold_status shrink(allfold_comm *comm, int *members, allfold_comm **survivors) {
    af_roster *old = &comm->roster;
    af_rank_set heirs;
    AF_TRY(af_name_heirs(old, comm->settings.timeout, &heirs));
    if (!af_rank_set_has(&heirs, old->rank))
        return af_fail(ALLFOLD_ERROR_PEER, "shrink: the others have gone on without rank %d",
                       af_get_own_global_rank(old));
    af_birth birth = {old->arena, .members = members, .settings = &comm->settings,
                      .porter = comm->porter, .id = old->line ? af_heir_id(old->line->id) : 0};
    for (int rank = 0; rank < old->size; rank++) {
        birth.rank = rank == old->rank ? birth.size : birth.rank;
        if (af_rank_set_has(&heirs, rank))
            members[birth.size++] = old->members[rank];
    }
    AF_TRY(inherit_place(old, &birth));
    return af_comm_open(survivors, &birth);
}

allfold_status allfold_shrink(allfold_comm *comm, allfold_comm **survivors) {
    if (!survivors)
        return af_bad_argument("the pointer for the new communicator is NULL");
    *survivors = nullptr;
    if (!af_comm_is_present(comm))
        return af_comm_unusable(comm);
    if (comm->has_shrunk)
        return af_bad_argument("the communicator has been shrunk before");
    give_up(comm, "called allfold_shrink");
    int *members = af_allocate(comm->roster.size, sizeof *members);
    if (!members)
        return ALLFOLD_ERROR_MEMORY;
    comm->has_shrunk = true;
    const allfold_status status = shrink(comm, members, survivors);
    free(members);
    return status;
}
