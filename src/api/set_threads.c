/* Gives a communicator a lane for each thread of the rank that has most. */
#include "api/run.h"

static allfold_status combine(allfold_comm *comm, uint64_t *value, allfold_op op) {
    return af_run_labelled(comm, AF_KIND_SET_THREADS,
                           &(allfold_call){.kind = ALLFOLD_ALLREDUCE,
                                           .in = value,
                                           .out = value,
                                           .count = 1,
                                           .type = ALLFOLD_U64,
                                           .op = op});
}

static allfold_status open_lane(allfold_comm *comm, af_place place, af_lane **lane) {
    const int size = comm->roster.size;
    af_segment segment;
    AF_TRY(af_segment_attach(&segment, comm->roster.arena, place, af_channel_bytes(size), size));
    *lane = af_lane_allocate(size);
    if (!*lane) {
        af_segment_leave(&segment);
        return ALLFOLD_ERROR_MEMORY;
    }
    (*lane)->segment = segment;
    af_channel_open(&(*lane)->channel, &comm->roster, segment.memory);
    return ALLFOLD_OK;
}

static allfold_status add_lane(allfold_comm *comm) {
    af_place place = 0;
    allfold_status status = ALLFOLD_OK;
    if (comm->roster.rank == 0)
        status =
            af_segment_reserve(comm->roster.arena, af_channel_bytes(comm->roster.size), &place);
    AF_TRY(af_agree(comm, AF_KIND_SET_THREADS, status));
    AF_TRY(combine(comm, &place, ALLFOLD_MAX));
    af_lane *lane = nullptr;
    status = af_agree(comm, AF_KIND_SET_THREADS, open_lane(comm, place, &lane));
    if (status == ALLFOLD_OK)
        comm->lanes[comm->lane_count++] = lane;
    else
        af_lane_destroy(lane);
    return status;
}

static allfold_status check(const allfold_comm *comm, int threads, allfold_team team) {
    if (threads < 1 || threads > AF_MOST_THREADS)
        return af_bad_argument("threads is %d, but must be from 1 to %d", threads, AF_MOST_THREADS);
    if (team != ALLFOLD_CALLER_THREADS && team != ALLFOLD_OWN_THREADS)
        return af_bad_argument("team is %d, which is no allfold_team", (int)team);
    if (comm->settings.simulated && team == ALLFOLD_CALLER_THREADS && threads > 1)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "under ALLFOLD_SEED a rank is one thread");
    return ALLFOLD_OK;
}

allfold_status allfold_set_threads(allfold_comm *comm, int threads, allfold_team team) {
    AF_TRY(af_comm_check(comm));
    AF_TRY(af_agree(comm, AF_KIND_SET_THREADS, check(comm, threads, team)));
    uint64_t most = threads, extra = threads - 1;
    AF_TRY(combine(comm, &most, ALLFOLD_MAX));
    AF_TRY(combine(comm, &extra, ALLFOLD_SUM));
    while (!comm->relay && comm->lane_count < (int)most)
        AF_TRY(add_lane(comm));

    if (comm->relay) /* this host's share */
        extra = extra * af_peek(&comm->roster.arena->head->residents) / comm->roster.size;
    const bool crowded = comm->settings.simulated
                             ? comm->settings.crowded
                             : af_arena_is_crowded(comm->roster.arena, (int)extra);
    af_team *made = nullptr;
    allfold_status status =
        threads > 1 && !comm->settings.simulated
            ? af_team_create(&made, threads, team == ALLFOLD_OWN_THREADS, crowded)
            : ALLFOLD_OK;
    status = af_agree(comm, AF_KIND_SET_THREADS, status);
    af_team *spare = status == ALLFOLD_OK ? comm->team : made;
    if (status == ALLFOLD_OK) {
        pthread_mutex_lock(&comm->lock);
        comm->team = made;
        comm->settings.crowded = crowded;
        pthread_mutex_unlock(&comm->lock);
    }
    af_team_destroy(spare);
    return status;
}
