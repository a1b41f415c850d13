/* Between the caller's buffers and the slots: the fold of a rank's own inputs on the way out, and
 * the epilogue and the fan-out on the way in. */
#include "ferry/ferry.h"
#include "ferry/voyage.h"

static const af_parts *parts_of(const af_voyage *v, af_way way) {
    return way == AF_OUTBOUND ? &v->work.in : &v->work.out;
}

static int count_parts(const af_voyage *v, af_way way) {
    const af_side *side = af_side_of(v, way);
    return !side->buffer_count ? 0 : side->parted ? v->place.size : 1;
}

size_t af_tile_count(const af_voyage *v, af_way way, uint64_t tile, int part) {
    const size_t length = af_part_length(parts_of(v, way), part), first = tile * v->tile_length;
    return first < length ? af_min(v->tile_length, length - first) : 0;
}

/* An even call on the host has no gaps between its parts. */
size_t af_tile_pitch(const af_voyage *v, uint64_t tile) {
    return v->is_direct ? v->tile_length
                        : af_min(v->tile_length, v->longest - tile * v->tile_length);
}

bool af_rows_fit(const af_job *job) {
    return job->call->columns * job->wire_size <= af_pinned_bytes();
}

allfold_status af_ferry_alone(const af_job *job, allfold_stream stream) {
    const af_device_pass pass = af_get_local_pass(job);
    return af_device_fold(stream, &pass);
}

/* ---- Buffers that kernels at home cannot reach --------------------------------------------- */

/* Up to a pinned slot's bytes. It waits, since there is one such slot. */
static allfold_status hand_over(const af_voyage *v, allfold_stream to_stream, void *to,
                                allfold_stream from_stream, const void *from, size_t bytes) {
    AF_TRY(af_dock_need_pinned(v->home));
    AF_TRY(allfold_device_copy(from_stream, af_pinned_between(v->home), from, bytes));
    return allfold_device_copy(to_stream, to, af_pinned_between(v->home), bytes);
}

/* Folds copies of them in the yard, a piece at a time. */
static allfold_status fold_with_remote(const af_voyage *v, af_device_pass pass) {
    const af_side *in = &v->job->in;
    const allfold_stream home = v->home->streams[AF_OUTBOUND];
    const size_t room = af_pinned_bytes() / in->buffer_count / AF_LINE * AF_LINE;
    const size_t first = pass.sources.first, count = pass.count;
    void *sources[AF_MOST_OPERANDS];
    pass.sources = (af_operands){sources, .count = in->buffer_count};
    for (size_t at = 0; at < count; at += pass.count, pass.destinations.first += pass.count) {
        pass.count = af_min(count - at, room / in->size);
        for (int i = 0; i < in->buffer_count; i++) {
            char *own = sources[i] = (char *)in->buffers[i] + (first + at) * in->size;
            af_dock *dock;
            if (!(v->is_remote[AF_OUTBOUND] >> i & 1))
                continue;
            sources[i] = af_yard_of(v->home) + i * room;
            AF_TRY(af_dock_on(v->harbour, v->streams[i].device, &dock));
            AF_TRY(hand_over(v, home, sources[i], dock->streams[AF_OUTBOUND], own,
                             pass.count * in->size));
        }
        AF_TRY(af_device_fold(home, &pass));
    }
    return ALLFOLD_OK;
}

/* Copies what the first output has got. */
static allfold_status spread_to_remote(const af_voyage *v, size_t first, size_t count) {
    const af_side *out = &v->job->out;
    const size_t end = (first + count) * out->size;
    for (int i = 1; i < out->buffer_count; i++) {
        af_dock *dock;
        if (!(v->is_remote[AF_INBOUND] >> i & 1))
            continue;
        AF_TRY(af_dock_on(v->harbour, v->streams[i].device, &dock));
        for (size_t at = first * out->size; at < end; at += af_pinned_bytes())
            AF_TRY(hand_over(v, dock->streams[AF_INBOUND], (char *)out->buffers[i] + at,
                             v->home->streams[AF_INBOUND], (char *)out->buffers[0] + at,
                             af_min(af_pinned_bytes(), end - at)));
    }
    return ALLFOLD_OK;
}

/* ---- Loading ------------------------------------------------------------------------------- */

static bool is_plain(const af_side *side) {
    return side->buffer_count == 1 && !side->strides.row;
}

/* `at`: bytes into a slot. */
static allfold_status load_part(const af_voyage *v, size_t first, size_t count, size_t at,
                                char *pinned) {
    const af_job *job = v->job;
    const allfold_stream stream = v->home->streams[AF_OUTBOUND];
    const char *source = (char *)job->in.buffers[0] + first * job->in.size;
    const bool only_copies = is_plain(&job->in) && af_offers_input_unchanged(job);
    if (only_copies && pinned)
        return af_stream_copy(stream, pinned + at, source, count * job->in.size);
    AF_TRY(af_dock_need_memory(v->home));
    void *slot = af_slot_at(v->home->memory, AF_OUTBOUND) + at;
    if (only_copies)
        return af_stream_copy(stream, slot, source, count * job->in.size);
    af_device_pass pass = af_get_input_pass(job);
    pass.count = count;
    pass.sources = af_get_operands(&job->in, first);
    pass.destinations = (af_operands){&slot, .count = 1};
    AF_TRY(v->is_remote[AF_OUTBOUND] ? fold_with_remote(v, pass) : af_device_fold(stream, &pass));
    return pinned ? af_stream_copy(stream, pinned + at, slot, count * job->wire_size) : ALLFOLD_OK;
}

/* ---- Storing ------------------------------------------------------------------------------- */

static allfold_status store_part(const af_voyage *v, size_t first, size_t count, size_t at,
                                 char *pinned) {
    const af_job *job = v->job;
    const allfold_stream stream = v->home->streams[AF_INBOUND];
    const bool adds = job->call->residual && !af_owner_finishes(v);
    const bool norms = job->norm && af_rows_fit(job) && !(v->lends & AF_LENDS_NORMED);
    const bool is_there = v->lends & AF_LENDS_OUT,
               only_copies = is_plain(&job->out) && !adds && !norms;
    void *own = (char *)job->out.buffers[0] + first * job->out.size, *source = own;
    if (!is_there && !(pinned && only_copies)) {
        AF_TRY(af_dock_need_memory(v->home));
        source = af_slot_at(v->home->memory, AF_INBOUND) + at;
    }
    if (pinned)
        AF_TRY(af_stream_copy(stream, source, pinned + at, count * job->out.size));
    if (only_copies)
        return af_stream_copy(stream, own, source, count * job->out.size);

    void *reached[AF_MOST_OPERANDS];
    af_device_pass pass = af_get_copy_pass(job, job->out.size);
    pass.count = count;
    pass.sources = (af_operands){&source, .count = 1};
    pass.destinations = (af_operands){reached, 0, first, job->out.strides};
    for (int i = 0; i < job->out.buffer_count && (adds || !is_there); i++)
        if (!(v->is_remote[AF_INBOUND] >> i & 1))
            reached[pass.destinations.count++] = job->out.buffers[i];
    if (adds || norms)
        pass.in = pass.out = job->fold.out;
    if (adds)
        af_add_residual(&pass, job, first);
    if (norms)
        af_add_norm(&pass, job, first);
    AF_TRY(af_device_fold(stream, &pass));
    return spread_to_remote(v, first, count);
}

/* ---- Tiles --------------------------------------------------------------------------------- */

static allfold_status carry(const af_voyage *v, af_way way, uint64_t tile, char *pinned) {
    const size_t size = way == AF_OUTBOUND ? v->job->wire_size : v->job->out.size;
    for (int part = 0; part < count_parts(v, way); part++) {
        const size_t count = af_tile_count(v, way, tile, part);
        if (count)
            AF_TRY((way == AF_OUTBOUND ? load_part : store_part)(
                v, af_part_start(parts_of(v, way), part) + tile * v->tile_length, count,
                part * af_tile_pitch(v, tile) * size, pinned));
    }
    return ALLFOLD_OK;
}

allfold_status af_load_tile(const af_voyage *v, uint64_t tile, char *pinned) {
    return v->lends & AF_LENDS_IN ? ALLFOLD_OK : carry(v, AF_OUTBOUND, tile, pinned);
}

/* The root of a broadcast may have no output, and then its input stands in. */
allfold_status af_store_tile(const af_voyage *v, uint64_t tile, char *pinned) {
    const af_job *job = v->job;
    const bool has_it = job->recipe.kind == ALLFOLD_BROADCAST && job->in.buffer_count &&
                        job->in.buffers[0] == job->out.buffers[0];
    return has_it ? ALLFOLD_OK : carry(v, AF_INBOUND, tile, pinned);
}

allfold_status af_unload(const af_voyage *v) {
    const af_job *job = v->job;
    if (job->norm && !af_rows_fit(job)) {
        const af_device_pass whole = af_get_local_pass(job), norm = af_get_norm_pass(&whole);
        AF_TRY(af_device_fold(v->home->streams[AF_INBOUND], &norm));
    }
    return af_stream_finish(v->home->streams[AF_INBOUND]);
}
