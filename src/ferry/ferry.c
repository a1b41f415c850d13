/* A voyage's start and end, and its way through pinned memory. There each tile is an ordinary call
 * on the host, by any algorithm and link, while the next is loaded and the last is stored. */
#include "ferry/ferry.h"

#include "exec/cut.h"
#include "exec/flows.h"
#include "exec/stall.h"
#include "ferry/voyage.h"

allfold_status af_prepare_subcollective(af_job *part, const allfold_call *call,
                                        const af_context *context, const af_job *whole) {
    AF_TRY(af_prepare(part, call, context));
    const af_headline own = part->signature.headline;
    af_headline *headline = &part->signature.headline;
    part->signature = whole->signature;
    headline->algorithm = own.algorithm;
    headline->form = (headline->form & ~AF_FORM_UNEVEN) | (own.form & AF_FORM_UNEVEN) |
                     (af_job_is_uneven(whole) ? AF_FORM_DEVICE_UNEVEN : 0) | AF_FORM_DEVICE;
    return ALLFOLD_OK;
}

allfold_status af_run_errand(af_voyage *v, allfold_call call, af_leg_of_voyage *step) {
    v->errand_call = call;
    v->has_errand = true;
    v->step = step;
    return af_prepare_subcollective(&v->errand, &v->errand_call, &v->context, v->job);
}

void af_cut_tiles(af_voyage *v, size_t bytes) {
    const af_job *job = v->job;
    const size_t unit = job->norm && af_rows_fit(job) ? job->call->columns : 16;
    const size_t most = bytes / job->wire_size / af_parts_of(job->recipe.kind, v->place.size);
    v->tile_length = af_max(af_min(most / unit, af_divide_up(v->longest, unit)), 1) * unit;
    v->tiles = af_max(af_divide_up(v->longest, v->tile_length), 1);
}

/* ---- Through pinned memory ----------------------------------------------------------------- */

static void lay_out_uneven(af_voyage *v, allfold_call *call) {
    af_harbour *h = v->harbour;
    for (int part = 0; part < v->place.size; part++) {
        h->offsets[part] = part * af_tile_pitch(v, v->tile);
        for (af_way way = AF_OUTBOUND; way <= AF_INBOUND; way++)
            h->counts[way][part] = af_tile_count(v, way, v->tile, part);
    }
    call->flags = ALLFOLD_UNEVEN;
    call->count = h->counts[v->job->in.parted ? AF_INBOUND : AF_OUTBOUND][0];
    call->in_counts = h->counts[AF_OUTBOUND], call->out_counts = h->counts[AF_INBOUND];
    call->in_offsets = call->out_offsets = h->offsets;
}

static allfold_status exchange(af_voyage *v, af_leg_of_voyage *step) {
    const af_job *job = v->job;
    allfold_call call = {.kind = job->recipe.kind,
                         .type = job->call->type,
                         .root = job->recipe.root,
                         .in = af_pinned_slot(v->home, AF_OUTBOUND, v->tile),
                         .out = af_pinned_slot(v->home, AF_INBOUND, v->tile),
                         .count = af_tile_pitch(v, v->tile)};
    if (af_job_is_uneven(job))
        lay_out_uneven(v, &call);
    if (af_shape_of(call.kind).reduces) {
        call.out_type = job->call->out_type, call.op = job->call->op;
        /* All later subcollectives are tiles too. */
        v->context.prefolded_extra_inputs = job->signature.detail.extra_inputs;
    }
    return af_run_errand(v, call, step);
}

static allfold_status after_exchange(af_voyage *v);

/* The tile has been loaded, and the slots of its neighbours are free, once both streams are idle.
 */
static allfold_status send_tile(af_voyage *v) {
    const uint64_t tile = v->tile;
    AF_TRY(af_stream_finish(v->home->streams[AF_OUTBOUND]));
    if (tile > 1)
        AF_TRY(af_stream_finish(v->home->streams[AF_INBOUND]));
    if (tile + 1 < v->tiles)
        AF_TRY(af_load_tile(v, tile + 1, af_pinned_slot(v->home, AF_OUTBOUND, tile + 1)));
    if (tile > 0)
        AF_TRY(af_store_tile(v, tile - 1, af_pinned_slot(v->home, AF_INBOUND, tile - 1)));
    if (tile < v->tiles)
        return exchange(v, after_exchange);
    v->step = nullptr;
    return af_unload(v);
}

static allfold_status after_exchange(af_voyage *v) {
    v->tile++;
    return send_tile(v);
}

/* Eight tiles hide most of the copies, if each is worth its calls. */
allfold_status af_go_by_host(af_voyage *v) {
    const size_t bytes =
        v->longest * v->job->wire_size * af_parts_of(v->job->recipe.kind, v->place.size);
    af_cut_tiles(v, af_min(af_max(bytes / 8, 256 * AF_KIB), af_pinned_bytes()));
    AF_TRY(af_dock_need_pinned(v->home));
    AF_TRY(af_load_tile(v, 0, af_pinned_slot(v->home, AF_OUTBOUND, 0)));
    return send_tile(v);
}

/* ---- Setting out --------------------------------------------------------------------------- */

static size_t card_bytes(const af_voyage *v) {
    return v->comm->relay ? offsetof(af_card, is_willing) : sizeof(af_card);
}

static af_card *card_at(const af_voyage *v, af_card *cards, int peer) {
    return (af_card *)((char *)cards + peer * card_bytes(v));
}

static allfold_status after_cards(af_voyage *v) {
    for (int peer = 0; peer < v->place.size && af_job_is_uneven(v->job); peer++) {
        const af_card *card = card_at(v, v->harbour->taken, peer);
        AF_TRY(af_compare_flow(af_kind_name(v->job->recipe.kind), peer, card->sends, v->place.rank,
                               af_flow_with(&v->work, peer).expects));
        v->longest = af_max(v->longest, card->longest);
    }
    return (v->comm->relay ? af_go_by_host : af_go_directly)(v);
}

static allfold_status trade_cards(af_voyage *v) {
    const uint64_t longest = af_balance_of(&v->work).longest;
    if (!v->comm->relay)
        AF_TRY(af_write_cards(v));
    for (int peer = 0; peer < v->place.size; peer++) {
        card_at(v, v->harbour->given, peer)->sends = af_flow_with(&v->work, peer).sends;
        card_at(v, v->harbour->given, peer)->longest = longest;
    }
    return af_run_errand(v,
                         (allfold_call){.kind = ALLFOLD_ALLTOALL,
                                        .in = v->harbour->given,
                                        .out = v->harbour->taken,
                                        .count = card_bytes(v),
                                        .type = ALLFOLD_U8},
                         after_cards);
}

static uint32_t find_remote(const af_voyage *v, af_way way) {
    const af_side *side = af_side_of(v, way);
    uint32_t found = 0;
    for (int i = 1; i < side->buffer_count && v->stream_count > 1 && side->length; i++)
        found |= (uint32_t)!AF_DRIVE(v->streams->device, reaches, v->streams[i].device,
                                     (char *)side->buffers[i] + (side->length - 1) * side->size)
                 << i;
    return found;
}

static allfold_status set_out(af_voyage *v) {
    const af_job *job = v->job;
    const bool reduces = af_shape_of(job->recipe.kind).reduces;
    AF_TRY(af_harbour_open(v->comm));
    v->harbour = v->comm->harbour;
    AF_TRY(af_dock_on(v->harbour, v->streams->device, &v->home));
    for (af_way way = AF_OUTBOUND; way <= AF_INBOUND; way++)
        v->is_remote[way] = find_remote(v, way);
    if (v->place.size == 1 && reduces && !v->is_remote[AF_OUTBOUND] && !v->is_remote[AF_INBOUND]) {
        v->step = nullptr;
        AF_TRY(af_ferry_alone(job, v->home->streams[AF_INBOUND]));
        return af_stream_finish(v->home->streams[AF_INBOUND]);
    }
    v->work = (af_work){job, &v->place, .in = {.each = job->call->count, .end = job->call->count}};
    v->work.out = v->work.in;
    if (af_is_parted(job->recipe.kind))
        af_cut_parts(&v->work, 0, v->harbour->starts);
    v->longest = af_job_is_uneven(job) ? 0 : job->call->count;
    return v->comm->relay && !af_job_is_uneven(job) ? af_go_by_host(v) : trade_cards(v);
}

/* ---- The series ---------------------------------------------------------------------------- */

static void end_stream_wait(af_voyage *v) {
    if (v->awaits_streams)
        atomic_fetch_sub(&af_device_wait_count, 1);
    v->awaits_streams = false;
}

/* A simulation's clock does not wait for a device, so there it is the other way round. */
static allfold_status await_streams(af_voyage *v) {
    if (!v->awaits_streams)
        atomic_fetch_add(&af_device_wait_count, 1);
    v->awaits_streams = true;
    for (bool has_passed = true; has_passed && v->passed < v->stream_count;
         v->passed += has_passed) {
        if (v->comm->settings.simulated)
            AF_TRY(af_stream_finish(v->streams[v->passed]));
        AF_TRY(AF_DRIVE(v->streams[v->passed].device, poll, v->events[v->passed], &has_passed));
    }
    if (v->passed < v->stream_count)
        return ALLFOLD_OK;
    end_stream_wait(v);
    return set_out(v);
}

static allfold_status next(af_series *series, const af_job **job, bool *has_ended) {
    af_voyage *v = (af_voyage *)series;
    v->has_errand = false;
    AF_TRY(v->step(v));
    *job = v->has_errand ? &v->errand : nullptr;
    if ((*has_ended = !v->step))
        v->harbour = nullptr; /* its streams are idle */
    return ALLFOLD_OK;
}

static void close_voyage(af_series *series) {
    af_voyage *v = (af_voyage *)series;
    af_error error;
    end_stream_wait(v);
    af_error_save(&error, ALLFOLD_ERROR_DEVICE);
    for (const af_dock *dock = v->harbour ? v->harbour->docks : nullptr; dock; dock = dock->next)
        for (af_way way = AF_OUTBOUND; way <= AF_INBOUND; way++)
            if (af_is_dock_valid(dock) && dock->streams[way].handle &&
                af_stream_finish(dock->streams[way]) != ALLFOLD_OK)
                af_error_raise(&error); /* the call's own message stays */
    for (int i = 0; i < v->stream_count && v->events[i]; i++)
        AF_DRIVE(v->streams[i].device, forget, v->events[i]);
    free(v);
}

allfold_status af_ferry_board(af_job *job, allfold_comm *comm, const af_context *context) {
    af_voyage *v = af_allocate(1, sizeof *v);
    if (!v)
        return ALLFOLD_ERROR_MEMORY;
    v->series = (af_series){next, close_voyage};
    v->comm = comm, v->job = job, v->step = await_streams;
    v->context = *context, v->context.lanes = 1;
    v->place = (af_plan){.rank = context->rank, .size = context->size};
    for (; v->stream_count < job->call->stream_count; v->stream_count++) {
        const allfold_stream stream = v->streams[v->stream_count] =
            job->call->streams[v->stream_count];
        const allfold_status status =
            stream.device->driver->mark(stream, &v->events[v->stream_count]);
        if (status != ALLFOLD_OK) {
            close_voyage(&v->series);
            return status;
        }
    }
    job->series = &v->series;
    return ALLFOLD_OK;
}
