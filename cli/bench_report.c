#include <inttypes.h>
#include <string.h>

#include "bench.h"
#include "fold/isa.h"
#include "plan/shape.h"
#include "tool.h"

typedef struct row {
    size_t bytes;
    const char *op;
    int root;
    double algbw[2], busbw[2]; /* GB/s */
} row;

/* Bus bandwidth scales by what each rank must move, so that it compares with the hardware's. */
static row describe(const workload *w, const bench_timing timings[2]) {
    const af_shape shape = af_shape_of(w->kind);
    const bool parted = shape.parted_in || shape.parted_out;
    const double others = (w->size - 1.0) / w->size;
    const double factor = w->kind == ALLFOLD_ALLREDUCE ? 2 * others : parted ? others : 1;
    row r = {.bytes = w->count * ref_size(w->type) * af_parts_of(w->kind, w->size),
             .op = af_ops[shape.reduces ? w->op : 0].name,
             .root = shape.root_in || shape.root_out ? w->root : -1};
    for (int i = 0; i < 2; i++) {
        r.algbw[i] = timings[i].seconds > 0 ? (double)r.bytes / timings[i].seconds * 1e-9 : 0;
        r.busbw[i] = r.algbw[i] * factor;
    }
    return r;
}

#ifdef HAVE_JANSSON

#include <jansson.h>

static bool json_begin(bench_report *report, int size, const char *isa) {
    const bench_options *o = report->options;
    report->file = strcmp(o->json, "-") == 0 ? stdout : fopen(o->json, "we");
    if (!report->file) {
        complain("cannot write %s: %m", o->json);
        return false;
    }
    report->document = json_pack("{ss ss si ss sb si s[]}", "version", allfold_version(),
                                 "collective", o->collective, "ranks", size, "isa", isa, "alloc",
                                 o->no_copy, "iterations", o->iterations, "results");
    return true;
}

static json_t *json_timing(const bench_report *report, const row *r, const bench_timing *timings,
                           int i) {
    return json_pack("{sf sf sf so}", "time_us", timings[i].seconds * 1e6, "algbw", r->algbw[i],
                     "busbw", r->busbw[i], "wrong",
                     report->options->checks ? json_integer((json_int_t)timings[i].wrong)
                                             : json_null());
}

static void json_row(bench_report *report, const workload *w, const row *r,
                     const bench_timing *timings) {
    json_array_append_new(json_object_get(report->document, "results"),
                          json_pack("{sI sI ss ss si so so}", "size", (json_int_t)r->bytes, "count",
                                    (json_int_t)w->count, "type", af_types[w->type].name, "op",
                                    r->op, "root", r->root, "out_of_place",
                                    json_timing(report, r, timings, 0), "in_place",
                                    json_timing(report, r, timings, 1)));
}

static bool json_end(bench_report *report) {
    bool written =
        json_dumpf(report->document, report->file, JSON_INDENT(2) | JSON_REAL_PRECISION(6)) == 0;
    written &= fputc('\n', report->file) != EOF;
    written &= fclose(report->file) == 0;
    if (!written)
        complain("cannot write %s: %m", report->options->json);
    json_decref(report->document);
    return written;
}

#else

static bool json_begin(bench_report *, int, const char *) {
    complain(
        "--json needs Jansson, which this build lacks: install libjansson-dev and build again");
    return false;
}

static void json_row(bench_report *, const workload *, const row *, const bench_timing *) {}

static bool json_end(bench_report *) {
    return false;
}

#endif

bool bench_report_begin(bench_report *report, const bench_options *o, int size) {
    const af_isa *isa;
    *report = (bench_report){.options = o};
    if (af_isa_choose(&isa) != ALLFOLD_OK || (o->json && !json_begin(report, size, isa->name)))
        return false;
    report->table = report->file == stdout ? stderr : stdout;
    fprintf(report->table,
            "# allfold %s: %s on %d rank%s, %s, %s buffers\n"
            "#%66s%36s\n"
            "#       size        count   type  redop  root"
            "       time   algbw   busbw  #wrong       time   algbw   busbw  #wrong\n"
            "#        (B)   (elements)                    "
            "       (us)  (GB/s)  (GB/s)               (us)  (GB/s)  (GB/s)\n",
            allfold_version(), o->collective, size, size == 1 ? "" : "s", isa->name,
            o->no_copy ? "allfold_alloc" : "ordinary", "out-of-place", "in-place");
    return true;
}

void bench_report_row(bench_report *report, const workload *w, const bench_timing timings[2]) {
    const row r = describe(w, timings);
    fprintf(report->table, "%12zu %12zu %6s %6s %5d", r.bytes, w->count, af_types[w->type].name,
            r.op, r.root);
    for (int i = 0; i < 2; i++) {
        fprintf(report->table, " %10.2f %7.2f %7.2f", timings[i].seconds * 1e6, r.algbw[i],
                r.busbw[i]);
        if (report->options->checks)
            fprintf(report->table, " %7" PRIu64, timings[i].wrong);
        else
            fprintf(report->table, " %7s", "N/A");
        report->bandwidth_sum += r.busbw[i] / 2;
    }
    fputc('\n', report->table);
    fflush(report->table);
    report->rows++;
    if (report->file)
        json_row(report, w, &r, timings);
}

bool bench_report_end(bench_report *report, uint64_t wrong) {
    if (report->options->checks)
        fprintf(report->table, "# Wrong elements    : %" PRIu64 " %s\n", wrong,
                wrong ? "FAILED" : "OK");
    fprintf(report->table, "# Avg bus bandwidth : %.2f\n",
            report->rows ? report->bandwidth_sum / report->rows : 0);
    return !report->file || json_end(report);
}
