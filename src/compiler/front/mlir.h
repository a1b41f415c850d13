/* The reader of MLIR's text, as mlir-opt prints it. It builds IR as it goes, and reads a region or
 * a map again wherever that is applied. */
#pragma once

#include "compiler/front/build.h"

/* Integers have no sign in MLIR, and are signed here. An index is I64, and an i1 is BOOL. */
typedef struct mlir_type {
    allfold_type element;
    bool is_memref, has_layout;
    int axes;
    int64_t extents[MOST_AXES]; /* -1 for ? */
} mlir_type;

/* A memref. Index k of the array is starts[k], plus steps[k] times index sources[k], unless that is
 * -1. */
typedef struct view {
    array *array;
    int axes, sources[MOST_AXES];
    const expr *extents[MOST_AXES], *starts[MOST_AXES], *steps[MOST_AXES];
    bool is_whole;
} view;

typedef struct ssa {
    const char *name;
    tuple values;
    const view *view;
    const char *map;     /* where the text of a #name is */
    allfold_op combines; /* it is this of a reduction's two operands */
    const struct ssa *outer;
} ssa;

typedef struct reader {
    builder *b;
    context *context;
    const char *at;
    const ssa *scope;
    const expr *operands[2]; /* of the reduction's region that is being read */
    int depth;
    bool in_parallel;
} reader;

/* ---- mlir_text.c --------------------------------------------------------------------------- */

place spot(reader *r);
bool sees(reader *r, const char *spelling);
bool takes(reader *r, const char *spelling);
void needs(reader *r, const char *spelling);

/* Letters, digits and _ . $, and after a sigil such as % also -. It may be empty. */
const char *read_word(reader *r);
const char *read_sigil_name(reader *r, char sigil);
const char *as_identifier(reader *r, const char *name);
int64_t read_integer(reader *r);

/* From an opening bracket of any kind to its end. */
void skip_group(reader *r);
void skip_trimmings(reader *r); /* flags, attributes and locations */

mlir_type read_type(reader *r);
mlir_type read_colon_type(reader *r);

ssa *bind_name(reader *r, const char *name);
const ssa *read_named(reader *r, char sigil);
const expr *read_operand(reader *r, allfold_type wanted);
const view *read_view(reader *r);

/* Operands up to `closer`, which is taken. They may be literals if `is_literal` is set, which
 * has MOST_ITEMS elements and gets which are. */
tuple read_indexes(reader *r, const char *closer, bool *is_literal);

/* ---- mlir_values.c and mlir_memory.c. Each returns false if the op is none of its own. ----- */

bool read_value_op(reader *r, const char *op, ssa *result);
bool read_memory_op(reader *r, const char *op, ssa *result);
const view *view_of(reader *r, array *a);
const expr *as_unsigned(reader *r, const expr *e);

/* ---- mlir_control.c and mlir_parallel.c ---------------------------------------------------- */

typedef struct loop_range {
    const expr *from, *to, *step;
    bool is_unsigned;
} loop_range;

void read_ops(reader *r);
tuple read_list(reader *r);
tuple read_types(reader *r);
void check_alike(reader *r, tuple a, tuple b);
tuple declare_all(reader *r, tuple starts);
variable *new_stepping_index(reader *r, const char *name, loop_range range);
tuple read_parallel(reader *outside);
