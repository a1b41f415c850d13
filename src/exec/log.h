/* ALLFOLD_LOG: a line on standard error for each collective call. */
#pragma once

#include "exec/job.h"

typedef struct af_log_entry {
    int rank;
    uint64_t number;
    af_algorithm algorithm;
    const char *path;
    int64_t total, working; /* the latter is the part that went into folding and copying */
} af_log_entry;

void af_log_call(const af_job *job, af_log_entry entry);
