/* The algorithm, the tiles and the steps of a stream-ordered call. */
#include "stream_ordered/schedule.h"

#include "exec/cut.h"
#include "ferry/passes.h"

enum { ALIGNMENT_ELEMENTS = 16, SLOT_ALIGNMENT_BYTES = 256, SHORT_TABLE_LENGTH = 8 };

/* In full, a rank writes its whole input to every peer, and synchronizes once. Sharded, it writes
 * about twice its input in all, and synchronizes twice. */
static af_algorithm choose_algorithm(const af_job *job, int size, af_algorithm forced) {
    constexpr size_t max_full_bytes = AF_KIB * AF_KIB;
    const size_t total_bytes = job->call->count * job->wire_size * size;
    const af_algorithm best = size == 2 || total_bytes <= max_full_bytes ? AF_FULL : AF_SHARDED;
    return af_algorithm_for(job->recipe.kind, size, 0, forced ? forced : best, false);
}

static size_t get_slot_bytes(int size) {
    return af_workspace_settings.area_bytes / size / SLOT_ALIGNMENT_BYTES * SLOT_ALIGNMENT_BYTES;
}

static void split_into_parts(af_device_schedule *s) {
    const size_t count = s->job->call->count;
    af_parts whole = {.each = count, .end = count};
    if (s->recipe.algorithm == AF_SHARDED)
        whole.step = whole.each = af_round_up(af_divide_up(count, s->ranks.size), s->unit_length);
    s->work = (af_work){.job = s->job, .plan = &s->ranks, .in = whole, .out = whole};
    if (af_is_parted(s->recipe.kind))
        af_cut_parts(&s->work, 0, s->part_offsets);
}

static uint8_t get_table_length(int count, int max_count) {
    return count <= SHORT_TABLE_LENGTH ? SHORT_TABLE_LENGTH : max_count;
}

static bool has_strides(const af_device_pass *pass) {
    return pass->sources.strides.column || pass->destinations.strides.column ||
           pass->residual.strides.column || pass->normed.strides.column;
}

static void choose_variant(af_device_schedule *s) {
    const af_job *job = s->job;
    const bool reduces = af_shape_of(s->recipe.kind).reduces;
    af_device_pass from_input = af_get_input_pass(job), from_offers = s->tile.pass;
    from_input.sources.count = (int)af_max(job->in.buffer_count, 1);
    from_offers.sources.count = reduces ? s->ranks.size : 1;
    af_device_pass from_replies = af_get_norm_pass(&from_offers);
    s->tile.variant = (af_collective_variant){
        .from_input = af_get_fold_variant(&from_input),
        .from_offers = af_get_fold_variant(&from_offers),
        .from_replies = s->recipe.algorithm == AF_SHARDED ? af_get_fold_variant(&from_replies)
                                                          : (af_fold_variant){},
        .rank_capacity = get_table_length(s->ranks.size, AF_MAX_DEVICE_RANKS),
        .buffer_capacity = get_table_length(
            (int)af_max(job->in.buffer_count, job->out.buffer_count), AF_MOST_OPERANDS),
        .offer_count = from_offers.sources.count,
        .has_one_input = from_input.sources.count == 1,
        .has_strides = has_strides(&s->tile.pass)};
}

allfold_status af_init_device_schedule(af_device_schedule *s, const af_job *job,
                                       const allfold_comm *comm, bool compiles) {
    const int size = comm->roster.size;
    s->job = job;
    s->ranks = (af_plan){.rank = comm->roster.rank, .size = size};
    s->recipe = job->recipe;
    s->recipe.algorithm = choose_algorithm(job, size, comm->settings.algorithm);
    /* With this, a rank's own operand goes through a slot too, so all sources lie alike. */
    s->recipe.prefolds = af_shape_of(s->recipe.kind).reduces;

    s->tile.slot_bytes = get_slot_bytes(size);
    s->tile.pass = af_get_local_pass(job);
    s->has_separate_norm = job->norm && job->call->columns * job->wire_size > s->tile.slot_bytes;
    if (s->has_separate_norm)
        s->tile.pass.normed = (af_operands){};
    s->unit_length = s->tile.pass.normed.count ? job->call->columns : ALIGNMENT_ELEMENTS;
    split_into_parts(s);
    choose_variant(s);
    return compiles ? af_get_program(comm->workspace->device, &af_collective_program,
                                     &s->tile.variant, &s->tile.program)
                    : ALLFOLD_OK;
}

void af_split_into_tiles(af_device_schedule *s, const af_workspace *w, size_t max_part_length,
                         bool spins) {
    af_collective_tile *tile = &s->tile;
    const size_t wire_size = s->job->wire_size;
    s->tile_length = tile->slot_bytes / wire_size / s->unit_length * s->unit_length;
    s->tile_count = af_divide_up(max_part_length, s->tile_length);

    const size_t length = af_max(af_min(max_part_length, s->tile_length), 1);
    const size_t block_count =
        af_min(af_divide_up(length * wire_size, af_workspace_settings.chunk_bytes),
               spins ? w->max_spinning_blocks : AF_MAX_BLOCKS);
    const size_t chunk_length = af_round_up(af_divide_up(length, block_count), s->unit_length);
    tile->block_count = (int)af_divide_up(length, chunk_length);
    tile->lanes =
        af_lanes_for(af_divide_up(chunk_length, af_get_group_length(tile->variant.from_offers)),
                     af_get_max_collective_lanes(&tile->variant));
    tile->workspaces = w->addresses;
    tile->header = (af_collective_header){
        .workspace = w->memory->address,
        .status = w->memory->status_on_device,
        .chunk_length = chunk_length,
        .area_bytes = af_workspace_settings.area_bytes,
        .normed = tile->pass.normed.count ? s->job->call->normed : nullptr,
        .tag = af_get_call_number(w->roster, s->recipe.kind) % (1U << AF_TAG_BITS),
        .rank = s->ranks.rank,
        .size = s->ranks.size,
        .spins = spins,
        .is_system_scope = w->is_system_scope};
}

/* ---- Steps --------------------------------------------------------------------------------- */

/* A slot lies at its reader, so an offer to all is written to each rank that reads it. */
static uint32_t get_reader_mask(const af_device_schedule *s) {
    const af_shape shape = af_shape_of(s->recipe.kind);
    if (shape.root_out)
        return 1U << s->recipe.root;
    const uint32_t all = UINT32_MAX >> (32 - s->ranks.size);
    return shape.reduces ? all : all & ~(1U << s->ranks.rank);
}

static bool copies_onto_itself(const af_job *job, const af_kernel_step *step) {
    const size_t columns = job->call->columns;
    return step->reads_input && step->writes_output &&
           (char *)job->in.buffers[0] + af_side_offset(&job->in, columns, step->in_first) ==
               (char *)job->out.buffers[0] + af_side_offset(&job->out, columns, step->out_first) &&
           job->in.strides.row == job->out.strides.row &&
           job->in.strides.column == job->out.strides.column;
}

static af_kernel_step encode_step(const af_device_schedule *s, const af_step *step, int phase,
                                  size_t first) {
    const size_t part_length =
        af_part_length(step->measure == AF_INPUT ? &s->work.in : &s->work.out, step->part);
    af_kernel_step encoded = {
        .in_first = af_part_start(&s->work.in, step->part) + first,
        .out_first = af_part_start(&s->work.out, step->part) + first,
        .count = first < part_length ? af_min(part_length - first, s->tile_length) : 0,
        .phase = phase,
        .reads_input = step->slots[0].space == AF_INPUT,
        .first_source = step->slots[0].peer};
    for (int i = 0; i < step->destination_count; i++) {
        const af_slot slot = step->slots[step->source_count + i];
        if (slot.space == AF_OUTPUT)
            encoded.writes_output = true;
        else
            encoded.peer_mask |= slot.space == AF_TO_ALL ? get_reader_mask(s) : 1U << slot.peer;
    }
    return encoded;
}

allfold_status af_load_tile_steps(af_device_schedule *s, af_lane *lane, uint64_t tile_index) {
    const af_plan *plan = af_lane_plan(lane, s->recipe);
    if (!plan)
        return ALLFOLD_ERROR_MEMORY;
    int step_count = 0;
    for (int phase = 0; phase < AF_STAGES; phase++) {
        for (int i = plan->starts[phase]; i < plan->starts[phase + 1]; i++) {
            const af_kernel_step step =
                encode_step(s, &plan->steps[i], phase, tile_index * s->tile_length);
            if (step.count && !copies_onto_itself(s->job, &step))
                s->tile.steps[step_count++] = step;
        }
    }
    s->tile.header.step_count = step_count;
    return ALLFOLD_OK;
}
