/* What the files of the public interface share. */
#pragma once

#include "exec/comm.h"
#include "prepare/prepare.h"

AF_COLD allfold_status af_comm_unusable(allfold_comm *comm);

static inline bool af_comm_is_own(const allfold_comm *comm) {
    return comm && !af_arena_inherited(comm->roster.arena);
}

/* Its own, and not left. It may have failed. */
static inline bool af_comm_is_present(const allfold_comm *comm) {
    return af_comm_is_own(comm) && !comm->has_left;
}

/* The first check of every call: not nullptr, not a parent's, and not failed. */
static inline allfold_status af_comm_check(allfold_comm *comm) {
    if (AF_LIKELY(af_comm_is_own(comm) && !af_roster_failed(&comm->roster)))
        return ALLFOLD_OK;
    return af_comm_unusable(comm);
}

/* The relay picks its own algorithm, so its jobs are left uncut. */
static inline af_context af_comm_context(const allfold_comm *comm) {
    return (af_context){.isa = comm->settings.isa,
                        .rank = comm->roster.rank,
                        .size = comm->roster.size,
                        .lanes = comm->lane_count,
                        .algorithm = comm->relay ? AF_DIRECT : comm->settings.algorithm,
                        .crowded = comm->settings.crowded};
}

/* What one rank's end of a communicator is made from. */
typedef struct af_birth {
    af_arena *arena;
    af_place place; /* of the segment that it shares with its host's ranks */
    int rank, size;
    const int
        *members; /* the ranks' numbers in the job; nullptr if they are the ranks themselves */
    const af_settings *settings;
    af_porter *porter; /* if the job has a network */
    uint64_t id;       /* of the line, in that case */
} af_birth;

/* The lowest rank that shares a segment with this one. */
int af_first_neighbour(const af_birth *birth);

/* That rank reserves the segment, and then each opens its end. */
allfold_status af_comm_reserve(const af_birth *birth, af_place *place);
void af_comm_unreserve(const af_birth *birth); /* if no rank is to open it */
allfold_status af_comm_open(allfold_comm **comm, const af_birth *birth);
