#include "bench.h"

#include "base/sys.h"
#include "fold/types.h"
#include "join/identity.h"
#include "launch.h"
#include "plan/shape.h"
#include "tool.h"

typedef struct bench {
    const bench_options *options;
    allfold_comm *comm;
    char *memory;
    int64_t *times;
    bench_report report;
    uint64_t wrong;
} bench;

static const allfold_status reported =
    ALLFOLD_ERROR_PEER; /* which start-up of threads never gives */

static int by_value(const void *left, const void *right) {
    const int64_t *a = left, *b = right;
    return (*a > *b) - (*a < *b);
}

/* The barriers keep a rank's rewriting out of its peers' times. */
static allfold_status time_call(const bench *b, const workload *w, int64_t *time) {
    workload_rewrite(w);
    AF_TRY(allfold_barrier(b->comm));
    int64_t start = af_now();
    AF_TRY(workload_run(w, b->comm, b->options->nonblocking));
    *time = af_now() - start;
    return allfold_barrier(b->comm);
}

static allfold_status measure(bench *b, const workload *w, bench_timing *timing) {
    const bench_options *o = b->options;
    int64_t unused;
    timing->wrong = 0;
    for (int i = 0; i < o->checks; i++) {
        workload_spoil(w);
        AF_TRY(time_call(b, w, &unused));
        timing->wrong += workload_check(w);
    }
    for (int i = -o->warmups; i < o->iterations; i++)
        AF_TRY(time_call(b, w, i < 0 ? &unused : &b->times[i]));
    AF_TRY(allfold_allreduce(b->comm, b->times, b->times, o->iterations, ALLFOLD_I64, ALLFOLD_MAX));
    AF_TRY(allfold_allreduce(b->comm, &timing->wrong, &timing->wrong, 1, ALLFOLD_U64, ALLFOLD_SUM));
    qsort(b->times, o->iterations, sizeof *b->times, by_value);
    timing->seconds = af_seconds(b->times[o->iterations / 2]);
    b->wrong += timing->wrong;
    return ALLFOLD_OK;
}

/* `bytes` is the size of the larger buffer, and is rounded down to whole parts and rows. */
static workload workload_for(const bench *b, allfold_type type, allfold_op op, size_t bytes) {
    workload w = b->options->shape;
    w.type = type;
    w.op = op;
    w.rank = allfold_rank(b->comm);
    w.size = allfold_size(b->comm);
    w.count = bytes / ref_size(type) / af_parts_of(w.kind, w.size);
    if (w.epilogue)
        w.count -= w.count % w.columns;
    return w;
}

static allfold_status measure_both_ways(bench *b, workload w) {
    bench_timing timings[2];
    for (int in_place = 0; in_place < 2; in_place++) {
        w.in_place = in_place;
        allfold_status status = workload_place(&w, b->memory) ? measure(b, &w, &timings[in_place])
                                                              : af_system_error("make inputs");
        workload_free(&w);
        AF_TRY(status);
    }
    if (w.rank == 0)
        bench_report_row(&b->report, &w, timings);
    return ALLFOLD_OK;
}

static allfold_status measure_sizes(bench *b, allfold_type type, allfold_op op) {
    const bench_options *o = b->options;
    for (size_t bytes = o->least; bytes <= o->most;
         bytes = o->step ? bytes + o->step : af_max(bytes * o->factor, 1)) {
        workload w = workload_for(b, type, op, bytes);
        if (w.count || !bytes)
            AF_TRY(measure_both_ways(b, w));
    }
    return ALLFOLD_OK;
}

static allfold_status measure_all(bench *b) {
    const bench_options *o = b->options;
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BOOL; type++)
        for (allfold_op op = ALLFOLD_SUM; op < ALLFOLD_CUSTOM; op++)
            if ((!o->type || type == o->type) && (!o->op || op == o->op) && af_has_op(type, op) &&
                (!o->shape.epilogue || ref_is_float(type)))
                AF_TRY(measure_sizes(b, type, op));
    return ALLFOLD_OK;
}

static allfold_status set_up(bench *b) {
    const bench_options *o = b->options;
    if (o->threads > 1)
        AF_TRY(allfold_set_threads(b->comm, o->threads, ALLFOLD_OWN_THREADS));
    workload largest = workload_for(b, ALLFOLD_U8, ALLFOLD_SUM, o->most);
    largest.count = o->most / af_parts_of(largest.kind, largest.size);
    largest.columns *= sizeof(double);
    const size_t bytes = workload_bytes(&largest);
    if (o->no_copy)
        AF_TRY(allfold_alloc(b->comm, bytes, (void **)&b->memory));
    else
        b->memory = af_allocate_lines(bytes);
    b->times = b->memory ? af_allocate(o->iterations, sizeof *b->times) : nullptr;
    return b->times ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
}

/* It prints what goes wrong, and then returns `reported`. */
static allfold_status run_rank(allfold_comm *comm, void *options) {
    bench b = {.options = options, .comm = comm};
    allfold_status status = set_up(&b);
    const bool reports = allfold_rank(comm) == 0;
    bool good = status == ALLFOLD_OK &&
                (!reports || bench_report_begin(&b.report, b.options, allfold_size(comm)));
    if (good) {
        status = measure_all(&b);
        good = status == ALLFOLD_OK && (!reports || bench_report_end(&b.report, b.wrong));
    }
    if (status != ALLFOLD_OK)
        complain("%s", allfold_last_error());
    if (!b.options->no_copy)
        free(b.memory);
    free(b.times);
    return good && !(reports && b.wrong) ? ALLFOLD_OK : reported;
}

static int run_process(void *options) {
    allfold_comm *comm;
    allfold_status status = allfold_init(&comm, nullptr);
    if (status != ALLFOLD_OK)
        complain("%s", allfold_last_error());
    else
        status = run_rank(comm, options);
    allfold_destroy(comm);
    return status != ALLFOLD_OK;
}

int command_bench(int argc, char **argv) {
    bench_options options;
    bench_parse(&options, argc, argv);
    const int ranks = options.ranks ? options.ranks : 2;
    if (options.thread_ranks) {
        allfold_status status = allfold_run_threads(ranks, nullptr, run_rank, &options);
        if (status != ALLFOLD_OK && status != reported)
            complain("%s", allfold_last_error());
        return status != ALLFOLD_OK;
    }
    af_identity identity;
    if (af_identify(&identity, &(allfold_config){}) != ALLFOLD_OK || identity.job[0]) {
        if (options.ranks > 1)
            usage_error("-g starts ranks, but a launcher has started them already");
        return run_process(&options);
    }
    placement *where = placement_is_possible ? placement_make(ranks) : nullptr;
    int status =
        where || !placement_is_possible ? launch(ranks, where, false, run_process, &options) : 1;
    placement_free(where);
    return status;
}
