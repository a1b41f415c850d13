/* A parallel loop whose inner loops would stride through memory, as in a sum of columns, runs a
 * strip of its passes side by side: its own index becomes the innermost. A variable that lives
 * across an inner loop gets an element for each lane. */
#include <string.h>

#include "compiler/emit/c.h"

typedef struct strip {
    emitter *e;
    const variable *index;
    const char *start, *lanes;
} strip;

bool is_in_strip(const emitter *e, const variable *v) {
    return e->names[v->id] && strchr(e->names[v->id], '[');
}

static void open_lanes(const strip *t) {
    LINE(t->e, "AF_SIMD for (i64 lane = 0; lane < %s; lane++) {", t->lanes);
    LINE(t->e, "const i64 %s = %s + lane;", NAME_OF(t->e, t->index), t->start);
}

static void give_lanes(emitter *e, const variable *v) {
    e->names[v->id] = nullptr;
    LINE(e, "_Alignas(64) %s %s[AF_STRIP];", c_type(v->type), NAME_OF(e, v));
    e->names[v->id] = SAY(e, "%s[lane]", e->names[v->id]);
}

/* Eight leaves fold in registers, which spares seven trips through the stack. */
static void emit_eight(const strip *t, const stmt *s, const char *at, cells top) {
    emitter *e = t->e;
    const char *nodes = c_temporary(e, "nodes");
    open_lanes(t);
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s %s;", c_type(s->fold->results[i]->type), cells_of(e, s, nodes, "15").of[i]);
    LINE(e, "#pragma GCC unroll 8");
    LINE(e, "for (int leaf = 0; leaf < 8; leaf++) {");
    LINE(e, "const i64 %s = %s + leaf;", NAME_OF(e, s->fold->indexes[0]), at);
    emit_leaves(e, s, cells_of(e, s, nodes, "leaf"));
    LINE(e, "}");
    LINE(e, "#pragma GCC unroll 7");
    LINE(e, "for (int pair = 0; pair < 7; pair++) {");
    emit_combination(e, s, cells_of(e, s, nodes, "8 + pair"), cells_of(e, s, nodes, "2 * pair"),
                     cells_of(e, s, nodes, "2 * pair + 1"));
    LINE(e, "}");
    for (int i = 0; i < s->fold->width; i++)
        LINE(e, "%s = %s;", top.of[i], cells_of(e, s, nodes, "14").of[i]);
    LINE(e, "}");
}

static void emit_fold_of_strip(const strip *t, const stmt *s) {
    emitter *e = t->e;
    const fold *f = s->fold;
    const expr *bound = f->indexes[0]->bound;
    const char *stack = c_temporary(e, "stack"), *at = c_temporary(e, "at"),
               *depth = c_temporary(e, "depth");
    const char *count = c_expr(e, bound),
               *levels = bound->reads ? "64" : SAY(e, "af_levels(%s)", count);
    const cells top = cells_of(e, s, stack, SAY(e, "%s][lane", depth));
    for (int i = 0; i < f->width; i++) {
        const char *type = c_type(f->results[i]->type);
        LINE(e, "%s (*const %s)[AF_STRIP] = (void *)(%s);", type,
             cells_of(e, s, stack, nullptr).of[i],
             add_buffer(e, SAY(e, "(i64)sizeof(%s) * AF_STRIP * %s", type, levels), true));
        give_lanes(e, f->results[i]);
    }
    LINE(e, "int %s = 0;", depth);
    LINE(e, "for (i64 %s = 0, step; %s < (%s); %s += step, %s++) {", at, at, count, at, depth);
    LINE(e, "if ((step = (%s) - %s >= 8 ? 8 : 1) == 8) {", count, at);
    emit_eight(t, s, at, top);
    LINE(e, "} else {");
    open_lanes(t);
    LINE(e, "const i64 %s = %s;", NAME_OF(e, f->indexes[0]), at);
    emit_leaves(e, s, top);
    LINE(e, "}");
    LINE(e, "}");
    LINE(e,
         "for (int merges = af_merges(step == 8 ? %s / 8 : %s, %s + step == (%s), %s); merges; "
         "merges--) {",
         at, at, at, count, depth);
    LINE(e, "%s--;", depth);
    open_lanes(t);
    emit_combination(e, s, top, top, cells_of(e, s, stack, SAY(e, "%s + 1][lane", depth)));
    LINE(e, "}");
    LINE(e, "}");
    LINE(e, "}");
    open_lanes(t);
    for (int i = 0; i < f->width; i++)
        LINE(e, "%s = %s ? %s : (%s);", NAME_OF(e, f->results[i]), depth,
             cells_of(e, s, stack, "0][lane").of[i], c_expr(e, s->values[f->width + i]));
    LINE(e, "}");
}

static void emit_list_of_strip(const strip *t, const stmt *list) {
    for (const stmt *s = list; s;) {
        const stmt *end = s;
        for (; end && is_flat_alone(end); end = end->next)
            if (end->kind == LET && any_has(end->next, is_loop))
                give_lanes(t->e, end->variable);
        if (end != s) {
            open_lanes(t);
            for (; s != end; s = s->next)
                emit_statement(t->e, s);
            LINE(t->e, "}");
            continue;
        }
        if (s->kind == FOLD) {
            emit_fold_of_strip(t, s);
        } else {
            open_passes(t->e, &s->variable, 1, "0",
                        SAY(t->e, "(%s)", c_expr(t->e, s->variable->bound)), false);
            emit_list_of_strip(t, s->body);
            close_passes(t->e, 1);
        }
        s = s->next;
    }
}

void emit_strips(emitter *e, const stmt *loop, const char *from, const char *to) {
    const strip t = {e, loop->variable, c_temporary(e, "strip"), c_temporary(e, "lanes")};
    LINE(e, "for (i64 %s = %s; %s < %s; %s += AF_STRIP) {", t.start, from, t.start, to, t.start);
    LINE(e, "const i64 %s = af_min_i64(%s - %s, AF_STRIP);", t.lanes, to, t.start);
    emit_list_of_strip(&t, loop->body);
    LINE(e, "}");
}
