/* One stream-ordered collective, as a series of small collectives on the host with launches between
 * them:
 *
 *     connect the workspaces (first call only) | match signatures | launch each tile
 *
 * Ranks that cannot synchronize on their devices fall back on ferry/, which waits for the streams.
 */
#include "stream_ordered/task.h"

#include "exec/flows.h"
#include "exec/series.h"
#include "ferry/ferry.h"
#include "ferry/passes.h"
#include "stream_ordered/barrier.h"
#include "stream_ordered/schedule.h"
#include "stream_ordered/watchdog.h"

/* What a rank sends each peer along with the signature. */
typedef struct call_info {
    uint64_t send_count, max_part_length;
    uint64_t can_launch;
} call_info;

typedef struct task task;

/* Does some work, and then sets the next state, or nullptr at the end. */
typedef allfold_status task_state(task *t);

struct task {
    af_series series;
    allfold_comm *comm;
    af_job *job;
    af_context context;
    allfold_stream stream;
    uint64_t capture_id;
    task_state *state;
    af_series *fallback;
    bool has_subcollective;
    af_synchronization synchronization;
    uint64_t tile_index;
    int phase;

    /* The rest is not zeroed. */
    allfold_call subcollective_call;
    af_job subcollective;
    call_info sent[AF_MAX_DEVICE_RANKS], received[AF_MAX_DEVICE_RANKS];
    af_device_schedule schedule;
};

static allfold_status run_on_host(task *t, allfold_call call, task_state *next_state) {
    t->subcollective_call = call;
    t->has_subcollective = true;
    t->state = next_state;
    return af_prepare_subcollective(&t->subcollective, &t->subcollective_call, &t->context, t->job);
}

static allfold_status refuse_capture(const char *reason) {
    return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "the stream is capturing a CUDA graph, but %s",
                   reason);
}

static allfold_status begin_fallback(task *t) {
    if (t->capture_id)
        return refuse_capture("that needs at most 32 ranks of one host, each with one stream on "
                              "the device of its first stream-ordered call, and devices that can "
                              "access each other's memory");
    AF_TRY(af_ferry_board(t->job, t->comm, &t->context));
    t->fallback = t->job->series;
    return ALLFOLD_OK;
}

/* ---- Launching ----------------------------------------------------------------------------- */

static allfold_status finish_task(task *t) {
    t->state = nullptr;
    return ALLFOLD_OK;
}

/* A thread that returned first could make a call that waits for the device and blocks its peers'
 * launches, or could reuse an event that they are yet to wait for. So threads return together. */
static allfold_status finish_launches(task *t) {
    if (t->schedule.has_separate_norm) {
        const af_device_pass whole = af_get_local_pass(t->job), norm = af_get_norm_pass(&whole);
        AF_TRY(af_device_fold(t->stream, &norm));
    }
    AF_TRY(af_record_launch(t->comm->workspace, t->stream, t->capture_id));
    return t->comm->roster.arena->between_threads && !t->capture_id
               ? run_on_host(t, (allfold_call){.kind = ALLFOLD_BARRIER}, finish_task)
               : finish_task(t);
}

static task_state launch_tiles;

/* Two events alternate, since a peer may record its next one before this rank has got here. */
static allfold_status wait_for_peer_events(task *t) {
    af_workspace *w = t->comm->workspace;
    const unsigned parity = w->phase_count++ % 2;
    for (int peer = 0; peer < t->context.size; peer++)
        if (peer != t->context.rank)
            AF_TRY(w->device->driver->ordering->wait_for_event(
                t->stream, w->infos[peer].memory->phase_ends[parity]));
    return launch_tiles(t);
}

static allfold_status launch_tiles(task *t) {
    af_workspace *w = t->comm->workspace;
    af_collective_tile *tile = &t->schedule.tile;
    const int last_phase = af_get_phase_count(&tile->variant) - 1;
    while (t->tile_index < t->schedule.tile_count) {
        if (t->phase == 0)
            AF_TRY(af_load_tile_steps(&t->schedule, t->comm->lanes[0], t->tile_index));
        tile->header.first_phase = t->phase;
        tile->header.last_phase = tile->header.spins ? last_phase : t->phase;
        AF_TRY(af_launch_collective(t->stream, tile));
        if (tile->header.last_phase == last_phase) {
            t->phase = 0;
            t->tile_index++;
            continue;
        }
        t->phase++;
        if (t->synchronization == AF_WAIT_FOR_EVENTS) {
            AF_TRY(w->device->driver->ordering->record_event(
                t->stream, w->memory->phase_ends[w->phase_count % 2]));
            return run_on_host(t, (allfold_call){.kind = ALLFOLD_BARRIER}, wait_for_peer_events);
        }
        AF_TRY(af_enqueue_barrier(w, t->stream));
    }
    return finish_launches(t);
}

/* ---- Matching ------------------------------------------------------------------------------ */

static allfold_status check_peer_calls(task *t) {
    af_workspace *w = t->comm->workspace;
    const af_roster *roster = &t->comm->roster;
    size_t max_part_length = 0;
    for (int peer = 0; peer < roster->size; peer++) {
        if (!t->received[peer].can_launch)
            return begin_fallback(t);
        if (af_job_is_uneven(t->job))
            AF_TRY(af_compare_flow(af_kind_name(t->job->recipe.kind),
                                   af_get_global_rank(roster, peer), t->received[peer].send_count,
                                   af_get_own_global_rank(roster),
                                   af_flow_with(&t->schedule.work, peer).expects));
        max_part_length = af_max(max_part_length, t->received[peer].max_part_length);
    }
    t->synchronization = af_choose_synchronization(w, t->capture_id);
    af_split_into_tiles(&t->schedule, w, max_part_length, t->synchronization == AF_SPIN_IN_KERNEL);
    AF_TRY(af_order_after_last_launch(w, t->stream, t->capture_id));
    return launch_tiles(t);
}

/* The kernel is compiled first, so that no peer's kernel waits for that. */
static allfold_status match_signatures(task *t) {
    af_workspace *w = t->comm->workspace;
    if (!w->is_connected)
        return begin_fallback(t);
    if (w->memory->generation != af_get_generation(w->device))
        return af_fail(ALLFOLD_ERROR_DEVICE,
                       "%s was reset after this communicator's first stream-ordered call",
                       w->device->name);
    AF_TRY(af_check_kernel_failure(w));
    const bool can_launch = t->job->call->stream_count == 1 && t->stream.device == w->device;
    AF_TRY(af_init_device_schedule(&t->schedule, t->job, t->comm, can_launch));
    size_t max_part_length = 0;
    for (int peer = 0; peer < t->context.size; peer++) {
        t->sent[peer].send_count = af_flow_with(&t->schedule.work, peer).sends;
        max_part_length = af_max(max_part_length, t->sent[peer].send_count);
    }
    for (int peer = 0; peer < t->context.size; peer++)
        t->sent[peer] = (call_info){t->sent[peer].send_count, max_part_length, can_launch};
    return run_on_host(t,
                       (allfold_call){.kind = ALLFOLD_ALLTOALL,
                                      .in = t->sent,
                                      .out = t->received,
                                      .count = sizeof(call_info),
                                      .type = ALLFOLD_U8},
                       check_peer_calls);
}

/* ---- Connecting ---------------------------------------------------------------------------- */

static allfold_status agree_on_connection(task *t) {
    af_workspace *w = t->comm->workspace;
    AF_TRY(af_connect_workspace(w));
    return run_on_host(t,
                       (allfold_call){.kind = ALLFOLD_ALLREDUCE,
                                      .in = &w->is_connected,
                                      .out = &w->is_connected,
                                      .count = 1,
                                      .type = ALLFOLD_BOOL,
                                      .op = ALLFOLD_AND},
                       match_signatures);
}

static allfold_status start_task(task *t) {
    allfold_comm *comm = t->comm;
    if (comm->roster.size == 1 && t->job->call->stream_count == 1) {
        AF_TRY(af_ferry_alone(t->job, t->stream));
        return finish_task(t);
    }
    if (comm->relay || comm->settings.simulated || comm->roster.size == 1 ||
        comm->roster.size > AF_MAX_DEVICE_RANKS)
        return begin_fallback(t);
    if (comm->workspace)
        return match_signatures(t);
    AF_TRY(af_create_workspace(comm, t->stream.device));
    return run_on_host(t,
                       (allfold_call){.kind = ALLFOLD_ALLGATHER,
                                      .in = &comm->workspace->own_info,
                                      .out = comm->workspace->infos,
                                      .count = sizeof(af_workspace_info),
                                      .type = ALLFOLD_U8},
                       agree_on_connection);
}

/* ---- The series ---------------------------------------------------------------------------- */

static allfold_status advance_task(af_series *series, const af_job **job, bool *has_ended) {
    task *t = (task *)series;
    t->has_subcollective = false;
    if (!t->fallback)
        AF_TRY(t->state(t));
    if (t->fallback)
        return t->fallback->next(t->fallback, job, has_ended);
    *job = t->has_subcollective ? &t->subcollective : nullptr;
    *has_ended = !t->state;
    return ALLFOLD_OK;
}

static void destroy_task(af_series *series) {
    task *t = (task *)series;
    if (t->fallback)
        t->fallback->close(t->fallback);
    free(t);
}

allfold_status af_begin_device_call(af_job *job, allfold_comm *comm, const af_context *context) {
    uint64_t capture_id;
    AF_TRY(af_get_capture_id(*job->call->streams, &capture_id));
    if (!(job->call->flags & ALLFOLD_STREAM_ORDERED))
        return capture_id ? refuse_capture("flags lacks ALLFOLD_STREAM_ORDERED")
                          : af_ferry_board(job, comm, context);
    task *t = af_allocate_raw(sizeof *t);
    if (!t)
        return ALLFOLD_ERROR_MEMORY;
    memset(t, 0, offsetof(task, subcollective_call));
    t->series = (af_series){advance_task, destroy_task};
    t->comm = comm, t->job = job, t->state = start_task;
    t->context = *context, t->context.lanes = 1;
    t->stream = *job->call->streams, t->capture_id = capture_id;
    job->signature.headline.form |= AF_FORM_STREAM_ORDERED | (capture_id ? AF_FORM_CAPTURED : 0);
    job->series = &t->series;
    return ALLFOLD_OK;
}
