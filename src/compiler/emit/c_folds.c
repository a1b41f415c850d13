/* Folds in C. Within a thread, chunks of leaves become subtrees by SIMD. Across threads, each takes
 * whole subtrees. */
#include "compiler/emit/c.h"

cells cells_of(emitter *e, const stmt *s, const char *name, const char *index) {
    cells made = {{}};
    for (int i = 0; i < s->fold->width; i++) {
        const char *own = s->fold->width > 1 ? SAY(e, "%s%c", name, 'a' + i) : name;
        made.of[i] = index ? SAY(e, "%s[%s]", own, index) : own;
    }
    return made;
}

static const char *type_of(const stmt *s, int i) {
    return c_type(s->fold->results[i]->type);
}

void declare_cells(emitter *e, const stmt *s, const char *manner, cells names) {
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s%s %s;", manner, type_of(s, i), names.of[i]);
}

void copy_cells(emitter *e, const stmt *s, cells to, cells from) {
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s = %s;", to.of[i], from.of[i]);
}

cells cells_of_values(emitter *e, const stmt *s, int part) {
    cells made = {{}};
    for (int i = 0; i < s->fold->width; i++)
        made.of[i] = c_expr(e, s->values[part * s->fold->width + i]);
    return made;
}

void emit_leaves(emitter *e, const stmt *s, cells to) {
    emit_list(e, s->body);
    copy_cells(e, s, to, cells_of_values(e, s, 0));
}

void emit_combination(emitter *e, const stmt *s, cells to, cells left, cells right) {
    const fold *f = s->fold;
    for (int i = 0; i < f->width; i++)
        LINE(e, "const %s %s = %s, %s = %s;", type_of(s, i), NAME_OF(e, f->left[i]), left.of[i],
             NAME_OF(e, f->right[i]), right.of[i]);
    emit_list(e, s->otherwise);
    copy_cells(e, s, to, cells_of_values(e, s, 2));
}

/* ---- A range of leaves --------------------------------------------------------------------- */

typedef struct range {
    const stmt *fold;
    const char *from, *to; /* `from` starts a subtree that reaches at least to `to` */
    const char *partials;  /* if the leaves are the threads' subtrees, and not the fold's own */
    cells results;
} range;

/* Leaves the loop open. Each pass has put its leaves in `name`, at its own number if `is_array`. */
static void open_leaves(emitter *e, const range *r, const char *from, const char *to,
                        const char *name, bool is_array) {
    const stmt *s = r->fold;
    const char *piece = r->partials ? c_temporary(e, "piece") : nullptr, *number;
    if (r->partials) {
        LINE(e, "for (i64 %s = %s; %s < %s; %s++) {", piece, from, piece, to, piece);
        number = SAY(e, "%s - %s", piece, from);
    } else {
        number = open_passes(e, s->fold->indexes, s->fold->index_count, from, to, false);
    }
    const cells leaves = cells_of(e, s, name, is_array ? number : nullptr);
    if (!is_array)
        declare_cells(e, s, "", leaves);
    if (r->partials)
        copy_cells(e, s, leaves, cells_of(e, s, r->partials, piece));
    else
        emit_leaves(e, s, leaves);
}

static void close_leaves(emitter *e, const range *r) {
    close_passes(e, r->partials ? 1 : r->fold->fold->index_count);
}

static bool are_all_built_in(const fold *f, bool floats) {
    bool are = f->ops[0] != ALLFOLD_CUSTOM;
    for (int i = 0; i < f->width; i++)
        are &= is_float(f->results[i]->type) == floats &&
               f->results[i]->type == f->results[floats ? 0 : i]->type;
    return are;
}

/* Integers give the same in any order, so the C compiler may choose. */
static void emit_in_any_order(emitter *e, const range *r) {
    const char *leaf = c_temporary(e, "leaf"), *name = c_temporary(e, "total");
    const cells total = cells_of(e, r->fold, name, nullptr);
    declare_cells(e, r->fold, "", total);
    copy_cells(e, r->fold, total, cells_of_values(e, r->fold, 1));
    open_leaves(e, r, r->from, r->to, leaf, false);
    emit_combination(e, r->fold, total, total, cells_of(e, r->fold, leaf, nullptr));
    close_leaves(e, r);
    copy_cells(e, r->fold, r->results, total);
}

/* Each level of the tree is put after the one below it. An odd node moves up as it is. */
static void emit_levels(emitter *e, const stmt *s, const char *leaves, const char *count,
                        cells root) {
    const char *level = c_temporary(e, "level"), *left = c_temporary(e, "nodes"),
               *i = c_temporary(e, "pair");
    LINE(e, "i64 %s = 0;", level);
    LINE(e, "for (i64 %s = %s; %s > 1; %s += %s, %s -= %s / 2) {", left, count, left, level, left,
         left, left);
    LINE(e, "%sfor (i64 %s = 0; %s < %s / 2; %s++) {", is_flat(s->otherwise) ? "AF_SIMD " : "", i,
         i, left, i);
    emit_combination(e, s, cells_of(e, s, leaves, SAY(e, "%s + %s + %s", level, left, i)),
                     cells_of(e, s, leaves, SAY(e, "%s + 2 * %s", level, i)),
                     cells_of(e, s, leaves, SAY(e, "%s + 2 * %s + 1", level, i)));
    LINE(e, "}");
    copy_cells(e, s, cells_of(e, s, leaves, SAY(e, "%s + %s + %s / 2", level, left, left)),
               cells_of(e, s, leaves, SAY(e, "%s + %s - 1", level, left)));
    LINE(e, "}");
    copy_cells(e, s, root, cells_of(e, s, leaves, level));
}

static void emit_by_own_operator(emitter *e, const range *r) {
    const stmt *s = r->fold;
    const char *stack = c_temporary(e, "stack"), *depth = c_temporary(e, "depth"),
               *at = c_temporary(e, "at");
    const char *leaves = c_temporary(e, "leaves"), *rest = c_temporary(e, "rest");
    const cells root = cells_of(e, s, c_temporary(e, "root"), nullptr),
                top = cells_of(e, s, stack, depth);
    declare_cells(e, s, "", cells_of(e, s, stack, "64"));
    LINE(e, "int %s = 0;", depth);
    copy_cells(e, s, top, cells_of_values(e, s, 1));
    LINE(e, "for (i64 %s = %s; %s < %s; %s += AF_CHUNK, %s++) {", at, r->from, at, r->to, at,
         depth);
    LINE(e, "const i64 %s = af_min_i64(%s - %s, AF_CHUNK);", rest, r->to, at);
    declare_cells(e, s, "_Alignas(64) ", cells_of(e, s, leaves, "2 * AF_CHUNK + 16"));
    declare_cells(e, s, "", root);
    open_leaves(e, r, at, SAY(e, "%s + %s", at, rest), leaves, true);
    close_leaves(e, r);
    emit_levels(e, s, leaves, rest, root);
    LINE(e,
         "for (int merges = af_merges((u64)(%s - %s) / AF_CHUNK, %s + %s == %s, %s); merges; "
         "merges--) {",
         at, r->from, at, rest, r->to, depth);
    LINE(e, "%s--;", depth);
    emit_combination(e, s, root, top, root);
    LINE(e, "}");
    copy_cells(e, s, top, root);
    LINE(e, "}");
    copy_cells(e, s, r->results, cells_of(e, s, stack, "0"));
}

static const char *tree_of(emitter *e, const stmt *s, int i) {
    return SAY(e, "af_%s_%s", af_ops[s->fold->ops[i]].name, type_of(s, i));
}

static void emit_pushes(emitter *e, const stmt *s, const char *stack, const char *chunks,
                        const char *leaves, const char *count) {
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s_push(%s, %s, %s, %s);", tree_of(e, s, i), cells_of(e, s, stack, nullptr).of[i],
             chunks, cells_of(e, s, leaves, nullptr).of[i], count);
}

/* The shuffles leave the CPU too few loads in flight, so streams are asked for ahead. An array that
 * has fewer axes than the largest is most likely read again and again, and is in the cache. */
static void emit_prefetches(emitter *e, const stmt *s) {
    const variable *index = s->fold->indexes[s->fold->index_count - 1];
    stmt copy = *s;
    accesses all = {};
    int most_axes = 0;
    collect(e->context, &copy, nullptr, &all);
    for (int i = 0; i < all.count; i++)
        most_axes = (int)af_max(most_axes, all.items[i].element->count);
    for (int i = 0; i < all.count; i++) {
        const expr *x = all.items[i].element;
        bool is_stream = x->count && x->count == most_axes &&
                         (x->array->role == IN || x->array->role == INOUT) &&
                         x->operands[x->count - 1] == index->use;
        for (int k = 0; k < x->count; k++)
            is_stream &=
                x->operands[k]->op == CONSTANT ||
                (x->operands[k]->op == VARIABLE && x->operands[k]->variable->role == INDEX);
        for (int k = 0; k < i; k++)
            is_stream &= !are_same(all.items[k].element, x);
        if (is_stream)
            LINE(e, "af_prefetch(&%s, AF_CHUNK_%s * %d, %s);", c_expr(e, x), type_of(s, 0),
                 af_types[x->type].size, c_bytes_of_parameter(e, x->array));
    }
}

/* A whole chunk that lies in one row has a loop of constant length, which the C compiler unrolls,
 * so that its leaves stay in registers. */
static void emit_whole_chunks(emitter *e, const range *r, const char *at, const char *stack,
                              const char *chunks) {
    const stmt *s = r->fold;
    const fold *f = s->fold;
    const char *chunk = SAY(e, "AF_CHUNK_%s", type_of(s, 0)), *leaves = c_temporary(e, "leaves");
    const char *end = SAY(e, "%s - %s", r->to, chunk), *shift = "";
    if (f->index_count > 1) {
        const char *width = c_expr(e, f->indexes[f->index_count - 1]->bound),
                   *row_start = c_temporary(e, "row");
        LINE(e, "const i64 %s = %s - %s %% (%s);", row_start, at, at, width);
        emit_outer_indexes(e, f->indexes, f->index_count, at);
        end = SAY(e, "af_min_i64(%s, %s + (%s)) - %s", r->to, row_start, width, chunk);
        shift = SAY(e, " - %s", row_start);
    }
    LINE(e, "for (; %s <= %s; %s += %s, %s++) {", at, end, at, chunk, chunks);
    declare_cells(e, s, "_Alignas(64) ", cells_of(e, s, leaves, chunk));
    LINE(e, "{");
    LINE(e, "const i64 %s = %s%s;", NAME_OF(e, f->indexes[f->index_count - 1]), at, shift);
    emit_prefetches(e, s);
    LINE(e, "}");
    LINE(e, "for (i64 leaf = 0; leaf < %s; leaf++) {", chunk);
    LINE(e, "const i64 %s = %s%s + leaf;", NAME_OF(e, f->indexes[f->index_count - 1]), at, shift);
    emit_leaves(e, s, cells_of(e, s, leaves, "leaf"));
    LINE(e, "}");
    emit_pushes(e, s, stack, chunks, leaves, chunk);
    LINE(e, "}");
}

static void emit_by_vectors(emitter *e, const range *r) {
    const stmt *s = r->fold;
    const char *chunk = SAY(e, "AF_CHUNK_%s", type_of(s, 0)), *stack = c_temporary(e, "stack"),
               *at = c_temporary(e, "at");
    const char *chunks = c_temporary(e, "chunks"), *leaves = c_temporary(e, "leaves"),
               *rest = c_temporary(e, "rest");
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "af_%ss %s;", type_of(s, i), cells_of(e, s, stack, "58").of[i]);
    LINE(e, "u64 %s = 0;", chunks);
    copy_cells(e, s, r->results, cells_of_values(e, s, 1));
    LINE(e, "for (i64 %s = %s; %s < %s; %s += %s, %s++) {", at, r->from, at, r->to, at, chunk,
         chunks);
    if (!r->partials && is_flat(s->body)) {
        LINE(e, "{");
        emit_whole_chunks(e, r, at, stack, chunks);
        LINE(e, "}");
        LINE(e, "if (%s == %s)", at, r->to);
        LINE(e, "    break;");
        if (s->fold->index_count > 1) {
            LINE(e, "if (%s %% (%s) == 0 && %s - %s >= %s && (%s) >= %s) {", at,
                 c_expr(e, s->fold->indexes[s->fold->index_count - 1]->bound), r->to, at, chunk,
                 c_expr(e, s->fold->indexes[s->fold->index_count - 1]->bound), chunk);
            LINE(e, "%s -= %s, %s--; /* the next row starts with a whole chunk */", at, chunk,
                 chunks);
            LINE(e, "continue;");
            LINE(e, "}");
        }
    }
    LINE(e, "const i64 %s = af_min_i64(%s - %s, %s);", rest, r->to, at, chunk);
    declare_cells(e, s, "_Alignas(64) ", cells_of(e, s, leaves, chunk));
    open_leaves(e, r, at, SAY(e, "%s + %s", at, rest), leaves, true);
    close_leaves(e, r);
    LINE(e, "if (%s == 0 && %s <= AF_FEW) {", chunks, rest);
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s = %s_few(%s, %s);", r->results.of[i], tree_of(e, s, i),
             cells_of(e, s, leaves, nullptr).of[i], rest);
    LINE(e, "break;");
    LINE(e, "}");
    emit_pushes(e, s, stack, chunks, leaves, rest);
    LINE(e, "}");
    LINE(e, "if (%s) {", chunks);
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s = %s(%s, %s);", r->results.of[i], tree_of(e, s, i),
             cells_of(e, s, stack, nullptr).of[i], chunks);
    LINE(e, "}");
}

static void emit_range(emitter *e, const range *r) {
    LINE(e, "{");
    const fold *f = r->fold->fold;
    (are_all_built_in(f, false)  ? emit_in_any_order
     : are_all_built_in(f, true) ? emit_by_vectors
                                 : emit_by_own_operator)(e, r);
    LINE(e, "}");
}

/* ---- Whole folds --------------------------------------------------------------------------- */

const char *begin_fold(emitter *e, const stmt *s, cells *results) {
    const char *count = c_temporary(e, "count");
    for (int i = 0; i < s->fold->width; i++)
        results->of[i] = NAME_OF(e, s->fold->results[i]);
    LINE(e, "/* The fold of line %d */", position_of(e->context, s->place).line);
    declare_cells(e, s, "", *results);
    LINE(e, "const i64 %s = %s;", count,
         subtree_of(s) ? c_expr(e, subtree_of(s)[1])
                       : c_passes(e, s->fold->indexes, s->fold->index_count));
    return count;
}

static range begin(emitter *e, const stmt *s) {
    range r = {s, .from = "0"};
    r.to = begin_fold(e, s, &r.results);
    return r;
}

void emit_fold(emitter *e, const stmt *s) {
    const range r = begin(e, s);
    emit_range(e, &r);
}

/* The subtrees go to one of two places in turn. Without that, a quick thread in the next pass of a
 * loop could write them while a slow one still reads. */
void emit_shared_fold(emitter *e, const stmt *s) {
    const range all = begin(e, s);
    const char *size = c_temporary(e, "size"), *pieces = c_temporary(e, "pieces"),
               *own = c_temporary(e, "own");
    const char *partials = c_temporary(e, "partials");
    const range part = {s, c_temporary(e, "from"), c_temporary(e, "to"),
                        .results = cells_of(e, s, partials, own)};
    LINE(e, "const i64 %s = af_piece(%s, host->threads), %s = (%s + %s - 1) / %s;", size, all.to,
         pieces, all.to, size, size);
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s *const %s = (%s *)(%s) + self.barriers %% 2 * AF_PIECES * host->threads;",
             type_of(s, i), cells_of(e, s, partials, nullptr).of[i], type_of(s, i),
             add_buffer(e, "2 * 8 * AF_PIECES * threads", false));
    LINE(e, "for (i64 %s = af_share(&self, %s, 0); %s < af_share(&self, %s, 1); %s++) {", own,
         pieces, own, pieces, own);
    LINE(e, "const i64 %s = %s * %s, %s = af_min_i64(%s + %s, %s);", part.from, own, size, part.to,
         part.from, size, all.to);
    e->in_nest = true;
    emit_range(e, &part);
    LINE(e, "}");
    emit_barrier(e);
    emit_range(e, &(range){s, "0", pieces, partials, all.results});
    e->in_nest = false;
}
