/* Work that would leave most of a GPU idle, cut into pieces for several launches: a fold outside
 * all nests, and a nest of a few long passes. A piece of a fold is a subtree, so the bits stay. */
#include <string.h>

#include "compiler/pass/passes.h"

enum { MOST_STATEMENTS = 16, LARGEST_PASS = 2000, LANES_OF_A_PIECE = 256 };

typedef struct grain {
    bool by_blocks;       /* a block takes a piece; else a lane does */
    int64_t least_piece;  /* in leaves */
    int64_t most_pieces;  /* of all passes together */
    int64_t few, lengthy; /* a nest is cut if it has fewer passes, and a loop as long */
} grain;

static const grain for_blocks = {true, 2048, 8192, 128, 1 << 18};
static const grain for_lanes = {false, 32, 1 << 18, 1 << 16, 256};

typedef struct cutter {
    context *context;
    place at;
    const grain *grain;
    stmt **tail; /* of the host's list */

    /* The nest's outer loops, if there is one: */
    variable *indexes[MOST_AXES];
    int index_count;
    const expr *passes, *pass; /* their number, and that of the current one */
    stmt *lets;                /* what the pass has worked out so far, for each launch to repeat */
} cutter;

static const expr *name(cutter *k, const char *stem, const expr *value) {
    return name_value(k->context, &k->tail, stem, value, k->at);
}

static array *add_scratch(cutter *k, const char *stem, allfold_type type, int64_t extent) {
    stmt *s = new_scratch(k->context, stem, type, k->at);
    s->array->extents[s->array->axes++] = whole(k->context, extent);
    k->tail = append(k->tail, s);
    return s->array;
}

static const expr *element_at(const cutter *k, array *a, const expr *index) {
    return element(k->context, a, 1, &index, k->at);
}

static stmt *after_lets(const cutter *k, stmt *list) {
    stmt *first = nullptr, **tail = &first;
    for (const stmt *s = k->lets; s; s = s->next)
        tail = append(tail, copy_alone(k->context, s));
    *tail = list;
    return first;
}

static stmt *within_loops(const cutter *k, variable *const *indexes, int count, stmt *body) {
    while (count-- > 0)
        body = new_loop(k->context, indexes[count], ACROSS_BLOCKS, body, k->at);
    return body;
}

static stmt *within_nest(const cutter *k, stmt *body) {
    return within_loops(k, k->indexes, k->index_count, body);
}

static launch *add_launch(cutter *k, const stmt *nest, bool by_blocks) {
    stmt *s = launch_nest(k->context, copy_list(k->context, nest));
    s->launch->by_blocks = by_blocks;
    k->tail = append(k->tail, s);
    return s->launch;
}

/* ---- Folds --------------------------------------------------------------------------------- */

/* The least power of two that makes no more pieces than there is room for. */
static const expr *piece_size(cutter *k, const expr *count) {
    context *c = k->context;
    const expr *one = whole(c, 1), *least = whole(c, k->grain->least_piece);
    const expr *most = binary(c, DIVIDE, whole(c, k->grain->most_pieces), k->passes);
    const expr *bits =
        binary(c, DIVIDE, binary(c, SUBTRACT, count, one), binary(c, MULTIPLY, least, most));
    for (int shift = 1; shift < 64; shift *= 2) {
        bits = name(k, "bits", bits);
        bits = binary(c, OR, bits, binary(c, SHIFT_RIGHT, bits, whole(c, shift)));
    }
    return binary(c, MULTIPLY, name(k, "runs", binary(c, ADD, bits, one)), least);
}

static stmt *fold_of_subtree(context *c, const stmt *s, const expr *first, const expr *count) {
    stmt *part = copy_alone(c, s);
    part->values = reserve(c, s->count + 2, sizeof(expr *));
    memcpy(part->values, s->values, s->count * sizeof(expr *));
    part->values[part->count++] = first;
    part->values[part->count++] = count;
    return part;
}

/* Launches the subtrees. Returns the fold of their results, which stands for `s`. */
static stmt *launch_subtrees(cutter *k, const stmt *s) {
    context *c = k->context;
    const expr *count = name(k, "leaves", count_passes(c, s->fold->indexes, s->fold->index_count));
    const expr *size = piece_size(k, count);
    const expr *last = binary(c, SUBTRACT, binary(c, ADD, count, size), whole(c, 1));
    variable *piece = new_index(c, "piece", name(k, "pieces", binary(c, DIVIDE, last, size)));
    const expr *first = binary(c, MULTIPLY, piece->use, size);
    const expr *slot = binary(c, ADD, binary(c, MULTIPLY, k->pass, piece->bound), piece->use);
    stmt *part =
        fold_of_subtree(c, s, first, binary(c, LEAST, size, binary(c, SUBTRACT, count, first)));
    stmt *join = copy_alone(c, s), **stores = &part->next;
    join->body = nullptr;
    join->fold->index_count = 1;
    join->fold->indexes[0] = piece;
    for (int i = 0; i < s->fold->width; i++) {
        const variable *result = s->fold->results[i];
        const expr *partial =
            element_at(k, add_scratch(k, "partials", result->type, k->grain->most_pieces), slot);
        stores = append(stores, new_store(c, partial, result->use));
        join->values[i] = loaded(c, partial);
    }
    add_launch(k, within_loops(k, &piece, 1, within_nest(k, after_lets(k, part))),
               k->grain->by_blocks)
        ->lanes = LANES_OF_A_PIECE;
    return join;
}

stmt **launch_fold(context *c, const stmt *s, stmt **tail) {
    cutter k = {c, s->place, &for_blocks, tail, .passes = whole(c, 1), .pass = whole(c, 0)};
    stmt *join = launch_subtrees(&k, s);
    return append(k.tail, new_launch(c, join, true));
}

/* ---- Which nests can be cut ---------------------------------------------------------------- */

static bool reads_what_is_written(const expr *e, const stmt *list) {
    bool reads = e->op == LOAD && writes_to(list, e->array);
    for (int i = 0; !reads && i < e->count; i++)
        reads = reads_what_is_written(e->operands[i], list);
    return reads;
}

static bool is_declaration(const stmt *s) {
    return s->kind == DECLARE;
}

/* The passes of a fold or of an inner nest, or nullptr if the host cannot know them. */
static const expr *length_of(context *c, const launch *l, const stmt *s) {
    variable *dealt[MOST_AXES];
    int count = s->kind == FOLD ? s->fold->index_count : 0;
    if (s->kind != FOLD)
        dealt_loops(s, dealt, &count);
    const expr *length = count_passes(c, s->kind == FOLD ? s->fold->indexes : dealt, count);
    bool is_known = !is_declared_in(length, *l->pass);
    for (int i = 0; i < l->index_count; i++)
        is_known &= !mentions(length, l->indexes[i]);
    return is_known ? length : nullptr;
}

/* The longest loop of a pass, or nullptr if the pass cannot be cut between its statements. */
static const expr *longest_loop(context *c, const launch *l) {
    const expr *longest = nullptr;
    int statements = 0;
    if (size_of(*l->pass) > LARGEST_PASS || any_has(*l->pass, is_declaration))
        return nullptr;
    for (const stmt *s = *l->pass; any_has(s, needs_all_threads); s = s->next) {
        const expr *length = needs_all_threads(s) ? length_of(c, l, s) : nullptr;
        const bool cannot_repeat =
            s->kind == LET &&
            (s->variable->role == CHANGING || reads_what_is_written(s->values[0], *l->pass));
        if (++statements > MOST_STATEMENTS || cannot_repeat ||
            (!length && has(s, needs_all_threads)))
            return nullptr;
        if (length && !(longest && are_same(longest, length)))
            longest = longest ? binary(c, GREATEST, longest, length) : length;
    }
    return longest;
}

/* ---- Nests --------------------------------------------------------------------------------- */

/* A block joins the subtrees of each pass, and leaves the results for later launches. */
static void launch_join(cutter *k, stmt *join) {
    context *c = k->context;
    stmt *lets = nullptr, **next_let = &lets, **stores = &join->next;
    for (int i = 0; i < join->fold->width; i++) {
        variable *result = join->fold->results[i];
        const expr *kept =
            element_at(k, add_scratch(k, "results", result->type, k->grain->few), k->pass);
        stores = append(stores, new_store(c, kept, result->use));
        next_let = append(next_let, new_let(c, result, loaded(c, kept), k->at));
    }
    add_launch(k, within_nest(k, after_lets(k, join)), true);
    *end_of(&k->lets) = lets;
}

static void launch_inner_nest(cutter *k, const stmt *s) {
    variable *indexes[MOST_AXES];
    int count;
    stmt *body = dealt_loops(s, indexes, &count)->body;
    add_launch(k, within_nest(k, within_loops(k, indexes, count, after_lets(k, body))), false);
}

static void cut_pass(cutter *k, stmt *s) {
    for (; any_has(s, needs_all_threads); s = s->next) {
        if (s->kind == LET) {
            *end_of(&k->lets) = copy_alone(k->context, s);
        } else if (is_parallel(s)) {
            launch_inner_nest(k, s);
        } else if (s->kind != FOLD) {
            add_launch(k, within_nest(k, after_lets(k, copy_alone(k->context, s))), false);
        } else if (!is_flat(s->next)) {
            launch_join(k, launch_subtrees(k, s));
        } else {
            stmt *join = launch_subtrees(k, s);
            join->next = s->next;
            add_launch(k, within_nest(k, after_lets(k, join)), true);
            return;
        }
    }
    if (s)
        add_launch(k, within_nest(k, after_lets(k, s)), false);
}

stmt *cut_if_narrow(context *c, stmt *whole_launch) {
    const launch *l = whole_launch->launch;
    const grain *g = l->by_blocks ? &for_blocks : &for_lanes;
    const expr *longest = longest_loop(c, l), *passes = whole_launch->values[0];
    if (!longest || longest->magnitude < (double)g->lengthy)
        return whole_launch;
    const expr *are_few = binary(c, AND, binary(c, ABOVE, passes, whole(c, 0)),
                                 binary(c, BELOW, passes, whole(c, g->few)));
    const expr *is_narrow =
        binary(c, AND, are_few, binary(c, AT_LEAST, longest, whole(c, g->lengthy)));
    stmt *s = new_stmt(c, IF, whole_launch->place, 1, &is_narrow);
    cutter k = {c, s->place, g, &s->body, .index_count = l->index_count, .pass = whole(c, 0)};
    k.passes = name(&k, "passes", passes);
    for (int i = 0; i < l->index_count; i++) {
        const variable *index = k.indexes[i] = l->indexes[i];
        k.pass =
            i ? binary(c, ADD, binary(c, MULTIPLY, k.pass, index->bound), index->use) : index->use;
    }
    cut_pass(&k, *l->pass);
    s->otherwise = whole_launch;
    return s;
}
