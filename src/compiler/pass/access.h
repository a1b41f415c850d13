/* The accesses to arrays, each with the loops and conditions around it. */
#pragma once

#include "compiler/ir/ir.h"

/* From a statement's list out to the kernel's, which is nullptr. */
typedef struct path {
    stmt *stmt;
    bool is_otherwise;
    int depth;
    const struct path *outer;
} path;

static inline int depth_of(const path *p) {
    return p ? p->depth : 0;
}

const path *path_into(context *c, const path *outer, stmt *s, bool is_otherwise);

/* The part of `p` that is `depth` long. */
const path *path_cut(const path *p, int depth);

/* How many levels two paths share. */
int common_depth(const path *a, const path *b);

typedef struct access {
    const expr *element; /* or a slice, for any of its elements */
    bool reads, writes;
    allfold_op atomic;
    stmt *stmt;
    const path *path;
} access;

typedef struct accesses {
    access *items;
    int count;
} accesses;

/* Adds those of the statement, which stands at `at`, in the order that they run in. It also sets
 * the depth of each variable and array that is declared there. */
void collect(context *c, stmt *s, const path *at, accesses *found);
accesses collect_all(context *c, const function *kernel);

/* Whether their order would matter if they met on an element. */
static inline bool conflict(const access *a, const access *b) {
    return a->element->array == b->element->array && (a->writes || b->writes) &&
           (!a->atomic || a->atomic != b->atomic);
}

/* Whether it has one value for a whole pass of the path's first `depth` levels. */
bool is_settled_within(const expr *e, int depth);

/* "the write of a[i] on line 3" */
const char *say_access(context *c, const access *a);
