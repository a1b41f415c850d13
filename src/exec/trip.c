#include "exec/trip.h"

#include "exec/cut.h"

af_demand af_demand_of(const af_job *job, size_t longest) {
    const af_shape shape = af_shape_of(job->recipe.kind);
    const bool typed = shape.reduces && !job->fold.combine;
    const size_t raw_size = af_max(job->wire_size, 1); /* a barrier has none */
    return (af_demand){job->recipe.kind,
                       job->recipe.root,
                       af_job_is_uneven(job),
                       longest,
                       raw_size,
                       typed ? af_types[job->fold.accumulator].size : raw_size};
}

/* ---- Beginning ----------------------------------------------------------------------------- */

static void choose_folds(af_trip *t) {
    const af_fold *whole = &t->work.job->fold;
    for (int from_wide = 0; from_wide < 2; from_wide++) {
        for (int to_wide = 0; to_wide < 2; to_wide++) {
            af_fold *fold = &t->folds[from_wide][to_wide];
            if (whole->combine) {
                *fold = *whole;
                continue;
            }
            const allfold_type wide = whole->accumulator;
            af_fold_set(fold, whole->isa, from_wide ? wide : whole->in, whole->op,
                        to_wide ? wide : whole->out, to_wide ? 0 : whole->divisor);
        }
    }
}

static size_t part_length_in(const af_trip *t, size_t tile_length) {
    if (af_is_parted(t->route->itinerary.kind) || t->route->parts == 1)
        return tile_length;
    return af_round_up(af_divide_up(tile_length, t->route->parts), af_granule(t->work.job));
}

static bool stages_output(const af_job *job) {
    return job->out.buffer_count > 1 || job->out.strides.row || job->call->residual || job->norm;
}

/* How many parts each store holds. */
static void measure_stores(const af_trip *t, size_t parts[AF_OUT + 1]) {
    const af_job *job = t->work.job;
    const bool parted = af_is_parted(job->recipe.kind);
    for (int pool = 0; pool < AF_POOLS; pool++)
        parts[pool] = t->route->pools[pool];
    parts[AF_IN] = parts[AF_OUT] = 0;
    if (job->in.buffer_count && !(job->may_lend & AF_LENDS_IN))
        parts[AF_IN] = parted && !job->in.parted ? 1 : t->route->parts;
    if (job->out.buffer_count && stages_output(job))
        parts[AF_OUT] = parted && !job->out.parted ? 1 : t->route->parts;
}

static allfold_status lay_out_frames(af_trip *t) {
    const size_t each = part_length_in(t, af_min(t->tile_length, t->longest));
    const size_t frames = af_min(t->pipeline.depth, t->pipeline.tiles);
    size_t parts[AF_OUT + 1], starts[AF_OUT + 1];
    size_t bytes = af_round_up(t->route->starts[t->route->phases] * sizeof(af_transfer), AF_LINE);
    measure_stores(t, parts);
    for (int store = 0; store <= AF_OUT; store++) {
        starts[store] = bytes;
        bytes += af_round_up(parts[store] * each * t->sizes[store], AF_LINE);
    }
    if (frames * bytes > t->capacity) {
        free(t->memory);
        t->memory = af_allocate_lines(frames * bytes);
        t->capacity = t->memory ? frames * bytes : 0;
        if (!t->memory)
            return ALLFOLD_ERROR_MEMORY;
    }
    for (size_t i = 0; i < frames; i++) {
        t->frames[i].transfers = (af_transfer *)(t->memory + i * bytes);
        for (int store = 0; store <= AF_OUT; store++)
            t->frames[i].stores[store] =
                parts[store] ? t->memory + i * bytes + starts[store] : nullptr;
    }
    return ALLFOLD_OK;
}

allfold_status af_trip_begin(af_trip *t, const af_work *work, const af_route *route,
                             const af_estimate *estimate, size_t longest) {
    const af_job *job = work->job;
    t->work = *work;
    t->route = route;
    t->longest = longest;
    t->tile_length = estimate->tile_length;
    t->pipeline = (af_pipeline){af_max(af_divide_up(longest, t->tile_length), 1), route->phases,
                                .depth = estimate->depth};
    t->sizes[AF_IN] = t->sizes[AF_RAW] = job->wire_size;
    t->sizes[AF_WIDE] = af_demand_of(job, longest).wide_size;
    t->sizes[AF_OUT] = t->sizes[AF_DONE] = job->out.size;
    if (af_shape_of(job->recipe.kind).reduces)
        choose_folds(t);
    return lay_out_frames(t);
}

/* ---- Addresses ----------------------------------------------------------------------------- */

static const af_parts *parts_of(const af_trip *t, af_store store) {
    const bool is_in = store < AF_POOLS ? t->work.job->in.parted : store == AF_IN;
    return is_in ? &t->work.in : &t->work.out;
}

/* The elements that this tile has in `count` parts from `part` on. */
static size_t length_of(const af_trip *t, const af_frame *f, af_store store, int part, int count) {
    size_t start = part * f->each, end = f->length;
    if (af_is_parted(t->route->itinerary.kind)) {
        start = f->first;
        end = af_part_length(parts_of(t, store), part);
    }
    return start < end ? af_min(count * f->each, end - start) : 0;
}

static char *address_of(const af_trip *t, const af_frame *f, af_operand operand, int part) {
    const size_t size = t->sizes[operand.store];
    if (operand.store < AF_POOLS)
        return f->stores[operand.store] + operand.index * f->each * size;
    const af_side *side = operand.store == AF_IN ? &t->work.job->in : &t->work.job->out;
    const bool parted = af_is_parted(t->route->itinerary.kind);
    if (f->stores[operand.store])
        return f->stores[operand.store] + (parted && !side->parted ? 0 : part * f->each * size);
    const size_t start = parted ? af_part_start(parts_of(t, operand.store), part) : part * f->each;
    return (char *)side->buffers[0] + (start + f->first) * size;
}

/* ---- Phases -------------------------------------------------------------------------------- */

static void stage(af_trip *t, const af_frame *f, af_store store) {
    const af_side *side = store == AF_IN ? &t->work.job->in : &t->work.job->out;
    for (int part = 0; f->stores[store] && part < (side->parted ? t->route->parts : 1); part++) {
        const size_t length = length_of(t, f, store, part, side->parted ? 1 : t->route->parts);
        t->work.staged = address_of(t, f, (af_operand){.store = store}, part);
        if (length)
            af_run_staged(&t->work, store == AF_IN, part, f->first, af_min(length, f->length));
    }
}

static void compute(const af_trip *t, const af_frame *f, const af_leg *leg, size_t length) {
    const af_operand *operands = t->route->operands + leg->operands;
    const int count = leg->operand_count - 1;
    void *destination = address_of(t, f, operands[count], leg->part);
    for (int i = 0; i < count; i++)
        t->work.sources[i] = address_of(t, f, operands[i], leg->part);
    if (leg->action == AF_COPY)
        af_move(t->work.sources[0], &destination, 1, length * t->sizes[AF_OUT]);
    else
        af_fold_run(&t->folds[operands[0].store == AF_WIDE][operands[count].store == AF_WIDE],
                    &(af_pass){t->work.sources, &destination, count, 1, .count = length});
}

static void run_legs(af_trip *t, af_frame *f, int phase, bool greets) {
    const af_route *route = t->route;
    for (int i = route->starts[phase]; i < route->starts[phase + 1]; i++) {
        const af_leg *leg = &route->legs[i];
        af_transfer transfer = {.pending = &f->pending[leg->due]};
        if (leg->parts) {
            const af_operand operand = route->operands[leg->operands];
            const size_t length = length_of(t, f, operand.store, leg->part, leg->parts);
            if (length && leg->action < AF_SEND)
                compute(t, f, leg, length);
            if (!length || leg->action < AF_SEND)
                continue;
            transfer.data = address_of(t, f, operand, leg->part);
            transfer.bytes = length * t->sizes[operand.store];
        } else if (!greets) {
            continue;
        }
        f->transfers[i] = transfer;
        af_mesh_post(t->mesh, leg->peer, leg->action == AF_SEND, &f->transfers[i]);
    }
}

/* The root of a broadcast may have no output, and then its input stands in. */
static bool delivers(const af_job *job) {
    return job->recipe.kind != ALLFOLD_BROADCAST || !job->in.buffer_count ||
           job->in.buffers[0] != job->out.buffers[0];
}

static bool take_turn(af_trip *t) {
    af_pipeline *pipeline = &t->pipeline;
    if (pipeline->oldest == pipeline->tiles)
        return false;
    const uint64_t tile = af_pipeline_turn(pipeline);
    const int phase = pipeline->next[tile % pipeline->depth];
    af_frame *f = &t->frames[tile % pipeline->depth];
    if (f->pending[phase])
        return false;
    const int64_t before = t->timed ? af_now() : 0;
    if (phase == 0) {
        f->first = tile * t->tile_length;
        f->length = af_min(t->tile_length, t->longest - f->first);
        f->each = part_length_in(t, f->length);
        stage(t, f, AF_IN);
    }
    run_legs(t, f, phase, tile == 0);
    if (phase == pipeline->phases - 1 && delivers(t->work.job))
        stage(t, f, AF_OUT);
    af_pipeline_step(pipeline, tile);
    t->working += t->timed ? af_now() - before : 0;
    return true;
}

/* What a phase has posted goes out before the next one starts to fold. */
allfold_status af_trip_advance(af_trip *t, bool *moved) {
    bool turned = take_turn(t);
    *moved |= turned;
    AF_TRY(af_mesh_advance(t->mesh, moved));
    if (!turned)
        *moved |= take_turn(t);
    return ALLFOLD_OK;
}
