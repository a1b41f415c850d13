/* Exact integer averages. Their sums, which also travel as partial results, have a type in which
 * they cannot overflow: see af_get_sum_type. */
#pragma once

#include "fold/fold.h"

/* sums[i] += source[i]. `sum_type` holds every value of `source_type`, and the two do not overlap.
 */
void af_add_integers(const af_isa *isa, allfold_type sum_type, void *sums, allfold_type source_type,
                     const void *source, size_t count);

/* A pass of an integer average. It stores the sums if the fold has no divisor. */
void af_average_integers(const af_fold *fold, const af_pass *pass);
