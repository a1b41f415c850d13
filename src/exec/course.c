#include "exec/course.h"

#include "exec/checksum.h"
#include "exec/cut.h"
#include "exec/log.h"
#include "exec/meeting.h"
#include "exec/stall.h"
#include "fold/fpmode.h"
#include "join/heap.h"

static void begin_job(af_course *c, const af_job *job, int first) {
    c->lane_index = first;
    c->began = c->comm->settings.log ? af_now() : 0;
    c->working = 0;
    c->lane = nullptr;
    c->announced = false;
    c->work.job = job;
    c->awaited = c->comm->roster.rank;
}

void af_course_begin(af_course *c, allfold_comm *comm, const af_job *job, int first, int stride) {
    c->comm = comm;
    c->lane_stride = stride;
    c->status = ALLFOLD_OK;
    c->series = job->series;
    c->kind = job->signature.headline.kind;
    begin_job(c, job->series ? nullptr : job, first);
}

static af_progress fail(af_course *c, allfold_status status) {
    if (status == ALLFOLD_ERROR_MEMORY || status == ALLFOLD_ERROR_SYSTEM ||
        status == ALLFOLD_ERROR_DEVICE)
        af_name_rank(af_get_own_global_rank(&c->comm->roster));
    c->status = af_roster_fail(&c->comm->roster, status);
    return AF_ENDED;
}

static void run_stage(af_course *c, af_stage stage) {
    const uint64_t tile = c->done[stage];
    int64_t before = c->began ? af_now() : 0;
    af_run_stage(&c->work, stage, tile * c->tile_length, c->tile_length,
                 af_position_of(&c->lane->channel, tile, c->work.plan->is_mutual));
    if (c->began)
        c->working += af_now() - before;
}

/* ---- Entering a lane ----------------------------------------------------------------------- */

static unsigned lend(af_arena *arena, unsigned allowed, const void *buffer, const af_side *side,
                     af_place *place) {
    if (!allowed)
        return 0;
    *place = af_heap_locate(arena, buffer, side->length * side->size);
    return *place ? allowed : 0;
}

static unsigned lend_buffers(const af_work *work, af_arena *arena, af_notice *notice) {
    const af_job *job = work->job;
    unsigned lends = 0;
    if (work->plan->makes_offers)
        lends = lend(arena, job->may_lend & AF_LENDS_IN, job->in.buffers[0], &job->in, &notice->in);
    if (!af_stage_is_empty(work->plan, AF_COLLECT))
        lends |=
            lend(arena, job->may_lend & AF_LENDS_OUT, job->out.buffers[0], &job->out, &notice->out);
    if (lends & AF_LENDS_OUT)
        lends |= lend(arena, job->may_lend & AF_LENDS_NORMED, job->call->normed, &job->out,
                      &notice->normed);
    return lends;
}

static size_t carried_bytes(const af_work *work) {
    return work->job->call->count * work->job->wire_size *
           (work->job->in.parted ? work->plan->size : 1);
}

static uint64_t count_tiles(const af_course *c, size_t longest) {
    return longest <= c->tile_length ? 1 : af_divide_up(longest, c->tile_length);
}

static allfold_status enter_lane(af_course *c) {
    af_work *work = &c->work;
    const af_job *job = work->job;
    af_lane *lane = c->lane = c->comm->lanes[c->lane_index];
    af_channel *channel = &lane->channel;
    channel->sequence++;
    work->plan = af_lane_plan(lane, job->recipe);
    if (!work->plan)
        return ALLFOLD_ERROR_MEMORY;
    work->sources = lane->sources;
    work->destinations = lane->destinations;
    work->channel = channel;
    work->windows = lane->windows;
    work->carriage = work->staged = nullptr;
    work->lends = 0;
    c->done[AF_OFFER] = c->done[AF_TAKE] = c->done[AF_COLLECT] = 0;
    c->met = 0;
    c->announced = c->acquainted = c->borrows = false;
    af_cut_parts(work, c->lane_index, lane->offsets);
    c->signature = job->signature;
    if (AF_UNLIKELY(af_needs_checksums(job)))
        af_compute_checksums(&c->signature.detail, job, work->out.origin, work->out.end);

    af_notice *notice = af_notice_of(channel, channel->rank);
    if (job->carried) {
        size_t bytes = carried_bytes(work);
        work->carriage =
            af_carriage(channel, channel->rank, bytes, af_is_detailed(&job->signature));
        c->eager_bytes = af_eager_bytes(bytes, af_is_detailed(&job->signature));
        if (job->refusal)
            memcpy(notice->payload, job->refusal, AF_MESSAGE_BYTES);
        c->tile_length = job->call->count;
        c->tiles = 0;
        return ALLFOLD_OK;
    }
    work->lends = lend_buffers(work, c->comm->roster.arena, notice);
    size_t longest = work->in.each;
    if (af_job_is_uneven(job)) {
        af_declare_flows(notice, work);
        longest = notice->longest;
    }
    c->eager_bytes = af_job_is_uneven(job) ? 2 * AF_LINE : work->lends ? AF_LINE : 0;
    c->tile_length = af_tile_length(work, c->comm->settings.crowded);
    c->lookahead = af_lookahead(work, c->comm->settings.crowded);
    c->tiles = count_tiles(c, longest);
    return ALLFOLD_OK;
}

/* ---- Meeting the peers --------------------------------------------------------------------- */

static void open_window(af_course *c, int peer) {
    const af_work *work = &c->work;
    const af_job *job = work->job;
    const int rank = work->plan->rank;
    af_notice *notice = af_notice_of(work->channel, peer);
    af_window *window = &c->lane->windows[peer];
    *window = (af_window){};
    if (job->carried) {
        window->in =
            af_carriage(work->channel, peer, carried_bytes(work), af_is_detailed(&job->signature)) +
            af_carried_index(work->channel, peer, rank) * work->in.step * job->wire_size;
        if (peer != rank && job->signature.headline.op && work->plan->takes_offers)
            af_fetch_carried(work->channel, window->in, job->call->count * job->wire_size);
        return;
    }
    if (peer == rank)
        return;
    const size_t out_at = af_part_start(&work->out, rank) * job->out.size;
    if (notice->lends & AF_LENDS_IN) {
        size_t start = af_job_is_uneven(job) ? af_flows(work->channel, peer)[rank].offset
                                             : af_part_start(&work->in, rank);
        window->in = af_view_at(&c->lane->view, notice->in) + start * job->wire_size;
    }
    if (notice->lends & AF_LENDS_OUT)
        window->out = af_view_at(&c->lane->view, notice->out) + out_at;
    if (notice->lends & AF_LENDS_NORMED)
        window->normed = af_view_at(&c->lane->view, notice->normed) + out_at;
}

static allfold_status get_acquainted(af_course *c) {
    const af_job *job = c->work.job;
    af_channel *channel = &c->lane->channel;
    c->acquainted = true;
    if (!job->carried) {
        /* A notice goes out after the rank's earlier calls, and after its first offer. */
        channel->all_taken = af_max(channel->all_taken, channel->tiles);
        channel->all_offered = af_max(channel->all_offered, channel->tiles + 1);
        for (int peer = 0; peer < channel->size; peer++)
            c->borrows |= peer != channel->rank && af_notice_of(channel, peer)->lends;
        if (c->borrows)
            AF_TRY(af_view_update(&c->lane->view, channel->roster->arena));
    }
    if (af_job_is_uneven(job)) {
        size_t longest;
        AF_TRY(af_check_flows(channel, &job->signature, &longest));
        c->tiles = count_tiles(c, longest);
    }
    for (int peer = 0; peer < channel->size; peer++)
        open_window(c, peer);
    return ALLFOLD_OK;
}

/* ---- The stages ---------------------------------------------------------------------------- */

static bool collects(const af_course *c) {
    const af_job *job = c->work.job;
    bool in_place = (c->work.lends & AF_LENDS_OUT) && !job->norm && !job->call->residual;
    return !in_place && !af_stage_is_empty(c->work.plan, AF_COLLECT);
}

/* A rank whose data passes through no slot has offered everything from the start. */
static bool offer(af_course *c) {
    af_channel *channel = &c->lane->channel;
    const af_plan *plan = c->work.plan;
    const uint64_t tile = c->done[AF_OFFER];
    if (tile == c->tiles)
        return false;
    bool fills = !af_stage_is_empty(plan, AF_OFFER) && !(c->work.lends & AF_LENDS_IN);
    bool drains = !af_stage_is_empty(plan, AF_COLLECT) && !(c->work.lends & AF_LENDS_OUT);
    if (fills || drains) {
        if (tile - c->done[drains ? AF_COLLECT : AF_TAKE] >= c->lookahead)
            return false;
        if (channel->tiles + tile >= AF_RING &&
            !af_all_taken(channel, channel->tiles + tile + 1 - AF_RING, &c->awaited))
            return false;
        if (fills)
            run_stage(c, AF_OFFER);
    }
    c->done[AF_OFFER] = fills || drains ? tile + 1 : c->tiles;
    if (c->done[AF_OFFER] > 1) /* the notice stands for the first */
        af_channel_publish(channel, &af_counters_of(channel, channel->rank)->offered,
                           channel->tiles + c->done[AF_OFFER]);
    return true;
}

static allfold_status check_lenders(const af_course *c) {
    const af_channel *channel = &c->lane->channel;
    return af_channel_check_peers(channel,
                                  af_channel_call_name(channel, &c->work.job->signature).text);
}

static allfold_status take_from_lenders(af_course *c) {
    af_roster *roster = &c->comm->roster;
    allfold_status status = af_visit_begin(roster) ? ALLFOLD_OK : check_lenders(c);
    if (status == ALLFOLD_OK)
        run_stage(c, AF_TAKE);
    return af_visit_end(roster) ? status : check_lenders(c);
}

static allfold_status take(af_course *c, bool *moved) {
    af_channel *channel = &c->lane->channel;
    const uint64_t next = c->done[AF_TAKE] + 1;
    if (next > c->done[AF_OFFER] || (c->work.plan->takes_offers &&
                                     !af_all_offered(channel, channel->tiles + next, &c->awaited)))
        return ALLFOLD_OK;
    if (c->borrows)
        AF_TRY(take_from_lenders(c));
    else
        run_stage(c, AF_TAKE);
    c->done[AF_TAKE] = next;
    af_channel_publish(channel, &af_counters_of(channel, channel->rank)->taken,
                       channel->tiles + next);
    *moved = true;
    return ALLFOLD_OK;
}

/* A rank that lends has this stage even without steps: it must outlast its peers' use. */
static bool collect(af_course *c) {
    af_channel *channel = &c->lane->channel;
    const bool has_steps = collects(c);
    const uint64_t next = has_steps ? c->done[AF_COLLECT] + 1 : c->tiles;
    if (next > c->done[AF_TAKE] || ((has_steps || c->work.lends) &&
                                    !af_all_taken(channel, channel->tiles + next, &c->awaited)))
        return false;
    if (has_steps)
        run_stage(c, AF_COLLECT);
    c->done[AF_COLLECT] = next;
    return true;
}

static af_progress leave_lane(af_course *c) {
    const af_job *job = c->work.job;
    if (job->norm && c->work.plan->has_replies)
        af_norm_split_rows(&c->work);
    af_channel *channel = &c->lane->channel;
    af_channel_finish(channel, c->tiles, c->work.plan->is_mutual);
    if (c->began && c->lane_index == 0)
        af_log_call(
            job, (af_log_entry){af_get_own_global_rank(channel->roster),
                                af_get_call_number(channel->roster, job->signature.headline.kind),
                                job->recipe.algorithm,
                                job->carried    ? "inline"
                                : c->work.lends ? "no-copy"
                                                : "staged",
                                af_now() - c->began, c->working});
    c->lane = nullptr;
    c->lane_index += c->lane_stride;
    return c->lane_index < job->lanes ? AF_MOVED : AF_ENDED;
}

static af_progress advance_between_hosts(af_course *c) {
    af_relay *relay = c->comm->relay;
    bool moved = false, ended = false;
    allfold_status status = c->announced ? ALLFOLD_OK : af_relay_begin(relay, c->work.job);
    c->announced = true;
    if (status || (status = af_relay_advance(relay, &moved, &ended)))
        return fail(c, status);
    if (ended && c->began)
        af_relay_log(relay, af_now() - c->began);
    return ended ? AF_ENDED : moved ? AF_MOVED : AF_BLOCKED;
}

AF_INLINE af_progress advance_job(af_course *c) {
    const af_job *job = c->work.job;
    allfold_status status;
    if (c->comm->relay)
        return advance_between_hosts(c);
    if (!c->lane && (status = enter_lane(c)) != ALLFOLD_OK)
        return fail(c, status);
    af_channel *channel = &c->lane->channel;

    bool moved = offer(c);
    if (!c->announced) {
        if (job->carried)
            run_stage(c, AF_OFFER);
        else if (!moved)
            return AF_BLOCKED;
        af_announce(channel, af_notice_of(channel, channel->rank), &c->signature, c->work.lends);
        c->announced = true;
    }
    if (!c->acquainted) {
        int before = c->met;
        if ((status = af_meet_peers(channel, &c->signature, c->eager_bytes, &c->met)))
            return fail(c, status);
        if (c->met < channel->size) {
            c->awaited = channel->size > 2 ? af_latecomer(channel, c->met) : c->met;
            return moved || c->met > before ? AF_MOVED : AF_BLOCKED;
        }
        if ((status = get_acquainted(c)))
            return fail(c, status);
        moved = true;
    }
    if (job->carried) {
        run_stage(c, AF_TAKE);
        return leave_lane(c);
    }
    if ((status = take(c, &moved)))
        return fail(c, status);
    moved |= collect(c);
    if (c->done[AF_COLLECT] == c->tiles)
        return leave_lane(c);
    return moved ? AF_MOVED : AF_BLOCKED;
}

static af_progress advance_series(af_course *c) {
    const af_job *job = c->work.job;
    bool has_ended = false;
    if (job) {
        const af_progress progress = advance_job(c);
        if (progress != AF_ENDED || c->status != ALLFOLD_OK)
            return progress;
    }
    const allfold_status status = c->series->next(c->series, &job, &has_ended);
    if (status != ALLFOLD_OK)
        return fail(c, status);
    begin_job(c, job, 0);
    return has_ended ? AF_ENDED : job ? AF_MOVED : AF_BLOCKED;
}

AF_INLINE af_progress advance(af_course *c) {
    return AF_UNLIKELY(c->series) ? advance_series(c) : advance_job(c);
}

af_progress af_course_advance(af_course *c) {
    af_fpmode callers = af_fpmode_enter();
    af_progress progress = advance(c);
    af_fpmode_leave(callers);
    return progress;
}

af_bell *af_course_bell(const af_course *c) {
    return &af_roster_entry(&c->comm->roster, c->awaited)->bell;
}

af_progress af_course_patrol(af_course *c, int64_t stalled) {
    const int64_t timeout = c->comm->settings.timeout;
    allfold_status status =
        af_course_awaits_device(c) ? af_check_stream_wait(&c->comm->roster, stalled, timeout)
        : c->comm->relay ? af_relay_patrol(c->comm->relay, stalled, timeout)
                         : af_patrol_call(&c->lane->channel, &c->work.job->signature, c->announced,
                                          stalled, timeout);
    return status == ALLFOLD_OK ? AF_BLOCKED : fail(c, status);
}

bool af_empty_inbox(allfold_comm *comm) {
    if (pthread_mutex_trylock(&comm->lock) != 0)
        return false;
    bool any = false;
    while (af_peek(&comm->pending) == 0 && af_mail_advance(&comm->mail))
        any = true;
    pthread_mutex_unlock(&comm->lock);
    return any;
}

static af_progress look_around(af_course *c, af_vigil *vigil, int64_t stalled) {
    if (af_course_patrol(c, stalled) == AF_ENDED)
        return AF_ENDED;
    if (af_empty_inbox(c->comm))
        return AF_MOVED;
    allfold_status status = af_check_interrupt(af_get_own_global_rank(&c->comm->roster));
    if (status == ALLFOLD_OK && c->lane_index == 0 && !af_course_awaits_device(c))
        status = af_note_stall(vigil, c->comm, nullptr, true, stalled);
    return status == ALLFOLD_OK ? AF_BLOCKED : fail(c, status);
}

allfold_status af_course_run(allfold_comm *comm, const af_job *job, int first, int stride) {
    af_course c;
    af_course_begin(&c, comm, job, first, stride);
    af_waiter waiter = af_waiter_make(comm->settings.crowded);
    af_vigil vigil;
    vigil.arena = nullptr;
    af_fpmode callers = af_fpmode_enter();
    for (bool slept = false;;) {
        af_progress progress = advance(&c);
        if (AF_UNLIKELY(progress == AF_BLOCKED && slept))
            progress = look_around(&c, &vigil, af_waited(&waiter));
        if (progress != AF_BLOCKED)
            af_vigil_end(&vigil);
        if (progress == AF_ENDED)
            break;
        if (progress == AF_MOVED)
            waiter = af_waiter_make(comm->settings.crowded);
        else if (AF_UNLIKELY(af_course_awaits_device(&c)))
            waiter.longest_slice = AF_DEVICE_SLICE;
        slept = progress == AF_BLOCKED && af_wait(&waiter, af_course_bell(&c));
    }
    af_course_close(&c);
    if (stride == 1) /* else the team's leader counts the call, once all lanes have ended */
        af_count_call(&comm->roster, c.kind);
    af_fpmode_leave(callers);
    return c.status;
}
