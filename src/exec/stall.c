#include "exec/stall.h"

#include <stdio.h>

#include "exec/service.h"

constexpr int64_t long_wait = 500 * AF_MILLISECOND;

_Atomic int af_device_wait_count;

allfold_status af_check_stream_wait(af_roster *roster, int64_t stalled, int64_t timeout) {
    if (af_roster_failed(roster))
        return af_roster_failure(roster);
    return stalled < timeout
               ? ALLFOLD_OK
               : af_fail(ALLFOLD_ERROR_TIMEOUT,
                         "rank %d timed out after %g s waiting for earlier work on its stream",
                         af_get_own_global_rank(roster), af_seconds(timeout));
}

static af_call_name await_collective(const allfold_comm *comm, af_rank_list *awaited) {
    const af_roster *roster = &comm->roster;
    if (comm->relay) {
        const af_mesh *mesh = &comm->relay->mesh;
        for (int i = 0; i < mesh->busy_count; i++)
            af_rank_list_add(awaited, af_get_global_rank(roster, mesh->busy[i]));
        return af_mesh_call_name(mesh);
    }
    const af_channel *channel = &comm->lanes[0]->channel;
    const af_notice *own = af_notice_of(channel, channel->rank);
    for (int rank = 0; af_has_arrived(channel, own) && rank < channel->size; rank++)
        if (!af_has_arrived(channel, af_notice_of(channel, rank)))
            af_rank_list_add(awaited, af_get_global_rank(roster, rank));
    return af_name_call(own->headline.kind, af_get_call_number(roster, own->headline.kind));
}

allfold_status af_note_stall(af_vigil *vigil, allfold_comm *comm, const af_letter *letter,
                             bool blocking, int64_t stalled) {
    if (stalled < long_wait)
        return ALLFOLD_OK;
    af_rank_list awaited = {};
    const af_call_name name = letter ? af_letter_name(letter) : await_collective(comm, &awaited);
    if (letter && letter->peer != ALLFOLD_ANY)
        af_rank_list_add(&awaited, af_get_global_rank(&comm->roster, letter->peer));
    const bool have_all_arrived = !letter && !awaited.count;
    if (have_all_arrived || af_peek(&af_device_wait_count)) {
        af_vigil_end(vigil);
        return ALLFOLD_OK;
    }
    if (!vigil->arena) {
        vigil->occupies = blocking;
        snprintf(vigil->text, sizeof vigil->text, "rank %d waits in %.40s for %.60s",
                 af_get_own_global_rank(&comm->roster), name.text,
                 awaited.count ? af_rank_list_text(&awaited) : "any rank");
    }
    af_arena *arena = comm->roster.arena;
    return af_vigil_keep(vigil, arena, af_service_state(), !comm->porter || arena->between_threads);
}
