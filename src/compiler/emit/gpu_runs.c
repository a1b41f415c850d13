/* A lane takes a run of neighbouring passes, so that its accesses can be words of 16 bytes. */
#include "compiler/emit/gpu.h"

enum { WORD = 16 };

static const char *last_bound(emitter *e, variable *const *indexes, int count) {
    return SAY(e, "(%s)", c_expr(e, indexes[count - 1]->bound));
}

void declare_indexes(emitter *e, variable *const *indexes, int count, const char *at) {
    emit_outer_indexes(e, indexes, count, at);
    LINE(e, "const i64 %s = %s;", NAME_OF(e, indexes[count - 1]),
         count > 1 ? SAY(e, "%s %% %s", at, last_bound(e, indexes, count)) : at);
}

/* ---- Streams: elements that lie side by side in neighbouring passes ------------------------ */

static bool rises_by_one(const expr *x, const variable *index) {
    if (x->op != ADD && x->op != SUBTRACT)
        return x == index->use;
    const bool in_second = mentions(x->operands[1], index);
    return in_second != mentions(x->operands[0], index) && (x->op == ADD || !in_second) &&
           rises_by_one(x->operands[in_second], index);
}

static bool is_new_stream(const streams *s, const expr *x) {
    bool is = x->count && s->count < MOST_STREAMS &&
              s->length * af_types[x->type].size % WORD == 0 &&
              rises_by_one(x->operands[x->count - 1], s->index) && !is_declared_in(x, s->body);
    for (int i = 0; is && i < x->count; i++)
        is = !(x->operands[i]->reads & (READS_MEMORY | READS_CHANGING)) &&
             (i == x->count - 1 || !mentions(x->operands[i], s->index));
    for (int i = 0; is && i < s->count; i++)
        is = !are_same(s->items[i].element, x);
    return is;
}

/* Every pass touches `x`. If its array is written, that must be all that the pass touches of it,
 * and the write must be sure, since another pass could own an element that this one leaves alone.
 */
static void consider(streams *s, const expr *x) {
    stream made = {.element = x};
    bool has_others = false, has_writes = false;
    EACH (a, s->all.items, s->all.count) {
        if (a->element->array != x->array)
            continue;
        has_others |= !are_same(a->element, x);
        has_writes |= a->writes;
        made.is_read |= a->reads;
        made.is_written |= a->writes && !a->path;
    }
    if (!has_writes || (made.is_written && !has_others))
        s->items[s->count++] = made;
}

static void find_in(streams *s, const expr *const *values, int count) {
    for (int i = 0; i < count; i++) {
        if (values[i]->op == LOAD && is_new_stream(s, values[i]))
            consider(s, values[i]);
        else if (values[i]->reads & READS_MEMORY)
            find_in(s, values[i]->operands, values[i]->op == CHOOSE ? 1 : values[i]->count);
    }
}

void find_streams(streams *s, const run *r) {
    const bool is_fold = r->stmt && r->stmt->kind == FOLD;
    s->index = r->indexes[r->count - 1], s->length = r->length;
    s->body = is_fold ? r->stmt->body : r->stmt;
    for (const stmt *each = r->stmt; each; each = is_fold ? nullptr : each->next)
        collect(s->context, (stmt *)each, nullptr, &s->all);
    for (const stmt *each = s->body; each; each = each->next)
        find_in(s, each->values, each->count);
    if (is_fold)
        find_in(s, r->stmt->values, r->stmt->fold->width);
}

/* Declares where each starts. Returns the condition that all are aligned, after "&&". */
static const char *locate(emitter *e, streams *s) {
    text condition = {.context = e->context};
    for (stream *x = s->items; x < s->items + s->count; x++) {
        const char *space = is_tile(gpu_of(e)->launch, x->element->array) ? "AF_TILE" : "AF_GLOBAL";
        x->name = c_temporary(e, "stream"), x->address = c_temporary(e, "address");
        LINE(e, "%s uint4 *const %s = (%s uint4 *)&%s;", space, x->address, space,
             c_expr(e, x->element));
        put(&condition, " && (u64)%s %% %d == 0", x->address, WORD);
    }
    return text_of(&condition);
}

static void load_streams(emitter *e, const streams *s, const char *k) {
    EACH (x, s->items, s->count) {
        LINE(e, "AF_WORDS(%s, %d) %s;", c_type(x->element->type), s->length, x->name);
        if (x->is_read)
            LINE(e, "AF_EACH_WORD(%s) %s.words[word] = %s[word];", x->name, x->name, x->address);
        APPEND(e->context, e->aliases, e->alias_count,
               (alias){x->element, SAY(e, "%s.at[%s]", x->name, k)});
    }
}

static void store_streams(emitter *e, const streams *s) {
    e->alias_count = 0;
    EACH (x, s->items, s->count)
        if (x->is_written)
            LINE(e,
                 is_tile(gpu_of(e)->launch, x->element->array)
                     ? "AF_EACH_WORD(%s) %s[word] = %s.words[word];"
                     : "AF_EACH_WORD(%s) af_store_word(%s + word, %s.words[word]);",
                 x->name, x->address, x->name);
}

/* ---- Runs ---------------------------------------------------------------------------------- */

/* One way is for a run that is whole, lies within a row and is aligned, and one for any other. */
void emit_run(emitter *e, const run *r) {
    declare_indexes(e, r->indexes, r->count, r->at);
    if (r->length == 1) {
        r->emit(e, r, "0");
        return;
    }
    const char *first = c_temporary(e, "first"), *k = c_temporary(e, "k"),
               *index = NAME_OF(e, r->indexes[r->count - 1]);
    const char *loop = SAY(e, "AF_UNROLL for (int %s = 0; %s < %d; %s++) {", k, k, r->length, k);
    LINE(e, "const i64 %s = %s;", first, index);
    streams s = {.context = e->context};
    find_streams(&s, r);
    const char *are_aligned = locate(e, &s);
    LINE(e, "if (%s + %d <= %s%s) {", first, r->length,
         r->count > 1 ? last_bound(e, r->indexes, r->count) : r->end, are_aligned);
    load_streams(e, &s, k);
    LINE(e, "%s", loop);
    LINE(e, "const i64 %s = %s + %s;", index, first, k);
    r->emit(e, r, k);
    LINE(e, "}");
    store_streams(e, &s);
    LINE(e, "} else {");
    LINE(e, "%s", loop);
    LINE(e, "if (%s + %s < %s) {", r->at, k, r->end);
    declare_indexes(e, r->indexes, r->count, SAY(e, "(%s + %s)", r->at, k));
    r->emit(e, r, k);
    LINE(e, "}");
    LINE(e, "}");
    LINE(e, "}");
}
