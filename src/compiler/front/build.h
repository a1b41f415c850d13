/* Makes IR with the language's meaning: checks, saturation, canonical NaNs, and folds' identities.
 * Both front ends use it, once they have made the operands' types agree. */
#pragma once

#include "compiler/ir/ir.h"

typedef struct tuple {
    int count;
    const expr *items[MOST_ITEMS];
} tuple;

typedef struct builder {
    context *context;
    program *program;
    function *function;
    stmt **tail; /* where the next statement goes */
    place place; /* of what is being built */
    int nesting;
    bool is_raw; /* in a function of the prelude, which does its own checking */
    struct prelude *prelude;
} builder;

stmt *build(builder *b, stmt_kind kind, int count, const expr *const *values);

/* What is built in between goes to `list`, and counts as one level deeper. */
stmt **build_into(builder *b, stmt **list);
void build_back(builder *b, stmt **outer);

/* An expression with the value that `e` has here, and that is cheap to repeat. Small expressions of
 * indexes stay as they are, so that the passes see through them. */
const expr *build_let(builder *b, const char *name, const expr *e);
variable *build_var(builder *b, const char *name, const expr *e);
void build_assign(builder *b, variable *v, const expr *e);

/* A call of a function of the prelude: see prelude.c. `name` must have one for these types. */
const expr *build_call(builder *b, const char *name, int count, const expr *const *arguments);

const expr *build_binary(builder *b, operation op, const expr *left, const expr *right);

/* To F16 or BF16, it rounds an F32 and gives an F32. */
const expr *build_cast(builder *b, allfold_type to, const expr *e);

/* The value, with a NaN made canonical unless it was only moved. */
const expr *build_settled(builder *b, const expr *e);
bool is_moved(const expr *e);

/* That 0 <= value < limit. */
void build_check(builder *b, const expr *value, const expr *limit, const char *message);

void build_check_that(builder *b, const expr *condition, const char *message);

/* Adds an index, of any integer type, to a slice. */
const expr *build_index(builder *b, const expr *slice, const expr *index);
const expr *build_load(builder *b, const expr *element);
void build_store(builder *b, const expr *element, const expr *value, allfold_op atomic);

/* `bound` has any integer type. */
variable *build_index_below(builder *b, const char *name, const expr *bound);

/* For a fold whose indexes and body are set. Each adds it, and returns its results. */
tuple build_fold(builder *b, stmt *s, tuple leaves, const allfold_op *ops); /* none is AVG */
tuple build_average(builder *b, stmt *s, tuple leaves);

/* This takes the operator's statements in s->otherwise, on operands from build_operands. An `empty`
 * of no items makes a fold of nothing an error. */
void build_operands(builder *b, stmt *s, tuple leaves, tuple *left, tuple *right);
tuple build_custom_fold(builder *b, stmt *s, tuple leaves, tuple combined, tuple empty);

void build_check_not_empty(builder *b, const fold *f, const char *message);

const expr *build_combination(builder *b, allfold_op op, const expr *left, const expr *right);

function *build_kernel(builder *b, const char *name);
void build_return(builder *b, tuple results);
