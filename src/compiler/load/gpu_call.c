/* A call of a kernel on a GPU. */
#include <string.h>

#include "compiler/load/module.h"

enum { WORD = 16, PASSES_FOR_TEAMS = 4096 };

/* Blocks are made fewer until their scratch in global memory is no more than this. */
constexpr size_t most_scratch_bytes = 256 << 20;

typedef struct gpu_call {
    interpreter in;
    const kernel_call *call;
    gpu_module *module;
    allfold_stream stream;
    gpu_buffer *taken;
    bool has_host_arrays;
    uint64_t *report; /* a failed check's code, and then a launch's outputs */
    char *scratch;    /* for the blocks and lanes of any launch */
    size_t scratch_bytes;
} gpu_call;

static void *take(gpu_call *g, size_t bytes) {
    return gpu_take(g->in.context, g->module, g->stream, bytes, &g->taken);
}

static void *address_of(const gpu_call *g, const array *a) {
    return (void *)(uintptr_t)g->in.values[a->id]; /* NOLINT(*int-to-ptr) */
}

/* ---- Launches ------------------------------------------------------------------------------ */

typedef struct arguments {
    af_argument items[AF_MOST_ARGUMENTS];
    uint64_t numbers[AF_MOST_ARGUMENTS];
    int count;
} arguments;

static void set_number(arguments *a, int index, uint64_t value, size_t bytes) {
    a->numbers[index] = value;
    a->items[index] = (af_argument){&a->numbers[index], bytes};
}

static void list_operands(const gpu_call *g, const launch *l, arguments *a) {
    for (int i = 0; i < l->array_count; i++)
        a->items[a->count++] = (af_argument){address_of(g, l->arrays[i]), 0};
    for (int i = 0; i < l->input_count; i++)
        set_number(a, a->count++, g->in.values[l->inputs[i]->id],
                   af_types[l->inputs[i]->type].size);
}

/* Lays them end to end, and returns their bytes. */
static size_t list_places(gpu_call *g, array *const *arrays, int count, arguments *a) {
    size_t bytes = 0;
    for (int i = 0; i < count; i++) {
        set_number(a, a->count++, bytes, sizeof(uint64_t));
        bytes += af_round_up(bytes_of(&g->in, arrays[i]), WORD);
    }
    return bytes;
}

/* Many short passes share warps. Returns the lanes of each, or 0. */
static int team_for(const gpu_call *g, const launch *l, uint64_t passes, uint64_t items) {
    int team = 1;
    if (!g->stream.device->has_teams || !l->by_blocks || l->lanes || l->tile_count ||
        passes < PASSES_FOR_TEAMS || items > AF_WARP)
        return 0;
    while ((uint64_t)team < items)
        team *= 2;
    return team;
}

/* Larger blocks wait longer at barriers, but keep fewer long rows in the cache at once. */
static int lanes_for(const launch *l, uint64_t items) {
    if (l->lanes)
        return most_lanes_of(l);
    return items <= GPU_LANES ? af_lanes_for(items, GPU_LANES)
                              : af_lanes_for(af_divide_up(items, 2), most_lanes_of(l));
}

/* Returns the team. */
static int shape_grid(gpu_call *g, const stmt *s, uint64_t passes, af_launch *grid) {
    const launch *l = s->launch;
    const uint64_t items =
        l->by_blocks ? value_of(&g->in, s, s->values[1]) : af_divide_up(passes, l->group);
    const int team = team_for(g, l, passes, items);
    grid->lanes = team ? GPU_LANES : lanes_for(l, items);
    const uint64_t blocks = team           ? af_divide_up(passes, GPU_LANES / team)
                            : l->by_blocks ? passes
                                           : af_divide_up(items, grid->lanes);
    grid->blocks = af_blocks_for(g->stream.device, blocks);
    return team;
}

/* Chooses the row form if the entry has one and a row fits in a block's registers. Each lane gets
 * 16 elements where it can, and a short row gets at least the 8 lanes that cover a cache line. */
static bool shape_row_form(gpu_call *g, const stmt *s, uint64_t passes, gpu_build *build,
                           af_launch *grid) {
    enum { LANE_ELEMENTS = 16, MIN_TEAM_LANES = 8, ITEM_ELEMENTS = 8 };
    if (!g->stream.device->has_teams || !g->module->code.has_row_form[build->entry])
        return false;
    const uint64_t items = value_of(&g->in, s, s->values[1]), group = s->launch->group;
    if (items > 2 * LANE_ELEMENTS * AF_MOST_LANES / ITEM_ELEMENTS)
        return false;
    const uint64_t group_count = items * ITEM_ELEMENTS / group;
    const uint64_t min_lanes = passes < PASSES_FOR_TEAMS ? AF_WARP : MIN_TEAM_LANES;
    uint64_t rounds = 1;
    while (rounds * group < LANE_ELEMENTS ? rounds * min_lanes < group_count
                                          : rounds * AF_MOST_LANES < group_count)
        rounds *= 2;
    const uint64_t lanes = af_divide_up(group_count, rounds);
    build->rounds = (int)rounds;
    build->team = team_for(g, s->launch, passes, lanes);
    grid->lanes = build->team ? GPU_LANES : (int)af_round_up(lanes, AF_WARP);
    grid->blocks = af_min(build->team ? af_divide_up(passes, GPU_LANES / build->team) : passes,
                          1024 * (size_t)g->stream.device->units);
    return true;
}

/* `common` is where the entry's GPU_REPORT and the rest go. Returns whether the tiles spill. */
static bool give_scratch(gpu_call *g, const launch *l, arguments *a, int common, af_launch *grid) {
    const size_t tiles = list_places(g, l->tiles, l->tile_count, a);
    const size_t own = list_places(g, l->privates, l->private_count, a);
    const size_t cells = (size_t)l->widest_fold * GPU_CELL_BYTES;
    const bool spills = cells + tiles > g->stream.device->shared_bytes;
    grid->shared_bytes = cells + (spills ? 0 : tiles);
    while (grid->lanes > AF_WARP && own * grid->lanes > most_scratch_bytes)
        grid->lanes /= 2;
    const size_t spilled = spills ? tiles : 0,
                 each = spilled + own * (l->index_count || l->by_blocks ? grid->lanes : 1);
    if (each)
        grid->blocks = af_min(grid->blocks, af_max(most_scratch_bytes / each, 1));
    if (each * grid->blocks > g->scratch_bytes)
        g->scratch = take(g, g->scratch_bytes = each * grid->blocks);
    a->items[common + GPU_REPORT] = (af_argument){g->report, 0};
    a->items[common + GPU_SPILL] = (af_argument){spills ? g->scratch : nullptr, 0};
    a->items[common + GPU_OWN] =
        (af_argument){own ? g->scratch + spilled * grid->blocks : nullptr, 0};
    set_number(a, common + GPU_TILE_BYTES, tiles, sizeof(uint64_t));
    set_number(a, common + GPU_OWN_BYTES, own, sizeof(uint64_t));
    return spills;
}

/* Nothing may run on what a failed launch has left. */
static void read_report(gpu_call *g, const launch *l) {
    context *c = g->in.context;
    uint64_t report[1 + AF_MOST_ARGUMENTS];
    need(c,
         allfold_device_copy(g->stream, report, g->report, (1 + l->output_count) * sizeof *report));
    if (l->has_checks && report[0])
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "%s: %s", g->call->kernel->function->name,
                  g->module->code.messages[report[0] - ALLFOLD_KERNEL_CHECKS]);
    for (int i = 0; i < l->output_count; i++)
        g->in.values[l->outputs[i]->id] = wrap_to(l->outputs[i]->type, report[1 + i]);
}

static void run_launch(gpu_call *g, const stmt *s) {
    static const uint64_t no_code = 0;
    context *c = g->in.context;
    const launch *l = s->launch;
    const int64_t passes = (int64_t)value_of(&g->in, s, s->values[0]);
    if (passes <= 0)
        return;
    if ((l->has_checks || l->output_count) && !g->report)
        g->report = take(g, (1 + AF_MOST_ARGUMENTS) * sizeof *g->report);
    if (l->has_checks)
        need(c, af_stream_copy(g->stream, g->report, &no_code, sizeof no_code));
    arguments a;
    a.count = 0;
    af_launch grid = {.arguments = a.items};
    list_operands(g, l, &a);
    const int common = a.count;
    a.count += GPU_COMMON;
    gpu_build build = {g->stream.device, .entry = g->call->kernel->first_entry + l->number};
    if (!shape_row_form(g, s, passes, &build, &grid))
        build.team = shape_grid(g, s, passes, &grid);
    build.is_spilled = give_scratch(g, l, &a, common, &grid);
    grid.entry = is_special(&build) ? 0 : build.entry;
    grid.argument_count = a.count;
    need(c, g->stream.device->driver->launch(g->stream, gpu_program(c, g->module, build), &grid));
    if (l->has_checks || l->output_count)
        read_report(g, l);
}

static void reduce_ranks(gpu_call *g, const stmt *s) {
    allfold_comm *comm = g->call->kernel->module->comm;
    const allfold_call call = {.struct_size = sizeof call,
                               .kind = ALLFOLD_ALLREDUCE,
                               .type = s->array->type,
                               .op = s->op,
                               .in = address_of(g, s->array),
                               .out = address_of(g, s->array),
                               .count = value_of(&g->in, s, s->values[0]),
                               .streams = &g->stream,
                               .stream_count = 1};
    need(g->in.context, comm ? allfold_run(comm, &call) : ALLFOLD_OK);
}

/* An array's size is the same each time, and so is its memory. */
static void take_over(interpreter *in, const stmt *s) {
    gpu_call *g = (gpu_call *)in;
    if (s->kind == LAUNCH)
        run_launch(g, s);
    else if (s->kind == ALLREDUCE)
        reduce_ranks(g, s);
    else if (!in->values[s->array->id])
        in->values[s->array->id] = (uintptr_t)take(g, bytes_of(in, s->array));
}

/* ---- Arguments ----------------------------------------------------------------------------- */

static void choose_stream(gpu_call *g) {
    const function *f = g->call->kernel->function;
    const array *first = nullptr;
    for (int i = 0; i < f->parameter_count; i++) {
        const allfold_stream stream = g->call->arguments[i].stream;
        const array *a = f->parameters[i].array;
        if (!a || !stream.device)
            continue;
        if (!first)
            first = a, g->stream = stream;
        if (stream.device != g->stream.device || stream.handle != g->stream.handle)
            fail_with(g->in.context, ALLFOLD_ERROR_ARGUMENT,
                      "%s: %s and %s are on different devices or streams", f->name, first->name,
                      a->name);
        if (bytes_of(&g->in, a) &&
            !AF_DRIVE(stream.device, reaches, stream.device, address_of(g, a)))
            fail_with(g->in.context, ALLFOLD_ERROR_ARGUMENT, "%s: %s is not in the memory of %s",
                      f->name, a->name, stream.device->name);
    }
}

static void copy_host_arrays(gpu_call *g, bool is_back) {
    const function *f = g->call->kernel->function;
    for (int i = 0; i < f->parameter_count; i++) {
        const array *a = f->parameters[i].array;
        void *own = (void *)g->call->arguments[i].data;
        const size_t bytes = a ? bytes_of(&g->in, a) : 0;
        if (a && !bytes)
            g->in.values[a->id] = 0;
        if (!bytes || g->call->arguments[i].stream.device)
            continue;
        g->has_host_arrays = true;
        if (!is_back)
            g->in.values[a->id] = (uintptr_t)take(g, bytes);
        if (a->role != (is_back ? IN : OUT))
            need(g->in.context, af_stream_copy(g->stream, is_back ? own : address_of(g, a),
                                               is_back ? address_of(g, a) : own, bytes));
    }
}

static void run(context *c, void *state) {
    gpu_call *g = state;
    g->in = begin_interpreting(c, g->call);
    g->in.delegate = take_over;
    choose_stream(g);
    copy_host_arrays(g, false);
    finish_interpreting(&g->in, g->call);
    copy_host_arrays(g, true);
}

allfold_status call_on_gpu(const kernel_call *call) {
    gpu_module *module = call->kernel->module->gpu;
    gpu_call g = {.call = call, .module = module, .stream = {module->device, nullptr}};
    context c = {};
    const allfold_status status = attempt(&c, run, &g);
    const allfold_status finished =
        gpu_give_back(module, g.stream, g.taken, status != ALLFOLD_OK || g.has_host_arrays);
    context_free(&c);
    return status || !finished ? status : report(finished, "%s", allfold_last_error());
}
