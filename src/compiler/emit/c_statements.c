/* Statements in C: first as one thread runs them, and then as all share them. */
#include "compiler/emit/c.h"
#include "compiler/emit/host.h"

const char *add_buffer(emitter *e, const char *bytes, bool is_private) {
    const int number = e->buffer_count;
    APPEND(e->context, e->buffers, e->buffer_count, (buffer){bytes, is_private});
    const char *start = SAY(e, "(char *)host->workspace + places[%d][0]", number);
    return is_private ? SAY(e, "%s + places[%d][1] * host->thread", start, number) : start;
}

/* ---- Passes -------------------------------------------------------------------------------- */

const char *c_passes(emitter *e, variable *const *indexes, int count) {
    const char *first = c_expr(e, indexes[0]->bound);
    const char *passes = count == 1 ? SAY(e, "af_passes(%s, 1)", first) : first;
    for (int i = 1; i < count; i++)
        passes = SAY(e, "af_passes(%s, %s)", passes, c_expr(e, indexes[i]->bound));
    return passes;
}

void emit_outer_indexes(emitter *e, variable *const *indexes, int count, const char *at) {
    const char *row = at;
    for (int i = count - 2; i >= 0; i--) {
        row = SAY(e, "%s / (%s)", row, c_expr(e, indexes[i + 1]->bound));
        LINE(e, "const i64 %s = %s;", NAME_OF(e, indexes[i]),
             i ? SAY(e, "%s %% (%s)", row, c_expr(e, indexes[i]->bound)) : row);
    }
}

/* Opens a loop over the rows that the passes touch, and gives the last index's range in each. */
static const char *open_rows(emitter *e, variable *const *indexes, int count, const char **from,
                             const char **to) {
    const char *at = c_temporary(e, "at"), *first = c_temporary(e, "first"),
               *end = c_temporary(e, "end");
    const char *width = c_expr(e, indexes[count - 1]->bound);
    LINE(e, "for (i64 %s = %s, %s, %s; %s < %s; %s += %s - %s) {", at, *from, first, end, at, *to,
         at, end, first);
    LINE(e, "%s = %s %% (%s), %s = af_min_i64(%s, %s + (%s - %s));", first, at, width, end, width,
         first, *to, at);
    emit_outer_indexes(e, indexes, count, at);
    const char *before = SAY(e, "%s - %s + ", at, *from);
    *from = first, *to = end;
    return before;
}

const char *open_passes(emitter *e, variable *const *indexes, int count, const char *from,
                        const char *to, bool as_simd) {
    const char *before = count > 1 ? open_rows(e, indexes, count, &from, &to) : "",
               *i = NAME_OF(e, indexes[count - 1]);
    LINE(e, "%sfor (i64 %s = %s; %s < %s; %s++) {", as_simd ? "AF_SIMD " : "", i, from, i, to, i);
    return SAY(e, "%s%s - %s", before, i, from);
}

void close_passes(emitter *e, int count) {
    for (int i = 0; i < 1 + (count > 1); i++)
        LINE(e, "}");
}

/* `loop` is the innermost of those that the indexes belong to. */
static void emit_passes(emitter *e, const stmt *loop, variable *const *indexes, int count,
                        const char *from, const char *to) {
    if (is_parallel(loop) && suits_strips(loop)) {
        if (count > 1)
            open_rows(e, indexes, count, &from, &to);
        emit_strips(e, loop, from, to);
        if (count > 1)
            LINE(e, "}");
        return;
    }
    open_passes(e, indexes, count, from, to, is_parallel(loop) && is_flat(loop->body));
    emit_list(e, loop->body);
    close_passes(e, count);
}

/* ---- One thread ---------------------------------------------------------------------------- */

static void emit_failure(emitter *e, const char *condition, const char *code) {
    e->needs_shared = true;
    LINE(e, "if (__builtin_expect(%s, 0))", condition);
    LINE(e, "    return af_fail(&self, %s);", code);
}

const char *c_failure(emitter *e, const stmt *s, int *code) {
    const char *guard = is_constant(s->values[2], 1) ? "" : SAY(e, "(%s)", c_expr(e, s->values[2]));
    const char *outside =
        SAY(e, "(u64)(%s) >= (u64)(%s)", c_expr(e, s->values[0]), c_expr(e, s->values[1]));
    *code = ALLFOLD_KERNEL_CHECKS + e->message_count;
    APPEND(e->context, e->messages, e->message_count,
           SAY(e, "%s: %s", say_place(e->context, s->place), s->message));
    return !*guard                        ? outside
           : is_constant(s->values[1], 0) ? guard
                                          : SAY(e, "%s && %s", guard, outside);
}

static void emit_check(emitter *e, const stmt *s) {
    int code;
    const char *condition = c_failure(e, s, &code);
    emit_failure(e, condition, SAY(e, "%d", code));
}

static void emit_atomic(emitter *e, const stmt *s) {
    static const char *const results[] = {[ALLFOLD_SUM] = "(u64)old + (u64)given",
                                          [ALLFOLD_MIN] = "old < given ? old : given",
                                          [ALLFOLD_MAX] = "old > given ? old : given",
                                          [ALLFOLD_AND] = "old & given",
                                          [ALLFOLD_OR] = "old | given",
                                          [ALLFOLD_XOR] = "old ^ given"};
    LINE(e, "AF_ATOMIC(%s, %s, %s, %s);", c_type(s->values[0]->type), c_expr(e, s->values[0]),
         c_expr(e, s->values[1]), results[s->op]);
}

static void emit_call(emitter *e, const stmt *s) {
    text arguments = {.context = e->context};
    for (int i = 0; i < s->count; i++) {
        const bool is_slice = i < s->callee->parameter_count && s->callee->parameters[i].array;
        put(&arguments, "%s%s%s", i ? ", " : "", is_slice ? "&" : "", c_expr(e, s->values[i]));
    }
    LINE(e, "%s(%s);", s->callee->name, text_of(&arguments));
}

void emit_if(emitter *e, const stmt *s, void (*emit)(emitter *e, const stmt *list)) {
    LINE(e, "if (%s) {", c_expr(e, s->values[0]));
    emit(e, s->body);
    if (s->otherwise)
        LINE(e, "} else {");
    emit(e, s->otherwise);
    LINE(e, "}");
}

void emit_statement(emitter *e, const stmt *s) {
    if (e->takes_over && e->takes_over(e, s))
        return;
    switch (s->kind) {
    case LAUNCH:
        break;
    case LET:
        if (is_in_strip(e, s->variable))
            LINE(e, "%s = %s;", NAME_OF(e, s->variable), c_expr(e, s->values[0]));
        else
            LINE(e, "%s%s %s = %s;", s->variable->role == FIXED ? "const " : "",
                 c_type(s->variable->type), NAME_OF(e, s->variable), c_expr(e, s->values[0]));
        break;
    case ASSIGN:
    case STORE:
        if (s->op)
            emit_atomic(e, s);
        else
            LINE(e, "%s = %s;", c_expr(e, s->kind == STORE ? s->values[0] : s->variable->use),
                 c_expr(e, s->values[s->count - 1]));
        break;
    case CHECK:
        emit_check(e, s);
        break;
    case IF:
        emit_if(e, s, emit_list);
        break;
    case FOR:
        emit_passes(
            e, s, &s->variable, 1, "0",
            SAY(e, s->variable->bound->count ? "(%s)" : "%s", c_expr(e, s->variable->bound)));
        break;
    case FOLD:
        emit_fold(e, s);
        break;
    case DECLARE:
        LINE(e, "%s *const %s = (%s *)(%s);", c_type(s->array->type), NAME_OF(e, s->array),
             c_type(s->array->type), add_buffer(e, c_bytes(e, s->array), e->in_nest));
        break;
    case CALL_C:
        emit_call(e, s);
        break;
    case RETURN:
        for (int i = 0; i < s->count; i++)
            LINE(e, "*result%d = %s;", i, c_expr(e, s->values[i]));
        break;
    case BARRIER:
        emit_barrier(e);
        break;
    case ALLREDUCE:
        emit_failure(
            e,
            SAY(e, "host->allreduce && host->allreduce(host->context, %s, (size_t)(%s), %d, %d)",
                NAME_OF(e, s->array), c_expr(e, s->values[0]), s->array->type, s->op),
            "ALLFOLD_KERNEL_RANKS");
        break;
    }
}

void emit_list(emitter *e, const stmt *list) {
    for (const stmt *s = list; s; s = s->next)
        emit_statement(e, s);
}

/* ---- All threads --------------------------------------------------------------------------- */

void emit_barrier(emitter *e) {
    LINE(e, "if (af_barrier(&self))");
    LINE(e, "    return self.shared->code;");
}

static void emit_nest(emitter *e, const stmt *s) {
    variable *indexes[MOST_AXES];
    int count;
    const stmt *innermost = dealt_loops(s, indexes, &count);
    const char *passes = c_passes(e, indexes, count), *from = c_temporary(e, "from"),
               *to = c_temporary(e, "to");
    LINE(e, "/* The nest of line %d */", position_of(e->context, s->place).line);
    if (s->is_dynamic)
        LINE(e, "for (i64 %s, %s; af_claim(&self, %s, &%s, &%s);) {", from, to, passes, from, to);
    else
        LINE(e, "const i64 %s = af_share(&self, %s, 0), %s = af_share(&self, %s, 1);", from, passes,
             to, passes);
    e->needs_shared |= s->is_dynamic;
    e->in_nest = true;
    emit_passes(e, innermost, indexes, count, from, to);
    e->in_nest = false;
    if (s->is_dynamic)
        LINE(e, "}");
}

void emit_shared_list(emitter *e, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        const share how = share_of(s);
        if (how == NEST) {
            emit_nest(e, s);
        } else if (how == SUBTREES) {
            emit_shared_fold(e, s);
        } else if (how == STRUCTURE && s->kind == IF) {
            emit_if(e, s, emit_shared_list);
        } else if (how == STRUCTURE) {
            open_passes(e, &s->variable, 1, "0", SAY(e, "(%s)", c_expr(e, s->variable->bound)),
                        false);
            emit_shared_list(e, s->body);
            close_passes(e, 1);
        } else if (how == FIRST) {
            LINE(e, "if (host->thread == 0) {");
            emit_statement(e, s);
            LINE(e, "}");
        } else {
            emit_statement(e, s);
        }
    }
}
