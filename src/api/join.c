#include "api/join.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "api/run.h"
#include "join/meet.h"

/* ---- Neighbours ---------------------------------------------------------------------------- */

static allfold_status take_place(af_meeting *m, af_birth birth, bool alone, allfold_comm **comm) {
    AF_TRY(af_meet_begin(m));
    birth.arena = m->arena;
    af_place *shared = &m->arena->head->first_segment;
    if (alone || af_meeting_leader(m) == birth.rank)
        AF_TRY(af_comm_reserve(&birth, alone ? &birth.place : shared));
    birth.place = alone ? birth.place : *shared;
    return af_comm_open(comm, &birth);
}

/* `alone`: this rank shares no segment, since it is to reach even its neighbours by the network. */
static allfold_status meet(allfold_comm **comm, af_meeting *m, af_birth birth, bool alone) {
    allfold_comm *made = nullptr;
    allfold_status status = af_meet_end(m, take_place(m, birth, alone, &made));
    if (status == ALLFOLD_OK && made) {
        made->settings.crowded = af_arena_is_crowded(m->arena, 0);
        *comm = made;
    } else {
        allfold_destroy(made);
    }
    af_arena_release(m->arena);
    return status;
}

static allfold_status meet_on_one_host(allfold_comm **comm, const af_identity *identity,
                                       const af_settings *settings) {
    return meet(comm, &(af_meeting){*identity, .timeout = settings->timeout},
                (af_birth){.rank = identity->rank, .size = identity->size, .settings = settings},
                false);
}

/* ---- Several hosts ------------------------------------------------------------------------- */

static allfold_status load_libraries(af_links links) {
    AF_TRY(af_handshake_load());
    return af_uses_ucx(links) ? af_ucx_load() : ALLFOLD_OK;
}

/* Once this has succeeded anywhere, news of any rank's death reaches all, and the signatures' edges
 * are known to work. */
static allfold_status connect_up(allfold_comm *comm, af_porter *porter) {
    AF_TRY(af_porter_start(porter, comm->roster.arena));
    af_waiter waiter = af_waiter_make(true);
    while (!af_observe(&porter->news.settled) &&
           !(af_doze(&waiter, &comm->roster.self->bell) && af_waited(&waiter) > AF_SECOND)) {
    }
    return af_run_labelled(comm, AF_KIND_INIT, &(allfold_call){.kind = ALLFOLD_BARRIER});
}

static allfold_status meet_as_assembled(allfold_comm **comm, af_assembly *job, af_porter *porter,
                                        const af_identity *identity, const af_settings *settings) {
    const bool alone = af_shuns_memory(job->links);
    af_meeting meeting = {*identity, settings->timeout, job->leaders, .beacons = job->beacons};
    snprintf(meeting.identity.job, sizeof meeting.identity.job, "%016" PRIx64,
             job->beacons[job->leaders[job->rank]]);
    AF_TRY(meet(comm, &meeting,
                (af_birth){.rank = job->rank,
                           .size = job->size,
                           .settings = settings,
                           .porter = porter,
                           .id = AF_FIRST_LINE},
                alone));
    af_descriptor_close(&job->beacon);
    return porter ? connect_up(*comm, porter) : ALLFOLD_OK;
}

static allfold_status join_through(allfold_comm **comm, af_exchange *exchange, af_links links,
                                   const af_settings *settings) {
    af_assembly *job;
    af_porter *porter = nullptr;
    AF_TRY(af_assemble_job(&job, exchange, links, load_libraries));
    if (job->networked)
        AF_TRY(af_porter_create(&porter, job));
    const allfold_status status =
        meet_as_assembled(comm, job, porter, exchange->identity, settings);
    if (status != ALLFOLD_OK && *comm)
        af_roster_fail(&(*comm)->roster, status);
    if (porter)
        af_porter_release(porter);
    else
        af_assembly_free(job);
    return status;
}

/* ---- The choice of an exchange ------------------------------------------------------------- */

static allfold_status gather_in_memory(af_exchange *exchange, const void *own, void *all,
                                       size_t bytes) {
    return af_gather_bytes(exchange->state, AF_KIND_INIT, own, all, bytes);
}

static void close_memory(af_exchange *exchange, bool) {
    allfold_destroy(exchange->state);
}

static allfold_status open_exchange(af_exchange *exchange, allfold_config *config,
                                    const char *directory, const af_settings *settings) {
    const af_identity *identity = exchange->identity;
    if (config->exchange) {
        af_exchange_by_caller(exchange, config);
        return ALLFOLD_OK;
    }
    if (directory)
        return af_exchange_by_directory(exchange, directory);
    if (identity->spread && identity->has_pmix)
        return af_exchange_by_pmix(exchange);
    if (identity->spread)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "the ranks that %s started may be on several hosts, and there is no PMIx "
                       "server: set ALLFOLD_JOIN to a directory that they share%s",
                       identity->launcher,
                       strcmp(identity->launcher, "srun") ? "" : ", or use srun --mpi=pmix");
    exchange->gather = gather_in_memory;
    exchange->close = close_memory;
    return meet_on_one_host((allfold_comm **)&exchange->state, identity, settings);
}

allfold_status af_join(allfold_comm **comm, const af_identity *identity, allfold_config *config,
                       af_links links, const af_settings *settings) {
    char directory[PATH_MAX];
    const bool has_directory = af_setting_copy("ALLFOLD_JOIN", directory, sizeof directory);
    if (!config->exchange && !has_directory && !identity->spread && !af_shuns_memory(links))
        return meet_on_one_host(comm, identity, settings);

    af_exchange exchange = {.identity = identity, .timeout = settings->timeout};
    allfold_status status =
        open_exchange(&exchange, config, has_directory ? directory : nullptr, settings);
    if (status == ALLFOLD_OK)
        status = join_through(comm, &exchange, links, settings);
    af_exchange_close(&exchange, status == ALLFOLD_OK);
    if (status != ALLFOLD_OK) {
        allfold_destroy(*comm);
        *comm = nullptr;
    }
    return status;
}
