/* Statements in MLIR. A fold takes its leaves in turn, and not in the tree's order. */
#include "compiler/emit/mlir.h"

/* ---- Variables and arrays ------------------------------------------------------------------ */

const char *mlir_sizes(mlir_writer *w, const array *a) {
    text t = {.context = w->context};
    for (int axis = 0; axis < a->axes; axis++)
        if (a->extents[axis]->op != CONSTANT)
            put(&t, "%s%s", t.length ? ", " : "", mlir_index(w, a->extents[axis]));
    return text_of(&t);
}

static void assign(mlir_writer *w, const variable *v, const char *value) {
    WRITE(w, "memref.store %s, %s[] : %s", value, w->values[v->id], w->types[v->id]);
}

static void make_cell(mlir_writer *w, const variable *v, mlir_place where) {
    w->types[v->id] = TEXT(w, "memref<%s>", mlir_type(v->type));
    w->values[v->id] =
        OP(w, "%s() : %s", where == ON_HOST ? "gpu.alloc host_shared " : "memref.alloca",
           w->types[v->id]);
}

/* A variable has a cell if it changes, or if it has one already as a launch's output. */
static void define(mlir_writer *w, const variable *v, const char *value, mlir_place where) {
    if (v->role == CHANGING && !w->types[v->id])
        make_cell(w, v, where);
    if (w->types[v->id])
        assign(w, v, value);
    else
        w->values[v->id] = value;
}

static void write_store(mlir_writer *w, const stmt *s) {
    const expr *target = s->values[0];
    const char *value = mlir_expr(w, s->values[1]), *type = mlir_type(target->type);
    if (is_float(target->array->type) && !is_float(target->type))
        value = OP(w, "arith.bitcast %s : i16 to %s", value, mlir_type(target->array->type));
    if (!s->op) {
        WRITE(w, "memref.store %s, %s", value, mlir_element(w, target));
        return;
    }
    const char *old = mlir_name(w);
    OP(w, "memref.generic_atomic_rmw %s {", mlir_element(w, target));
    WRITE(w, "^bb0(%s: %s):", old, type);
    WRITE(w, "memref.atomic_yield %s : %s",
          OP(w, "%s %s, %s : %s", mlir_operator(w, operation_of_atomic(s), target->type), old,
             value, type),
          type);
    WRITE(w, "}");
}

static void write_check(mlir_writer *w, const stmt *s) {
    context *c = w->context;
    const expr *inside = binary(c, BELOW, unary(c, CONVERT, ALLFOLD_U64, s->values[0]),
                                unary(c, CONVERT, ALLFOLD_U64, s->values[1]));
    WRITE(w, "cf.assert %s, %s",
          mlir_expr(w, choice(c, s->values[2], inside, constant(c, ALLFOLD_BOOL, 1))),
          say_quoted(c, TEXT(w, "line %d: %s", position_of(c, s->place).line, s->message), true));
}

/* ---- Loops --------------------------------------------------------------------------------- */

/* `range` is the first pass, the step, and the end or nullptr. Returns the number of the pass.
 * `carried` goes after the loop's head. */
static const char *open_loop(mlir_writer *w, variable *const *indexes, int count,
                             const char *range[3], const char *results, const char *carried) {
    const char *end = range[2] ? range[2] : mlir_expr(w, count_passes(w->context, indexes, count)),
               *at = mlir_name(w);
    WRITE(w, "%sscf.for %s = %s to %s step %s%s : i64 {", results, at, range[0], end, range[1],
          carried);
    const char *rest = at;
    for (int i = count - 1; i > 0; i--) {
        const char *bound = mlir_expr(w, indexes[i]->bound);
        w->values[indexes[i]->id] = OP(w, "arith.remsi %s, %s : i64", rest, bound);
        rest = OP(w, "arith.divsi %s, %s : i64", rest, bound);
    }
    w->values[indexes[0]->id] = rest;
    return at;
}

void mlir_open_passes(mlir_writer *w, variable *const *indexes, int count, const char *first,
                      const char *step) {
    open_loop(w, indexes, count, (const char *[]){first, step, nullptr}, "", "");
}

static const char *number(mlir_writer *w, int value) {
    return mlir_expr(w, whole(w->context, value));
}

/* ---- Folds --------------------------------------------------------------------------------- */

typedef struct items {
    const char *of[MOST_ITEMS];
} items;

static items write_values(mlir_writer *w, const stmt *s, int part) {
    items made = {{}};
    for (int i = 0; i < s->fold->width; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a fold always has values */
        made.of[i] = mlir_expr(w, s->values[part * s->fold->width + i]);
    return made;
}

/* With no names, the types. */
static const char *join(mlir_writer *w, const stmt *s, const items *names) {
    text t = {.context = w->context};
    for (int i = 0; i < s->fold->width; i++)
        put(&t, "%s%s", i ? ", " : "", names ? names->of[i] : mlir_type(s->fold->results[i]->type));
    return text_of(&t);
}

static items new_names(mlir_writer *w, const stmt *s) {
    items made = {{}};
    for (int i = 0; i < s->fold->width; i++)
        made.of[i] = mlir_name(w);
    return made;
}

static void yield(mlir_writer *w, const stmt *s, items values, const char *end) {
    WRITE(w, "scf.yield %s : %s", join(w, s, &values), join(w, s, nullptr));
    WRITE(w, "%s", end);
}

static items fold_in_turn(mlir_writer *w, const stmt *s, const char *range[3]) {
    const fold *f = s->fold;
    const items empty = write_values(w, s, 1), so_far = new_names(w, s), results = new_names(w, s),
                next = new_names(w, s);
    items starts = {{}};
    for (int i = 0; i < f->width; i++)
        starts.of[i] = TEXT(w, "%s = %s", so_far.of[i], empty.of[i]);
    const char *at =
        open_loop(w, f->indexes, f->index_count, range, TEXT(w, "%s = ", join(w, s, &results)),
                  TEXT(w, " iter_args(%s) -> (%s)", join(w, s, &starts), join(w, s, nullptr)));
    mlir_list(w, s->body, IN_LANE);
    const items leaves = write_values(w, s, 0);
    WRITE(w, "%s = scf.if %s -> (%s) {", join(w, s, &next),
          OP(w, "arith.cmpi eq, %s, %s : i64", at, range[0]), join(w, s, nullptr));
    yield(w, s, leaves, "} else {");
    for (int i = 0; i < f->width; i++)
        w->values[f->left[i]->id] = so_far.of[i], w->values[f->right[i]->id] = leaves.of[i];
    mlir_list(w, s->otherwise, IN_LANE);
    yield(w, s, write_values(w, s, 2), "}");
    yield(w, s, next, "}");
    return results;
}

static const char *reduction_of(allfold_op op, allfold_type type) {
    static const char *const names[][4] = {/* for floats, with a sign, without, and for bool */
                                           [ALLFOLD_SUM] = {"add", "add", "add", "or"},
                                           [ALLFOLD_PROD] = {"mul", "mul", "mul", "and"},
                                           [ALLFOLD_MIN] = {"minimumf", "minsi", "minui", "and"},
                                           [ALLFOLD_MAX] = {"maximumf", "maxsi", "maxui", "or"},
                                           [ALLFOLD_AND] = {"", "and", "and", "and"},
                                           [ALLFOLD_OR] = {"", "or", "or", "or"},
                                           [ALLFOLD_XOR] = {"", "xor", "xor", "xor"}};
    return names[op][is_float(type) ? 0 : is_signed(type) ? 1 : is_integer(type) ? 2 : 3];
}

/* gpu.all_reduce needs an identity, and an operator that commutes. For any other, every lane folds
 * all the leaves. */
static void write_fold(mlir_writer *w, const stmt *s, mlir_place where) {
    const fold *f = s->fold;
    const bool is_shared = where == IN_BLOCK && f->ops[0] != ALLFOLD_CUSTOM;
    const char *range[] = {is_shared ? w->lane : number(w, 0), is_shared ? w->lanes : number(w, 1),
                           nullptr};
    if (subtree_of(s)) {
        range[0] = OP(w, "arith.addi %s, %s : i64", range[0], mlir_expr(w, subtree_of(s)[0]));
        range[2] = mlir_expr(w, binary(w->context, ADD, subtree_of(s)[0], subtree_of(s)[1]));
    }
    const items own = fold_in_turn(w, s, range);
    for (int i = 0; i < f->width; i++) {
        const allfold_type type = f->results[i]->type;
        define(w, f->results[i],
               is_shared
                   ? OP(w, "gpu.all_reduce %s %s uniform {} : (%s) -> %s",
                        reduction_of(f->ops[i], type), own.of[i], mlir_type(type), mlir_type(type))
                   : own.of[i],
               where);
    }
    if (where == IN_BLOCK)
        WRITE(w, "gpu.barrier");
}

/* ---- Lists --------------------------------------------------------------------------------- */

static void write_compound(mlir_writer *w, const stmt *s, mlir_place where) {
    if (s->kind == IF) {
        WRITE(w, "scf.if %s {", mlir_expr(w, s->values[0]));
    } else {
        const char *first = number(w, 0);
        mlir_open_passes(w, &s->variable, 1, first, number(w, 1));
    }
    mlir_list(w, s->body, where);
    if (s->otherwise)
        WRITE(w, "} else {");
    mlir_list(w, s->otherwise, where);
    WRITE(w, "}");
}

static void write_allreduce(mlir_writer *w, const stmt *s) {
    const int id = s->array->id;
    const char *address = OP(w, "memref.extract_aligned_pointer_as_index %s : %s -> index",
                             w->values[id], w->types[id]);
    const char *count = mlir_expr(w, s->values[0]), *type = number(w, s->array->type);
    WRITE(w, "func.call @allfold_fold_over_ranks(%s, %s, %s, %s) : (index, i64, i64, i64) -> ()",
          address, count, type, number(w, s->op));
}

static void write_statement(mlir_writer *w, const stmt *s, mlir_place where) {
    if (s->kind == LET || s->kind == ASSIGN) {
        define(w, s->variable, mlir_expr(w, s->values[0]), where);
    } else if (s->kind == DECLARE && where == ON_HOST) {
        w->types[s->array->id] = mlir_memref(w, s->array, "");
        w->values[s->array->id] =
            OP(w, "gpu.alloc (%s) : %s", mlir_sizes(w, s->array), w->types[s->array->id]);
    } else if (s->kind == LAUNCH) {
        for (int i = 0; i < s->launch->output_count; i++)
            if (!w->types[s->launch->outputs[i]->id])
                make_cell(w, s->launch->outputs[i], ON_HOST);
        mlir_launch(w, s);
    } else if (s->kind == IF || s->kind == FOR) {
        write_compound(w, s, where);
    } else if (s->kind == FOLD) {
        write_fold(w, s, where);
    } else if (s->kind == BARRIER) {
        WRITE(w, "gpu.barrier");
    } else if (s->kind == STORE || s->kind == CHECK || s->kind == ALLREDUCE) {
        (s->kind == STORE ? write_store : s->kind == CHECK ? write_check : write_allreduce)(w, s);
    }
}

static void write_share(mlir_writer *w, const stmt *s) {
    variable *indexes[MOST_AXES];
    int count;
    if (share_of(s) == NEST) {
        const stmt *body = dealt_loops(s, indexes, &count)->body;
        mlir_open_passes(w, indexes, count, w->lane, w->lanes);
        mlir_list(w, body, IN_LANE);
    } else {
        WRITE(w, "scf.if %s {", OP(w, "arith.cmpi eq, %s, %s : i64", w->lane, number(w, 0)));
        write_statement(w, s, IN_LANE);
    }
    WRITE(w, "}");
}

static void free_declared(mlir_writer *w, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        variable *const *declared;
        for (int i = s->kind == DECLARE ? 0 : declared_by(s, &declared) - 1; i >= 0; i--) {
            const int id = s->kind == DECLARE ? s->array->id : declared[i]->id;
            if (w->types[id])
                WRITE(w, "gpu.dealloc %s : %s", w->values[id], w->types[id]);
        }
        for (int i = 0; s->kind == LAUNCH && i < s->launch->output_count; i++) {
            const variable *v = s->launch->outputs[i];
            if (is_declared_in(v->use, s->body))
                WRITE(w, "gpu.dealloc %s : %s", w->values[v->id], w->types[v->id]);
        }
    }
}

void mlir_list(mlir_writer *w, const stmt *list, mlir_place where) {
    text values = {.context = w->context}, types = values;
    for (const stmt *s = list; s; s = s->next) {
        if (where == IN_BLOCK && (share_of(s) == NEST || share_of(s) == FIRST))
            write_share(w, s);
        else
            write_statement(w, s, where);
        for (int i = 0; s->kind == RETURN && i < s->count; i++) {
            put(&values, "%s%s", i ? ", " : "", mlir_expr(w, s->values[i]));
            put(&types, "%s%s", i ? ", " : "", mlir_type(s->values[i]->type));
        }
    }
    if (where == ON_HOST)
        free_declared(w, list);
    if (values.length)
        WRITE(w, "return %s : %s", text_of(&values), text_of(&types));
}
