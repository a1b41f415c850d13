#include "exec/log.h"

#include <stdio.h>

void af_log_call(const af_job *job, af_log_entry entry) {
    const af_headline *headline = &job->signature.headline;
    fprintf(stderr,
            "allfold: rank %d: %s count=%zu type=%s op=%s algorithm=%s path=%s lanes=%d "
            "waiting=%.2fus folding=%.2fus\n",
            entry.rank, af_name_call(headline->kind, entry.number).text, job->call->count,
            af_types[headline->type].name, af_ops[headline->op].name,
            af_algorithm_names[entry.algorithm], entry.path, job->lanes,
            af_seconds(entry.total - entry.working) * 1e6, af_seconds(entry.working) * 1e6);
}
