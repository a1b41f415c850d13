/* The two questions that the passes ask about indexes.
 *
 * Sums of indexes and extents with constant factors are understood exactly, and so are min, max,
 * and division by a constant. Anything else may have any value, but the same value wherever it is
 * sure to. Depths must be current: see collect. */
#pragma once

#include "compiler/pass/access.h"
#include "compiler/pass/solver.h"

/* Can the two accesses touch one element? */
typedef struct question {
    const access *a, *b;
    int shared; /* they are in the same pass of so many outer levels of their paths */

    /* If given, b is in the next pass of this loop, or with `is_far` in one after that. */
    const stmt *carrier;
    bool is_far;

    /* If given, the first access's indexes differ from the second's in at least one. */
    int owner_count;
    variable *const *owners[2];
} question;

/* A case in which they do. */
typedef struct witness {
    bool is_sure;          /* all indexes were understood */
    int64_t passes[2];     /* of the first owners */
    int64_t at[MOST_AXES]; /* the element */
    const char *given;     /* "n = 2, k = 0", or "" */
} witness;

/* `found` may be nullptr. */
bool may_meet(context *c, const question *q, witness *found);

/* Can this CHECK fail? */
bool may_fail(context *c, const stmt *check, const path *at);
