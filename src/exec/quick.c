#include "exec/quick.h"

#include "exec/course.h"
#include "exec/stall.h"

allfold_status af_quick_wait(allfold_comm *comm, af_headline headline, int met) {
    const af_signature signature = {.headline = headline};
    const af_channel *channel = &comm->lanes[0]->channel;
    af_waiter waiter = af_waiter_make(comm->settings.crowded);
    waiter.spins = 0; /* the caller has spun */
    af_vigil vigil = {};
    for (bool slept = false;;) {
        const int before = met;
        allfold_status status = af_meet_peers(channel, &signature, 0, &met);
        const bool is_over = status != ALLFOLD_OK || met == channel->size;
        const bool moved = is_over || met > before || (slept && af_empty_inbox(comm));
        if (!moved && slept)
            status = af_patrol_call(channel, &signature, true, af_waited(&waiter),
                                    comm->settings.timeout);
        if (!moved && slept && status == ALLFOLD_OK)
            status = af_check_interrupt(af_get_own_global_rank(&comm->roster));
        if (!moved && slept && status == ALLFOLD_OK)
            status = af_note_stall(&vigil, comm, nullptr, true, af_waited(&waiter));
        if (status != ALLFOLD_OK)
            status = af_roster_fail(&comm->roster, status);
        if (moved || status != ALLFOLD_OK)
            af_vigil_end(&vigil);
        if (is_over || status != ALLFOLD_OK)
            return status;
        if (moved)
            waiter = af_waiter_make(comm->settings.crowded);
        slept = af_wait(&waiter, &af_roster_entry(&comm->roster, af_latecomer(channel, met))->bell);
    }
}
