/* Checks a call's buffers, lengths and strides. */
#pragma once

#include "exec/job.h"

/* Fills in the job's sides, whose element sizes are set. */
allfold_status af_prepare_sides(af_job *job, int rank, int size);

/* Checks that `length` elements with these strides, both set, can be addressed and, if they are
 * written, that no two coincide. */
allfold_status af_check_strides(const char *name, allfold_strides strides, size_t length,
                                size_t columns, size_t size, bool written);
