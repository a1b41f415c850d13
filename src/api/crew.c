/* The process's threads for parallel work: one team, which grows to the most that was asked for. */
#include <allfold.h>

#include "base/cores.h"
#include "base/fork.h"
#include "fold/isa.h"
#include "team/team.h"

struct allfold_crew {
    alignas(AF_APART) _Atomic int arrived;
    alignas(AF_APART) _Atomic unsigned round;
    af_bell bell;
    int threads;
    bool crowded;
    allfold_crew_work *work;
    void *context;
};

static struct {
    _Atomic unsigned holder; /* the fork depth of the process in which a caller has it, plus one */
    unsigned depth; /* of the process that made the team; a child has none of its threads */
    af_team *team;
    int cores;
} own;

int allfold_cores(void) {
    af_cores cores = {};
    af_cores_add_self(&cores);
    return af_cores_count(&cores);
}

const char *allfold_isa(void) {
    const af_isa *isa;
    return af_isa_choose(&isa) == ALLFOLD_OK ? isa->name : nullptr;
}

void allfold_crew_barrier(allfold_crew *crew) {
    if (!crew)
        return;
    const unsigned round = af_observe(&crew->round);
    if (atomic_fetch_add(&crew->arrived, 1) + 1 == crew->threads) {
        atomic_store(&crew->arrived, 0);
        atomic_store(&crew->round, round + 1);
        af_bell_ring(&crew->bell);
    }
    for (af_waiter waiter = af_waiter_make(crew->crowded); af_observe(&crew->round) == round;)
        af_wait(&waiter, &crew->bell);
}

static allfold_status take_part(void *context, int thread, int threads) {
    allfold_crew *crew = context;
    crew->work(crew, thread, threads, crew->context);
    return ALLFOLD_OK;
}

static allfold_status lead(int threads, allfold_crew_work *work, void *context) {
    if (!own.team || own.depth != af_fork_depth || af_team_size(own.team) < threads) {
        af_team_destroy(own.depth == af_fork_depth ? own.team : nullptr);
        own.team = nullptr;
        own.depth = af_fork_depth;
        own.cores = allfold_cores();
        AF_TRY(af_team_create(&own.team, threads, true, threads > own.cores));
    }
    allfold_crew crew = {
        .threads = threads, .crowded = threads > own.cores, .work = work, .context = context};
    return af_team_lead(own.team, threads, take_part, &crew, AF_FOREVER);
}

allfold_status allfold_crew_run(int threads, allfold_crew_work *work, void *context) {
    if (!work || threads < 1 || threads > ALLFOLD_MOST_THREADS)
        return af_bad_argument("work is NULL, or threads is %d and not from 1 to %d", threads,
                               ALLFOLD_MOST_THREADS);
    if (threads > 1)
        af_fork_watch();
    if (threads == 1 || atomic_exchange(&own.holder, af_fork_depth + 1) == af_fork_depth + 1) {
        work(nullptr, 0, 1, context);
        return ALLFOLD_OK;
    }
    const allfold_status status = lead(threads, work, context);
    atomic_store(&own.holder, 0);
    return status;
}
