/* What the parts of the MLIR back end share. */
#pragma once

#include "compiler/emit/emit.h"
#include "compiler/pass/passes.h"

typedef struct mlir_writer {
    context *context;
    text *out;
    const char **values; /* by id: a variable's value or an array's memref */
    const char **types; /* by id: the type of that memref, or of the cell that holds the variable */
    int count;
    const char *lane, *lanes; /* within a launch */
} mlir_writer;

#define WRITE(w, ...) line((w)->out, __VA_ARGS__)
#define TEXT(w, ...) say((w)->context, __VA_ARGS__)

/* Writes the operation, and gives the name of its result. */
#define OP(w, ...) mlir_op(w, TEXT(w, __VA_ARGS__))

/* ---- mlir_expressions.c -------------------------------------------------------------------- */

const char *mlir_name(mlir_writer *w);
const char *mlir_op(mlir_writer *w, const char *what);
const char *mlir_type(allfold_type type);
const char *mlir_memref(mlir_writer *w, const array *a, const char *space);
const char *mlir_expr(mlir_writer *w, const expr *x);
const char *mlir_index(mlir_writer *w, const expr *x);

/* "%a[%i, %j] : memref<...>" */
const char *mlir_element(mlir_writer *w, const expr *x);

/* Such as "arith.addi", for operands of this type. */
const char *mlir_operator(mlir_writer *w, operation op, allfold_type type);

/* ---- mlir_statements.c --------------------------------------------------------------------- */

typedef enum mlir_place { ON_HOST, IN_BLOCK, IN_LANE } mlir_place;

void mlir_list(mlir_writer *w, const stmt *list, mlir_place where);

/* Opens a loop over every `step`-th pass of the indexes, from `first` on. */
void mlir_open_passes(mlir_writer *w, variable *const *indexes, int count, const char *first,
                      const char *step);

/* The operands of an allocation. */
const char *mlir_sizes(mlir_writer *w, const array *a);

/* ---- mlir_file.c --------------------------------------------------------------------------- */

void mlir_launch(mlir_writer *w, const stmt *s);
