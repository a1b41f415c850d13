#include "exec/cut.h"

/* A lane has at least this much to do, so that bringing in its thread pays. */
constexpr size_t lane_bytes = 128 * AF_KIB;

void af_cut_job(af_job *job, int size, int lanes, af_algorithm forced, bool crowded) {
    const allfold_kind kind = job->recipe.kind;
    const size_t bytes = job->call->count * job->wire_size;
    const af_algorithm algorithm = af_algorithm_for(kind, size, bytes, forced, crowded);
    job->recipe.algorithm = job->signature.headline.algorithm = algorithm;

    job->lanes = 1;
    job->carried = false;
    if (af_job_is_uneven(job)) /* no rank knows all the lengths yet */
        return;
    job->carried = af_is_carried(algorithm, bytes * (job->in.parted ? size : 1));
    if (lanes > 1 && !job->carried) {
        size_t total = bytes * af_parts_of(kind, size);
        job->lanes = (int)af_max(af_min(total / lane_bytes, lanes), 1);
    }
}

static af_parts uneven_parts(const af_side *side, size_t count, int size, size_t *offsets) {
    if (!side->parted || !side->buffer_count)
        return (af_parts){.each = count, .end = count};
    if (side->offsets)
        return (af_parts){.counts = side->counts, .offsets = side->offsets};
    size_t at = 0;
    for (int part = 0; part < size; at += side->counts[part++])
        offsets[part] = at;
    return (af_parts){.counts = side->counts, .offsets = offsets};
}

void af_cut_parts(af_work *work, int lane, size_t *offsets) {
    const af_job *job = work->job;
    const size_t count = job->call->count;
    const int size = work->plan->size;
    if (af_job_is_uneven(job)) {
        work->in = uneven_parts(&job->in, count, size, offsets);
        work->out = uneven_parts(&job->out, count, size, offsets + size);
        return;
    }
    size_t first = 0, end = count;
    if (job->lanes > 1) { /* one thread normalises a whole row */
        size_t share = af_round_up(af_divide_up(count, job->lanes),
                                   job->norm ? job->call->columns : af_granule(job));
        first = af_min(lane * share, count);
        end = af_min(first + share, count);
    }
    af_parts whole = {.origin = first, .each = end - first, .end = end};
    af_parts parted = {.origin = first, .step = count, .each = end - first, .end = SIZE_MAX};
    if (job->recipe.algorithm == AF_SHARDED)
        whole.step = whole.each =
            (af_divide_up(end - first, size) + af_granule(job) - 1) & -af_granule(job);
    work->in = job->in.parted ? parted : whole;
    work->out = job->out.parted ? parted : whole;
}

/* Each tile costs a few cache misses on flags, so tiles are as large as the slots, with two
 * exceptions when ranks run at the same time. Buffers that fit in the second-level cache should not
 * be pushed out by the ring. And where data flows one way, the taker idles until the first tile is
 * there, so there are at least a few. */
size_t af_tile_length(const af_work *work, bool crowded) {
    const af_plan *plan = work->plan;
    const af_geometry *shape = &work->channel->shape;
    size_t bytes = plan->offers_to_all ? shape->post_bytes : shape->slot_bytes;
    if (!crowded && !af_job_is_uneven(work->job)) {
        const size_t part = work->in.each * work->job->wire_size;
        if (part < 512 * AF_KIB)
            bytes = af_min(bytes, 64 * AF_KIB);
        if (!plan->has_replies && !plan->is_mutual)
            bytes = af_min(bytes, af_max(af_round_up(part / 4, 4 * AF_KIB), 24 * AF_KIB));
    }
    return bytes / work->job->wire_size;
}
