/* Statements on a GPU: as one lane runs them, and as a block shares them. */
#include "compiler/emit/gpu.h"

/* ---- One lane ------------------------------------------------------------------------------ */

const char *begin_alone(emitter *e, const char *condition) {
    gpu_emitter *g = gpu_of(e);
    const char *outer = g->way_out;
    LINE(e, "if (%s%s) {", condition, g->lanes_may_fail ? " && !failed" : "");
    g->way_out = g->lanes_may_fail && !outer ? c_temporary(e, "skip") : outer;
    return outer;
}

void end_alone(emitter *e, const char *outer) {
    gpu_emitter *g = gpu_of(e);
    LINE(e, "}");
    if (g->way_out != outer)
        LINE(e, "%s:;", g->way_out);
    g->way_out = outer;
}

/* Where there is no label, all lanes of the block fail together, or it has no barrier. */
static void emit_check(emitter *e, const stmt *s) {
    const gpu_emitter *g = gpu_of(e);
    int code;
    LINE(e, "if (%s) {", c_failure(e, s, &code));
    LINE(e, "AF_ATOMIC_32(max, Max, u32, (AF_GLOBAL u32 *)af_report, %d);", code);
    if (g->way_out)
        LINE(e, "failed = 1; goto %s;", g->way_out);
    else
        LINE(e, "%sreturn;", g->launch->tile_count ? "af_await_copies(); " : "");
    LINE(e, "}");
}

static void emit_atomic(emitter *e, const stmt *s) {
    static const char *const names[] = {[ALLFOLD_SUM] = "add, Add", [ALLFOLD_MIN] = "min, Min",
                                        [ALLFOLD_MAX] = "max, Max", [ALLFOLD_AND] = "and, And",
                                        [ALLFOLD_OR] = "or, Or",    [ALLFOLD_XOR] = "xor, Xor"};
    const allfold_type type = s->values[0]->type;
    const bool has_sign = is_signed(type) && (s->op == ALLFOLD_MIN || s->op == ALLFOLD_MAX);
    const int bits = 8 * af_types[type].size;
    LINE(e, "AF_ATOMIC_%d(%s, %c%d, &%s, %s);", bits, names[s->op], has_sign ? 'i' : 'u', bits,
         c_expr(e, s->values[0]), c_expr(e, s->values[1]));
}

static void open_loop(emitter *e, const stmt *s) {
    open_passes(e, &s->variable, 1, "0", SAY(e, "(%s)", c_expr(e, s->variable->bound)), false);
}

/* Scratch is declared at the start of the entry. */
bool gpu_takes_over(emitter *e, const stmt *s) {
    if (s->kind == CHECK) {
        emit_check(e, s);
    } else if (s->kind == STORE && s->op) {
        emit_atomic(e, s);
    } else if (s->kind == FOLD) {
        emit_lane_fold(e, s);
    } else if (s->kind == FOR) {
        open_loop(e, s);
        emit_list(e, s->body);
        close_passes(e, 1);
    } else {
        return s->kind == DECLARE;
    }
    return true;
}

/* ---- Loops that are dealt to lanes --------------------------------------------------------- */

void emit_pass(emitter *e, const run *r, const char *) {
    emit_list(e, r->stmt);
}

static void emit_copy(emitter *e, const run *r, const char *) {
    LINE(e, "AF_FILL(%s, %s);", c_expr(e, r->stmt->values[0]), c_expr(e, r->stmt->values[1]));
}

/* Lane `own` of `all` takes every `all`-th run. A copy has no fixed owners, and neighbouring lanes
 * take neighbouring elements of it. */
static void deal_runs(emitter *e, run r, const char *own, const char *all, bool is_copy) {
    r.length = is_copy ? 1 : gpu_of(e)->launch->group;
    r.at = c_temporary(e, "at"), r.end = c_temporary(e, "passes");
    r.emit = is_copy ? emit_copy : emit_pass;
    LINE(e, "const i64 %s = %s;", r.end, c_passes(e, r.indexes, r.count));
    LINE(e, "for (i64 %s = %s * %d; %s < %s; %s += %s * %d) {", r.at, own, r.length, r.at, r.end,
         r.at, all, r.length);
    emit_run(e, &r);
    LINE(e, "}");
}

/* ---- A block ------------------------------------------------------------------------------- */

void emit_block_barrier(emitter *e, bool awaits_copies) {
    const gpu_emitter *g = gpu_of(e);
    if (awaits_copies || (g->lanes_may_fail && g->launch->tile_count))
        LINE(e, "af_await_copies();");
    LINE(e, g->lanes_may_fail ? "AF_BARRIER_OR(failed);" : "af_barrier();");
    if (g->lanes_may_fail)
        LINE(e, "if (failed) return;");
}

static void emit_block_list(emitter *e, const stmt *list) {
    for (const stmt *s = list; s; s = s->next) {
        variable *indexes[MOST_AXES];
        const share how = share_of(s);
        if (s->kind == BARRIER) {
            emit_block_barrier(e, s->awaits_copies);
        } else if (how == SUBTREES) {
            emit_block_fold(e, s);
        } else if (how == STRUCTURE && s->kind == IF) {
            emit_if(e, s, emit_block_list);
        } else if (how == STRUCTURE) {
            open_loop(e, s);
            emit_block_list(e, s->body);
            close_passes(e, 1);
        } else if (how == EVERY) {
            emit_statement(e, s);
        } else {
            run r = {.indexes = indexes};
            const char *outer = begin_alone(e, how == FIRST ? "af_lane == 0" : "true");
            if (how == NEST) {
                r.stmt = dealt_loops(s, indexes, &r.count)->body;
                deal_runs(e, r, "(i64)af_lane", "(i64)af_lanes", s->is_copy);
            } else {
                emit_statement(e, s);
            }
            end_alone(e, outer);
        }
    }
}

static bool is_check(const stmt *s) {
    return s->kind == CHECK;
}

static bool has_lone_checks(const stmt *list) {
    for (const stmt *s = list; s; s = s->next)
        if (share_of(s) == STRUCTURE ? has_lone_checks(s->body) || has_lone_checks(s->otherwise)
                                     : !is_check(s) && has(s, is_check))
            return true;
    return false;
}

/* ---- A launch ------------------------------------------------------------------------------ */

static void emit_outputs(emitter *e, const launch *l) {
    for (int i = 0; i < l->output_count; i++)
        LINE(e, "if (af_lane == 0) *(AF_GLOBAL %s *)(af_report + %d) = %s;",
             c_type(l->outputs[i]->type), 1 + i, NAME_OF(e, l->outputs[i]));
}

void open_block_passes(emitter *e, const launch *l) {
    LINE(e, "const i64 passes = %s;", c_passes(e, l->indexes, l->index_count));
    LINE(e, "for (i64 pass = af_block; pass < passes; pass += af_blocks) {");
    declare_indexes(e, l->indexes, l->index_count, "pass");
}

/* The next pass of a block uses the same tiles, and must not begin with a lane that has failed. */
bool emit_gpu_passes(emitter *e, const stmt *s) {
    gpu_emitter *g = gpu_of(e);
    const launch *l = g->launch = s->launch;
    if ((g->lanes_may_fail = l->by_blocks && has_lone_checks(*l->pass)))
        LINE(e, "int failed = 0;");
    const bool has_row_form = emit_row_form(e);
    if (!l->index_count) {
        if (!l->by_blocks)
            LINE(e, "if (af_lane > 0) return;");
        (l->by_blocks ? emit_block_list : emit_list)(e, *l->pass);
        emit_outputs(e, l);
    } else if (!l->by_blocks) {
        deal_runs(e, (run){l->indexes, l->index_count, .stmt = *l->pass},
                  "(af_block * af_lanes + af_lane)", "af_blocks * af_lanes", false);
    } else {
        open_block_passes(e, l);
        emit_block_list(e, *l->pass);
        if (l->tile_count || g->lanes_may_fail)
            emit_block_barrier(e, l->tile_count);
        LINE(e, "}");
    }
    if (has_row_form)
        LINE(e, "#endif");
    return has_row_form;
}
