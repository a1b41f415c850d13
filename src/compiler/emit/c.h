/* What the parts of the C back end share. Every thread runs the function that it writes. */
#pragma once

#include "compiler/emit/emit.h"
#include "compiler/pass/passes.h"

/* A part of the workspace. */
typedef struct buffer {
    const char *bytes;
    bool is_private; /* each thread has its own */
} buffer;

/* How an element is written in place of the usual way. */
typedef struct alias {
    const expr *element;
    const char *text;
} alias;

typedef struct emitter {
    context *context;
    text *out;
    const char **names; /* by id */
    int name_counts[1024], temporaries;

    /* Another target's way with a statement. It returns false for those that it writes as C does.
     */
    bool (*takes_over)(struct emitter *e, const stmt *s);
    alias *aliases;
    int alias_count;

    /* Of the kernel that is being written: */
    buffer *buffers;
    const char **messages;
    int buffer_count, message_count;
    bool in_nest, needs_shared;
} emitter;

#define LINE(e, ...) line((e)->out, __VA_ARGS__)
#define SAY(e, ...) say((e)->context, __VA_ARGS__)

/* ---- c_expressions.c ----------------------------------------------------------------------- */

/* The author's names end in _ or _N, which nothing else does. */
const char *c_name(emitter *e, const char *name, int id);
#define NAME_OF(e, thing) c_name(e, (thing)->name, (thing)->id)
const char *c_temporary(emitter *e, const char *stem);
const char *c_type(allfold_type type);
const char *c_expr(emitter *e, const expr *x);
const char *c_bytes(emitter *e, const array *a);

/* The name of the constant that holds those, which the entry sets. */
static inline const char *c_bytes_of_parameter(emitter *e, const array *a) {
    return SAY(e, "bytes%d", a->id);
}

/* ---- c_file.c ------------------------------------------------------------------------------ */

/* Those of the prelude that the program calls. */
void emit_functions(emitter *e, const program *p);

/* ---- c_statements.c ------------------------------------------------------------------------ */

void emit_list(emitter *e, const stmt *list);
void emit_statement(emitter *e, const stmt *s);
void emit_shared_list(emitter *e, const stmt *list);
void emit_barrier(emitter *e);
void emit_if(emitter *e, const stmt *s, void (*emit)(emitter *e, const stmt *list));

/* The condition on which a CHECK fails. Its message is noted under `code`. */
const char *c_failure(emitter *e, const stmt *s, int *code);

/* Returns the address of this thread's part. */
const char *add_buffer(emitter *e, const char *bytes, bool is_private);

const char *c_passes(emitter *e, variable *const *indexes, int count);

/* Declares all indexes but the last, as they are in pass number `at`. */
void emit_outer_indexes(emitter *e, variable *const *indexes, int count, const char *at);

/* Opens loops over the passes [from, to) of the indexes, in row-major order. Returns the number of
 * the pass, less `from`. */
const char *open_passes(emitter *e, variable *const *indexes, int count, const char *from,
                        const char *to, bool as_simd);
void close_passes(emitter *e, int count);

/* ---- c_folds.c ----------------------------------------------------------------------------- */

/* The C for each of a fold's values. */
typedef struct cells {
    const char *of[MOST_ITEMS];
} cells;

cells cells_of(emitter *e, const stmt *s, const char *name, const char *index);

/* `part`: 0 for the leaves, 1 for an empty fold's results, 2 for the operator's. */
cells cells_of_values(emitter *e, const stmt *s, int part);
void declare_cells(emitter *e, const stmt *s, const char *manner, cells names);
void copy_cells(emitter *e, const stmt *s, cells to, cells from);

/* Declares the results, and the number of leaves, whose name it returns. */
const char *begin_fold(emitter *e, const stmt *s, cells *results);
void emit_leaves(emitter *e, const stmt *s, cells to);
void emit_combination(emitter *e, const stmt *s, cells to, cells left, cells right);
void emit_fold(emitter *e, const stmt *s);
void emit_shared_fold(emitter *e, const stmt *s);

/* ---- c_strips.c ---------------------------------------------------------------------------- */

void emit_strips(emitter *e, const stmt *loop, const char *from, const char *to);

/* Whether it has an element for each lane of the strip that is being written. */
bool is_in_strip(const emitter *e, const variable *v);

/* ---- c_cost.c ------------------------------------------------------------------------------ */

/* Statements that leave in `useful` how many threads the kernel's work is worth. */
void emit_estimate(emitter *e, const stmt *list);
