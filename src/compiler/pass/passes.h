/* The passes, in the order that pipeline.c runs them. */
#pragma once

#include "compiler/pass/access.h"

typedef struct pass_options {
    bool is_static; /* no loop takes its work from a shared counter */
    bool never_fuses;
    bool is_for_gpu; /* launches take the place of the barriers between threads */
} pass_options;

typedef void pass(context *c, function *kernel, const pass_options *options);

pass refuse_races, prove_checks, fill_with_zeros, lower_ranks, fuse_loops, hoist_checks,
    plan_launches, place_barriers;

/* `dump`, if not nullptr, gets the IR before the first pass and after each. */
void run_passes(program *p, const pass_options *options, text *dump);

/* ---- How threads share a kernel ------------------------------------------------------------ *
 * Every thread runs the kernel's list. What it does with a statement there depends on its share. */

typedef enum share {
    EVERY,    /* each thread runs it, for its own copy of a variable */
    FIRST,    /* thread 0 runs it */
    NEST,     /* the passes of its outer parallel loops are dealt out */
    SUBTREES, /* a fold: subtrees are dealt out, and after a barrier each thread joins them */
    STRUCTURE /* a loop or condition that all follow, around statements with shares of their own */
} share;

share share_of(const stmt *s);

/* A parallel loop, a fold or an all-reduce. */
bool needs_all_threads(const stmt *s);

/* The indexes of a nest's loops whose passes are dealt out, and the innermost of those loops. */
const stmt *dealt_loops(const stmt *nest, variable *indexes[MOST_AXES], int *count);

/* ---- strips.c ------------------------------------------------------------------------------ */

/* It has no loop, and nothing else that SIMD lanes cannot do side by side. */
bool is_flat(const stmt *list);
bool is_flat_alone(const stmt *s); /* without those after it */

/* Whether the parallel loop's passes had better run side by side through the loops inside it. */
bool suits_strips(const stmt *loop);

/* Whether the expression reads a variable that the list declares. */
bool is_declared_in(const expr *x, const stmt *list);

/* ---- launches.c and launch_needs.c ------------------------------------------------------- */

const expr *count_passes(context *c, variable *const *indexes, int count);

/* Puts a LET at the tail, and returns its use. */
const expr *name_value(context *c, stmt ***tail, const char *stem, const expr *value, place at);

stmt *new_launch(context *c, stmt *body, bool by_blocks); /* of one pass */
stmt *launch_nest(context *c, stmt *nest);

/* Numbers the kernel's launches, and fills in the rest of each. */
void describe_launches(context *c, function *kernel);

int size_of(const stmt *list); /* in nodes of expressions */

bool is_tile(const launch *l, const array *a);

/* How many leaves of the fold a GPU's lane takes at once. */
int leaves_in_a_row(const stmt *s);

/* ---- pieces.c ------------------------------------------------------------------------------ */

/* Each block folds a subtree, and then one block folds their results. Returns the new tail. */
stmt **launch_fold(context *c, const stmt *s, stmt **tail);

/* The launch of a nest, or an IF that runs it in pieces when it has few passes and long loops. */
stmt *cut_if_narrow(context *c, stmt *whole_launch);

/* ---- barriers.c ---------------------------------------------------------------------------- */

/* Two accesses, of which the first must be over before another thread begins the second. */
typedef struct dependence {
    const access *from, *to;
    const stmt *carrier; /* the loop in whose later pass `to` is, if any */
} dependence;
