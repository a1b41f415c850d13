/* The row form of a launch, for CUDA. If all loops of a block's iteration run over one row, each
 * lane can handle the same columns in all of them, and keep those elements in registers. An array
 * is then loaded once and stored once. The loader builds this form for rows that are short enough,
 * with AF_ROUNDS defined: see gpu_runtime.inc. */
#include "compiler/emit/gpu.h"

/* One loop or fold over the row. */
typedef struct row_loop {
    const stmt *statement;
    variable *index;
    const stmt *body; /* the fold itself, or the loop's list */
    streams streams;
} row_loop;

typedef struct row_form {
    row_loop *loops;
    int loop_count;
} row_form;

/* ---- Analysis ------------------------------------------------------------------------------ */

/* Whether two loops access the same element of an array in each column. */
static bool are_same_row(const row_loop *a, const expr *x, const row_loop *b, const expr *y) {
    const int last = x->count - 1;
    if (a == b || x->array != y->array)
        return are_same(x, y);
    bool are_equal = x->operands[last] == a->index->use && y->operands[last] == b->index->use;
    for (int i = 0; are_equal && i < last; i++)
        are_equal = are_same(x->operands[i], y->operands[i]);
    return are_equal;
}

/* The stream of `loop` that is the same row as `element` in `owner`, or nullptr. */
static stream *find_row(row_loop *loop, const row_loop *owner, const expr *element) {
    for (stream *x = loop->streams.items; x < loop->streams.items + loop->streams.count; x++)
        if (are_same_row(loop, x->element, owner, element))
            return x;
    return nullptr;
}

static bool add_loop(emitter *e, row_form *form, const stmt *s) {
    variable *indexes[MOST_AXES];
    int index_count = s->kind == FOLD ? s->fold->index_count : 0;
    row_loop loop = {s, .body = s, .streams = {.context = e->context}};
    if (s->kind != FOLD)
        loop.body = dealt_loops(s, indexes, &index_count)->body;
    else if (s->fold->ops[0] == ALLFOLD_CUSTOM || subtree_of(s))
        return false;
    loop.index = s->kind == FOLD ? s->fold->indexes[0] : indexes[0];
    if (index_count != 1 ||
        (form->loop_count && !are_same(form->loops->index->bound, loop.index->bound)))
        return false;
    find_streams(&loop.streams,
                 &(run){&loop.index, 1, gpu_of(e)->launch->group, .stmt = loop.body});
    APPEND(e->context, form->loops, form->loop_count, loop);
    return true;
}

/* Without barriers, lanes must not communicate through memory. So an array that the iteration
 * writes must be one row that is in registers in every loop that accesses it, or else be accessed
 * by the first lane alone. */
static bool has_lane_private_writes(emitter *e, const row_form *form, const stmt *list) {
    accesses outside_loops = {};
    for (const stmt *s = list; s; s = s->next) {
        const int first = outside_loops.count;
        if (!needs_all_threads(s))
            collect(e->context, (stmt *)s, nullptr, &outside_loops);
        for (int i = first; i < outside_loops.count; i++)
            if (share_of(s) != FIRST && writes_to(list, outside_loops.items[i].element->array))
                return false;
    }
    for (row_loop *loop = form->loops; loop < form->loops + form->loop_count; loop++) {
        EACH (a, loop->streams.all.items, loop->streams.all.count) {
            if (!writes_to(list, a->element->array))
                continue;
            bool is_private = find_row(loop, loop, a->element);
            EACH (b, outside_loops.items, outside_loops.count)
                is_private &= b->element->array != a->element->array;
            EACH (other, form->loops, form->loop_count)
                EACH (b, other->streams.all.items, other->streams.all.count)
                    is_private &= b->element->array != a->element->array ||
                                  are_same_row(loop, a->element, other, b->element);
            if (!is_private)
                return false;
        }
    }
    return true;
}

static bool find_row_form(emitter *e, row_form *form) {
    enum { MAX_LOOPS = 16 };
    const launch *l = gpu_of(e)->launch;
    if (!l->by_blocks || !l->index_count || !l->is_light || l->has_unknown_width || l->lanes ||
        l->has_checks || l->tile_count || l->private_count || l->output_count)
        return false;
    for (const stmt *s = *l->pass; s; s = s->next)
        if (share_of(s) == STRUCTURE || form->loop_count == MAX_LOOPS ||
            (needs_all_threads(s) && !add_loop(e, form, s)))
            return false;
    return form->loop_count && has_lane_private_writes(e, form, *l->pass);
}

/* ---- Code ---------------------------------------------------------------------------------- */

static const char *format_row_address(emitter *e, const row_loop *loop, const stream *x) {
    const char *address = c_temporary(e, "address");
    LINE(e, "%s *%s;", c_type(x->element->type), address);
    LINE(e, "{ const i64 %s = 0; %s = (%s *)&%s; }", NAME_OF(e, loop->index), address,
         c_type(x->element->type), c_expr(e, x->element));
    return address;
}

/* A vector that all rows share, such as a weight, is in the cache. It is loaded a round at a time,
 * which saves registers. */
static bool is_loaded_by_rounds(emitter *e, const stream *x) {
    return x->element->count == 1 && !writes_to(*gpu_of(e)->launch->pass, x->element->array);
}

/* A row that an earlier loop has used is still in registers. */
static void emit_row_loads(emitter *e, const row_form *form, row_loop *loop) {
    const int group = loop->streams.length;
    for (stream *x = loop->streams.items; x < loop->streams.items + loop->streams.count; x++) {
        for (row_loop *earlier = form->loops; earlier < loop && !x->name; earlier++) {
            const stream *same = find_row(earlier, loop, x->element);
            if (same)
                x->name = same->name, x->address = same->address;
        }
        if (x->name)
            continue;
        x->name = c_temporary(e, "row"), x->address = format_row_address(e, loop, x);
        LINE(e, "af_group<%s, %d> %s[AF_ROUNDS] = {};", c_type(x->element->type), group, x->name);
        if (x->is_read && !is_loaded_by_rounds(e, x))
            LINE(e, "AF_EACH_ROUND af_load_group(%s, %s, row_length, round);", x->name, x->address);
    }
}

static void emit_row_stores(emitter *e, const row_form *form, row_loop *loop) {
    EACH (x, loop->streams.items, loop->streams.count) {
        bool is_last_write = x->is_written;
        for (row_loop *later = loop + 1; later < form->loops + form->loop_count; later++) {
            const stream *same = find_row(later, loop, x->element);
            is_last_write &= !same || !same->is_written;
        }
        if (is_last_write)
            LINE(e, "af_store_row(%s, %s, row_length);", x->name, x->address);
    }
}

/* The run is the lane's group of the current round. A whole group needs no test of each column. */
static void emit_group(emitter *e, const run *r) {
    EACH (x, r->streams->items, r->streams->count)
        if (is_loaded_by_rounds(e, x))
            LINE(e, "af_load_group(%s, %s, row_length, round);", x->name, x->address);
    for (int is_partial = 0; is_partial < 2; is_partial++) {
        LINE(e, is_partial ? "} else {" : "if (af_column(round, %d) + %d <= row_length) {",
             r->length, r->length);
        LINE(e, "AF_UNROLL for (int k = 0; k < %d; k++) {", r->length);
        LINE(e, "const i64 %s = af_column(round, %d) + k;", NAME_OF(e, r->indexes[0]), r->length);
        LINE(e, "if (%s) {",
             is_partial ? SAY(e, "af_column(round, %d) + k < row_length", r->length) : "true");
        r->emit(e, r, "k");
        LINE(e, "}");
        LINE(e, "}");
    }
    LINE(e, "}");
}

static void emit_row_loop(emitter *e, const row_form *form, row_loop *loop) {
    run r = {&loop->index,         1,
             loop->streams.length, .stmt = loop->body,
             .emit = emit_pass,    .streams = &loop->streams};
    emit_row_loads(e, form, loop);
    EACH (x, loop->streams.items, loop->streams.count)
        APPEND(e->context, e->aliases, e->alias_count,
               (alias){x->element, SAY(e, "%s[round].at[k]", x->name)});
    if (loop->statement->kind == FOLD) {
        emit_row_fold(e, r, emit_group);
    } else {
        LINE(e, "AF_EACH_ROUND {");
        emit_group(e, &r);
        LINE(e, "}");
    }
    e->alias_count = 0;
    emit_row_stores(e, form, loop);
}

bool emit_row_form(emitter *e) {
    const launch *l = gpu_of(e)->launch;
    row_form form = {};
    if (!find_row_form(e, &form))
        return false;
    LINE(e, "#ifdef AF_ROUNDS");
    open_block_passes(e, l);
    LINE(e, "const int row_length = %s;", c_passes(e, &form.loops->index, 1));
    row_loop *loop = form.loops;
    for (const stmt *s = *l->pass; s; s = s->next) {
        if (needs_all_threads(s)) {
            emit_row_loop(e, &form, loop++);
        } else if (share_of(s) == FIRST) {
            LINE(e, "if (af_lane == 0) {");
            emit_statement(e, s);
            LINE(e, "}");
        } else if (s->kind != BARRIER) {
            emit_statement(e, s);
        }
    }
    LINE(e, "}");
    LINE(e, "#else");
    return true;
}
