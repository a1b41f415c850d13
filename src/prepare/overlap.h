/* The one place that decides what a call's overlapping buffers allow. */
#pragma once

#include "exec/job.h"

/* There are three outcomes:
 *
 *  - An error: some element would be written before it is read.
 *  - job->may_lend has AF_LENDS_OUT: the owners of shards may scatter results straight into this
 *    rank's output, and with AF_LENDS_NORMED into its normed rows as well.
 *  - It has not: this rank gets the results in slots, and writes its output in full itself.
 *
 * Likewise AF_LENDS_IN says that peers may read the input where it lies. Each rank decides alone,
 * and the bits are the same either way. The job is complete but for may_lend. */
allfold_status af_judge_overlap(af_job *job, int rank, int size);
