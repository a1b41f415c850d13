/* What the three files of `allfold bench` share. */
#pragma once

#include <stdio.h>

#include "workload.h"

typedef struct bench_options {
    size_t least, most, step; /* bytes; a step of 0 means to multiply by `factor` */
    int factor, iterations, warmups, checks;
    int ranks, threads;
    allfold_type type; /* these two are 0 for all */
    allfold_op op;
    const char *collective;
    workload shape; /* all but the type, operator, count and ranks */
    bool no_copy, nonblocking, thread_ranks;
    const char *json;
} bench_options;

/* Exits after --help, or if the arguments are no good. */
void bench_parse(bench_options *options, int argc, char **argv);

typedef struct bench_timing {
    double seconds;
    uint64_t wrong;
} bench_timing;

/* Used on rank 0 only. The first and last complain and return false if the JSON cannot be written.
 */
typedef struct bench_report {
    const bench_options *options;
    FILE *table, *file;
    struct json_t *document;
    double bandwidth_sum;
    int rows;
} bench_report;

bool bench_report_begin(bench_report *report, const bench_options *options, int size);

/* `timings`: out of place, then in place. */
void bench_report_row(bench_report *report, const workload *w, const bench_timing timings[2]);
bool bench_report_end(bench_report *report, uint64_t wrong);
