/* Folds on a GPU. An author's operator only ever meets two siblings of the tree, so it needs no
 * identity. A built-in one has one, which stands for missing leaves, and it commutes. */
#include "compiler/emit/gpu.h"

static bool is_built_in(const stmt *s) {
    return s->fold->ops[0] != ALLFOLD_CUSTOM;
}

/* An empty sum is +0, but only -0 leaves every float as it is. */
static cells identity_of(emitter *e, const stmt *s) {
    cells made = cells_of_values(e, s, 1);
    for (int i = 0; i < s->fold->width; i++)
        if (s->fold->ops[i] == ALLFOLD_SUM && is_float(s->fold->results[i]->type))
            made.of[i] = SAY(e, "-%s", made.of[i]);
    return made;
}

/* `to` gets the two combined if the right one exists, and else the left one. */
static void emit_join(emitter *e, const stmt *s, cells to, cells left, cells right,
                      const char *right_exists) {
    const cells joined = cells_of(e, s, c_temporary(e, "joined"), nullptr);
    declare_cells(e, s, "", joined);
    copy_cells(e, s, joined, left);
    const char *outer = begin_alone(e, is_built_in(s) ? "true" : right_exists);
    emit_combination(e, s, joined, left, right);
    end_alone(e, outer);
    copy_cells(e, s, to, joined);
}

static void emit_leaf(emitter *e, const run *r, const char *k) {
    emit_leaves(e, r->stmt, cells_of(e, r->stmt, r->cells, k));
}

/* Declares an array of `length` leaves, and returns its name. */
static const char *declare_leaves(emitter *e, const stmt *s, const char *length) {
    const char *name = c_temporary(e, "leaves");
    declare_cells(e, s, "", cells_of(e, s, name, length));
    LINE(e, "AF_UNROLL for (int leaf = 0; leaf < %s; leaf++) {", length);
    copy_cells(e, s, cells_of(e, s, name, "leaf"), identity_of(e, s));
    LINE(e, "}");
    return name;
}

/* Leaves the root of `length` leaves in the first. For an author's operator, leaf k exists if
 * `at` + k is below `count`. */
static void emit_tree(emitter *e, const stmt *s, const char *leaves, const char *length,
                      const char *at, const char *count) {
    const char *step = c_temporary(e, "step"), *k = c_temporary(e, "k");
    const cells left = cells_of(e, s, leaves, k);
    LINE(e, "AF_UNROLL for (int %s = 1; %s < %s; %s *= 2) {", step, step, length, step);
    LINE(e, "AF_UNROLL for (int %s = 0; %s < %s; %s++) {", k, k, length, k);
    LINE(e, "if (%s %% (2 * %s) == 0%s) {", k, step,
         is_built_in(s) ? "" : SAY(e, " && %s + %s + %s < %s", at, k, step, count));
    emit_combination(e, s, left, left, cells_of(e, s, leaves, SAY(e, "%s + %s", k, step)));
    LINE(e, "}");
    LINE(e, "}");
    LINE(e, "}");
}

/* Leaves the subtree that starts at `at` in the first of the leaves. */
static void emit_subtree(emitter *e, const stmt *s, const char *leaves, const char *at,
                         const char *count) {
    const int length = leaves_in_a_row(s);
    const char *form = subtree_of(s) ? "(%s + %s)" : "%s%s",
               *first = subtree_of(s) ? c_expr(e, subtree_of(s)[0]) : "";
    emit_run(e, &(run){s->fold->indexes, s->fold->index_count, length, SAY(e, form, first, at),
                       SAY(e, form, first, count), s, leaves, .emit = emit_leaf});
    if (length > 1)
        emit_tree(e, s, leaves, SAY(e, "%d", length), at, count);
}

/* ---- By one lane --------------------------------------------------------------------------- */

/* Subtrees merge as the bits of a counter carry, and the last takes all that are waiting. */
void emit_lane_fold(emitter *e, const stmt *s) {
    cells results;
    const char *count = begin_fold(e, s, &results), *stack = c_temporary(e, "stack");
    const char *depth = c_temporary(e, "depth"), *at = c_temporary(e, "at"),
               *carry = c_temporary(e, "carry");
    const int length = leaves_in_a_row(s);
    const cells top = cells_of(e, s, stack, depth);
    LINE(e, "{");
    declare_cells(e, s, "", cells_of(e, s, stack, "48"));
    LINE(e, "int %s = 0;", depth);
    copy_cells(e, s, top, cells_of_values(e, s, 1));
    LINE(e, "for (i64 %s = 0; %s < %s; %s += %d, %s++) {", at, at, count, at, length, depth);
    const char *leaves = declare_leaves(e, s, SAY(e, "%d", length));
    const cells root = cells_of(e, s, leaves, "0");
    emit_subtree(e, s, leaves, at, count);
    LINE(e, "for (i64 %s = %s + %d < %s ? %s / %d : -1; %s && %s & 1; %s >>= 1) {", carry, at,
         length, count, at, length, depth, carry, carry);
    LINE(e, "%s--;", depth);
    emit_combination(e, s, root, top, root);
    LINE(e, "}");
    copy_cells(e, s, top, root);
    LINE(e, "}");
    copy_cells(e, s, results, cells_of(e, s, stack, "0"));
    LINE(e, "}");
}

/* ---- By a block ---------------------------------------------------------------------------- */

static cells emit_shuffle(emitter *e, const stmt *s, cells from, const char *seat) {
    const cells taken = cells_of(e, s, c_temporary(e, "taken"), nullptr);
    declare_cells(e, s, "", taken);
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "AF_SHUFFLE(%s, %s, %s, %s);", c_type(s->fold->results[i]->type), taken.of[i],
             from.of[i], seat);
    return taken;
}

/* Each run of `seats` lanes has subtrees of `size` in a row, which reach to leaf `count`. All of
 * them get the root. */
static void emit_butterfly(emitter *e, const stmt *s, cells own, const char *seats,
                           const char *size, const char *count) {
    LINE(e, "for (int distance = 1; distance < %s; distance *= 2) {", seats);
    const cells other = emit_shuffle(e, s, own, "af_seat ^ distance");
    cells left = own, right = other;
    for (int i = 0; i < s->fold->width && !is_built_in(s); i++) {
        left.of[i] = SAY(e, "af_seat & distance ? %s : %s", other.of[i], own.of[i]);
        right.of[i] = SAY(e, "af_seat & distance ? %s : %s", own.of[i], other.of[i]);
    }
    emit_join(
        e, s, own, left, right,
        SAY(e, "((af_seat & (%s - 1) & -2 * distance) + distance) * %s < %s", seats, size, count));
    LINE(e, "}");
}

/* A warp takes its subtree in rounds. Seat h keeps the left subtree of 2^h rounds until the right
 * one is done, so that the stack is in registers. */
static void emit_rounds(emitter *e, const stmt *s, cells root, const char *count) {
    const int length = leaves_in_a_row(s);
    const cells waiting = cells_of(e, s, "waiting", nullptr);
    declare_cells(e, s, "", waiting);
    copy_cells(e, s, waiting, root);
    LINE(e, "for (i64 round = 0; round * af_seats * %d < subtree; round++) {", length);
    LINE(e,
         "const i64 start = af_warp * subtree + round * af_seats * %d, at = start + af_seat * %d;",
         length, length);
    const char *leaves = declare_leaves(e, s, SAY(e, "%d", length)),
               *outer = begin_alone(e, SAY(e, "at < %s", count));
    emit_subtree(e, s, leaves, "at", count);
    end_alone(e, outer);
    copy_cells(e, s, root, cells_of(e, s, leaves, "0"));
    emit_butterfly(e, s, root, "af_seats", SAY(e, "%d", length), SAY(e, "%s - start", count));
    LINE(e, "int height = 0;");
    LINE(e, "for (; round >> height & 1; height++) {");
    emit_join(e, s, root, emit_shuffle(e, s, waiting, "height"), root,
              SAY(e, "af_warp * subtree + (round >> height << height) * af_seats * %d < %s", length,
                  count));
    LINE(e, "}");
    LINE(e, "if (af_seat == height) {");
    copy_cells(e, s, waiting, root);
    LINE(e, "}");
    LINE(e, "}");
}

static cells shared_cells(emitter *e, const stmt *s, const char *warp) {
    cells made = {{}};
    for (int i = 0; i < s->fold->width; i++)
        made.of[i] = SAY(e, "((AF_LOCAL %s *)(af_shared + %d))[%s]",
                         c_type(s->fold->results[i]->type), i * GPU_CELL_BYTES / 16, warp);
    return made;
}

/* Shuffles within each warp, shared memory between the warps, and shuffles again. */
void emit_block_fold(emitter *e, const stmt *s) {
    cells results;
    const char *count = begin_fold(e, s, &results);
    LINE(e, "{");
    LINE(e, "const i64 subtree = af_subtree(%s, %d);", count, leaves_in_a_row(s));
    copy_cells(e, s, results, cells_of_values(e, s, 1));
    emit_rounds(e, s, results, count);
    LINE(e, "if (af_warps > 1 && af_seat == 0) {");
    copy_cells(e, s, shared_cells(e, s, "af_warp"), results);
    LINE(e, "}");
    emit_block_barrier(e, s->awaits_copies);
    LINE(e, "if (af_warps > 1) {");
    copy_cells(e, s, results, shared_cells(e, s, "af_seat & (af_warps - 1)"));
    LINE(e, "}");
    emit_butterfly(e, s, results, "af_warps", "subtree", count);
    if (is_flat(s->otherwise))
        LINE(e, "af_barrier();");
    else
        emit_block_barrier(e, false);
    LINE(e, "if (%s == 0) {", count);
    copy_cells(e, s, results, cells_of_values(e, s, 1));
    LINE(e, "}");
    LINE(e, "}");
}

/* ---- In the row form, which has only built-in operators ------------------------------------ */

void emit_row_fold(emitter *e, run r, void (*emit_group)(emitter *e, const run *r)) {
    const stmt *s = r.stmt;
    const char *length = SAY(e, "%d", r.length);
    cells results;
    const char *count = begin_fold(e, s, &results);
    LINE(e, "{");
    const char *roots = declare_leaves(e, s, "AF_ROUNDS");
    LINE(e, "AF_EACH_ROUND {");
    r.cells = declare_leaves(e, s, length), r.emit = emit_leaf;
    emit_group(e, &r);
    emit_tree(e, s, r.cells, length, "0", count);
    copy_cells(e, s, cells_of(e, s, roots, "round"), cells_of(e, s, r.cells, "0"));
    emit_butterfly(e, s, cells_of(e, s, roots, "round"), "af_seats", length, count);
    LINE(e, "}");
    emit_tree(e, s, roots, "AF_ROUNDS", "0", count);
    copy_cells(e, s, results, cells_of(e, s, roots, "0"));
    LINE(e, "if (af_warps > 1) {");
    LINE(e, "if (af_seat == 0) {");
    copy_cells(e, s, shared_cells(e, s, "af_warp"), results);
    LINE(e, "}");
    LINE(e, "af_barrier();");
    copy_cells(e, s, results, identity_of(e, s));
    LINE(e, "if (af_seat < af_warps) {");
    copy_cells(e, s, results, shared_cells(e, s, "af_seat"));
    LINE(e, "}");
    emit_butterfly(e, s, results, "af_seats", length, count);
    LINE(e, "af_barrier();");
    LINE(e, "}");
    LINE(e, "if (%s == 0) {", count);
    copy_cells(e, s, results, cells_of_values(e, s, 1));
    LINE(e, "}");
    LINE(e, "}");
}
