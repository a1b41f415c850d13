/* Ranks of one host whose devices reach each other run the host's plan on device memory. Threads
 * lend their own buffers. Processes use each other's slots, since CUDA leaves it undefined to free
 * a buffer that another process has open. For each tile:
 *
 *     load | all are able | the plan's steps that take | all have taken | store
 */
#include "ferry/voyage.h"

static bool is_between_threads(const af_voyage *v) {
    return v->comm->roster.arena->between_threads || v->place.size == 1;
}

static char *start_of(const af_side *side, const af_parts *parts, int part) {
    return side->length ? (char *)side->buffers[0] + af_part_start(parts, part) * side->size
                        : nullptr;
}

allfold_status af_write_cards(af_voyage *v) {
    const af_job *job = v->job;
    af_card card = {.is_willing = v->place.size <= AF_MOST_OPERANDS};
    if (is_between_threads(v)) {
        card.lends = job->may_lend & ~(af_rows_fit(job) ? 0 : AF_LENDS_NORMED);
        card.device = v->streams->device;
    } else {
        card.is_willing = card.is_willing && af_dock_export(v->home);
        card.ticket = v->home->ticket;
    }
    card.needs_slots = (job->in.buffer_count && !(card.lends & AF_LENDS_IN)) ||
                       (job->out.buffer_count && !(card.lends & AF_LENDS_OUT));
    if (card.is_willing && card.needs_slots)
        AF_TRY(af_dock_need_memory(v->home));
    card.memory = card.needs_slots ? v->home->memory : nullptr;
    card.out = start_of(&job->out, &v->work.out, 0);
    card.normed = job->call->normed;
    for (int peer = 0; peer < v->place.size; peer++) {
        card.in = start_of(&job->in, &v->work.in, peer);
        v->harbour->given[peer] = card;
    }
    return ALLFOLD_OK;
}

static bool open_window(af_voyage *v, int peer) {
    af_card *card = &v->harbour->taken[peer];
    allfold_device *own = v->streams->device;
    if (!is_between_threads(v))
        return (card->memory = af_harbour_import(v->harbour, peer, own, &card->ticket));
    const void *const used[] = {
        card->memory, card->lends & AF_LENDS_IN && card->sends ? card->in : nullptr,
        card->lends & AF_LENDS_OUT && !af_is_parted(v->job->recipe.kind) ? card->out : nullptr,
        card->lends & AF_LENDS_NORMED ? card->normed : nullptr};
    for (size_t i = 0; i < AF_LENGTH(used); i++)
        if (used[i] && !AF_DRIVE(own, reaches, card->device, used[i]))
            return false;
    return true;
}

/* ---- The plan's steps ---------------------------------------------------------------------- */

/* `at`: elements into the tile. */
static void *source_at(const af_voyage *v, int peer, size_t at) {
    const af_card *card = &v->harbour->taken[peer];
    const size_t size = v->job->wire_size, part = v->job->in.parted ? v->place.rank : 0;
    return card->lends & AF_LENDS_IN
               ? card->in + (v->tile * v->tile_length + at) * size
               : af_slot_at(card->memory, AF_OUTBOUND) + (part * v->tile_length + at) * size;
}

static void *destination_at(const af_voyage *v, int peer, int part, size_t at) {
    const af_card *card = &v->harbour->taken[peer];
    const af_side *out = &v->job->out;
    if (!(card->lends & AF_LENDS_OUT))
        return af_slot_at(card->memory, AF_INBOUND) +
               ((out->parted ? part : 0) * v->tile_length + at) * out->size;
    return (out->parted ? start_of(out, &v->work.out, part) : card->out) +
           (v->tile * v->tile_length + at) * out->size;
}

/* The kernel reads the first destination back, and the plan has this rank's own last. */
static allfold_status fold(const af_voyage *v, const af_step *step, size_t at, size_t count) {
    void *sources[AF_MOST_OPERANDS], *destinations[AF_MOST_OPERANDS], *normeds[AF_MOST_OPERANDS];
    af_device_pass pass = af_pass_over_ranks(v->job);
    const size_t first = v->tile * v->tile_length + at;
    pass.count = count;
    pass.sources = (af_operands){sources, .count = step->source_count};
    pass.destinations = (af_operands){destinations, .count = step->destination_count};
    if (af_owner_finishes(v)) {
        af_add_residual(&pass, v->job, first);
        af_add_norm(&pass, v->job, first);
    }
    pass.normed = (af_operands){normeds, .first = first};
    for (int i = 0; i < step->source_count; i++)
        sources[i] = source_at(v, step->slots[i].peer, at);
    for (int i = 0; i < step->destination_count; i++) {
        const int peer = step->slots[step->source_count + step->destination_count - 1 - i].peer;
        destinations[i] = destination_at(v, peer, step->part, at);
        if (v->harbour->taken[peer].lends & AF_LENDS_NORMED)
            normeds[pass.normed.count++] = v->harbour->taken[peer].normed;
    }
    return af_device_fold(v->home->streams[AF_INBOUND], &pass);
}

static allfold_status run_step(const af_voyage *v, const af_plan *plan, const af_step *step) {
    const af_job *job = v->job;
    size_t at = 0, count = af_tile_count(v, step->measure == AF_INPUT ? AF_OUTBOUND : AF_INBOUND,
                                         v->tile, step->part);
    if (job->recipe.kind == ALLFOLD_REDUCE || job->recipe.kind == ALLFOLD_ALLREDUCE) {
        const bool by_rows = job->norm && af_rows_fit(job) && af_owner_finishes(v);
        const size_t shard = af_round_up(af_divide_up(count, plan->size),
                                         by_rows ? job->call->columns : 2 * AF_LINE);
        at = af_min(step->part * shard, count);
        count = af_min(shard, count - at);
    }
    if (!count)
        return ALLFOLD_OK;
    if (step->verb == AF_FOLD)
        return fold(v, step, at, count);
    return af_stream_copy(v->home->streams[AF_INBOUND],
                          destination_at(v, plan->rank, step->part, 0),
                          source_at(v, step->slots->peer, 0), count * job->out.size);
}

/* Loading has made the offers, and replies go straight to their place. */
static allfold_status run_steps(const af_voyage *v) {
    af_recipe recipe = v->job->recipe;
    recipe.prefolds = false;
    const af_plan *plan = af_lane_plan(v->comm->lanes[0], recipe);
    if (!plan)
        return ALLFOLD_ERROR_MEMORY;
    for (const af_step *step = plan->steps; step < plan->steps + plan->starts[AF_COLLECT]; step++) {
        const af_space space = step->slots[step->source_count].space;
        if (space != AF_TO && space != AF_TO_ALL)
            AF_TRY(run_step(v, plan, step));
    }
    return ALLFOLD_OK;
}

static allfold_status blame(const af_voyage *v) {
    af_roster *roster = &v->comm->roster;
    int rank = 0;
    while (rank < roster->size - 1 &&
           af_observe(&af_roster_entry(roster, rank)->standing) < AF_FAILING)
        rank++;
    return af_roster_blame(roster, rank, af_kind_name(v->job->recipe.kind));
}

/* A thread that fails waits for this visit, so it ends only when the kernels have. */
static allfold_status take(const af_voyage *v) {
    af_roster *roster = &v->comm->roster;
    const bool may_visit = af_visit_begin(roster);
    af_error error;
    af_error_save(&error, may_visit ? run_steps(v) : ALLFOLD_OK);
    const allfold_status finished = af_stream_finish(v->home->streams[AF_INBOUND]);
    af_visit_end(roster);
    return !may_visit ? blame(v) : error.status ? af_error_raise(&error) : finished;
}

/* ---- The steps of the voyage --------------------------------------------------------------- */

static af_leg_of_voyage after_loading, after_taking;

static allfold_status agree(af_voyage *v, af_leg_of_voyage *step) {
    return af_run_errand(v,
                         (allfold_call){.kind = ALLFOLD_ALLREDUCE,
                                        .in = &v->is_able,
                                        .out = &v->is_able,
                                        .count = 1,
                                        .type = ALLFOLD_BOOL,
                                        .op = ALLFOLD_AND},
                         step);
}

static allfold_status load(af_voyage *v) {
    if (v->is_able && !(v->lends & AF_LENDS_IN)) {
        AF_TRY(af_load_tile(v, v->tile, nullptr));
        AF_TRY(af_stream_finish(v->home->streams[AF_OUTBOUND]));
    }
    if (v->tile > 0)
        AF_TRY(af_stream_finish(v->home->streams[AF_INBOUND]));
    v->home->is_spoilt = !is_between_threads(v);
    return agree(v, after_loading);
}

static allfold_status after_loading(af_voyage *v) {
    if (!v->is_able) {
        v->home->is_spoilt = v->is_direct = false;
        v->lends = 0;
        return af_go_by_host(v);
    }
    AF_TRY(take(v));
    return agree(v, after_taking);
}

static allfold_status after_taking(af_voyage *v) {
    v->home->is_spoilt = false;
    AF_TRY(af_store_tile(v, v->tile, nullptr));
    if (++v->tile < v->tiles)
        return load(v);
    v->step = nullptr;
    return af_unload(v);
}

allfold_status af_go_directly(af_voyage *v) {
    bool needs_slots = false;
    for (int peer = 0; peer < v->place.size; peer++) {
        if (!v->harbour->taken[peer].is_willing)
            return af_go_by_host(v);
        needs_slots |= v->harbour->taken[peer].needs_slots;
    }
    v->is_direct = true;
    v->is_able = 1;
    v->lends = v->harbour->given->lends;
    for (int peer = 0; peer < v->place.size && v->is_able; peer++)
        v->is_able = peer == v->place.rank || open_window(v, peer);
    af_cut_tiles(v, needs_slots ? af_slot_bytes : SIZE_MAX);
    return load(v);
}
