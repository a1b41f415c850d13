/* Whether linear constraints have a solution in integers: Pugh's Omega test (1991). */
#pragma once

#include "base/common.h"

enum { MOST_UNKNOWNS = 47 };

/* The sum of constant and of factors[i] times unknown i is zero, or at least zero. */
typedef struct constraint {
    int64_t factors[MOST_UNKNOWNS], constant;
    bool is_equality;
} constraint;

typedef enum verdict { NO, YES, UNDECIDED } verdict;

/* With YES, `point` gets a solution with small values. Work is counted off `budget`, and the
 * verdict is UNDECIDED when that runs out or a number grows too large. */
verdict solve(const constraint *constraints, int count, int unknowns, int64_t *point, long *budget);
