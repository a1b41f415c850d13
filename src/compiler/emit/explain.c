/* What the passes decided, for people and for other code generators. */
#include "compiler/emit/emit.h"
#include "compiler/pass/passes.h"

static int line_of(context *c, place at) {
    return position_of(c, at).line;
}

static const char *say_fused(context *c, const stmt *s) {
    text t = {.context = c};
    put(&t, "%d", line_of(c, s->place));
    for (int i = 0; i < s->fused_count; i++)
        put(&t, ", %d", line_of(c, s->fused[i]));
    return text_of(&t);
}

static const char *say_loop(context *c, const stmt *s) {
    variable *const *indexes;
    text t = {.context = c};
    for (int i = 0, count = indexes_of(s, &indexes); i < count; i++)
        put(&t, "%s%s < %s", i ? ", " : "", indexes[i]->name, say_expr(c, indexes[i]->bound));
    return text_of(&t);
}

static int count_barriers(const stmt *list) {
    int count = 0;
    for (const stmt *s = list; s; s = s->next)
        count += s->kind == BARRIER || s->kind == FOLD ? 1
                 : s->kind == LAUNCH ? (s->launch->by_blocks ? count_barriers(*s->launch->pass) : 0)
                 : share_of(s) == STRUCTURE ? count_barriers(s->body) + count_barriers(s->otherwise)
                                            : 0;
    return count;
}

/* ---- For people ---------------------------------------------------------------------------- */

static void explain_barrier(text *t, const dependence *d) {
    context *c = t->context;
    line(t, "barrier: %s%s must follow %s", say_access(c, d->to),
         d->carrier ? say(c, ", for a later %s,", d->carrier->variable->name) : "",
         say_access(c, d->from));
}

/* A check that has left its loop stands once for each end of it. */
static bool is_repeated(const stmt *check) {
    return check->next && check->next->kind == CHECK && check->next->message == check->message;
}

static void explain_list(text *t, const stmt *list, bool is_shared) {
    static const char *const spreads[] = {"in order", "across blocks", "across lanes"};
    context *c = t->context;
    for (const stmt *s = list; s; s = s->next) {
        const int number = line_of(c, s->place);
        if (s->kind == BARRIER)
            explain_barrier(t, s->reason);
        else if (s->kind == FOR)
            line(t, "for %s %s, %s %s%s", say_loop(c, s), spreads[s->spread],
                 s->fused_count ? "fused from lines" : "line", say_fused(c, s),
                 s->is_dynamic ? ", from a shared counter"
                 : s->is_copy  ? ", as an asynchronous copy"
                               : "");
        else if (s->kind == LAUNCH)
            line(t, "launch, with a %s for each pass", s->launch->by_blocks ? "block" : "lane");
        else if (s->kind == FOLD)
            line(t, "fold %s, line %d%s", say_loop(c, s), number,
                 is_shared ? ", with a barrier before its subtrees are joined" : "");
        else if (s->kind == IF && has(s, is_loop))
            line(t, "if %s, line %d", say_expr(c, s->values[0]), number);
        else if (s->kind == ALLREDUCE)
            line(t, "all-reduce of %s elements, line %d", say_expr(c, s->values[0]), number);
        else if (s->kind == CALL_C)
            line(t, "call of %s, line %d", s->callee->name, number);
        else if (s->kind == CHECK && !is_repeated(s))
            line(t, "check, line %d: fails if %s", number, s->message);
        const bool stays_shared = is_shared && share_of(s) == STRUCTURE;
        t->indent++;
        explain_list(t, s->body, stays_shared);
        t->indent--;
        if (s->kind == IF && any_has(s->otherwise, is_loop))
            line(t, "else");
        t->indent++;
        explain_list(t, s->otherwise, stays_shared);
        t->indent--;
    }
}

void explain(text *out, const program *p) {
    context *c = out->context;
    for (int k = 0; k < p->kernel_count; k++) {
        const function *f = p->kernels[k];
        const int barriers = count_barriers(f->body);
        line(out, "kernel %s: %d %s", f->name, barriers, barriers == 1 ? "barrier" : "barriers");
        out->indent++;
        explain_list(out, f->body, true);
        EACH (r, f->remarks, f->remark_count)
            line(out, "not fused: lines %d and %d, since %s", line_of(c, r->first),
                 line_of(c, r->second), r->reason);
        out->indent--;
    }
}

/* ---- In JSON ------------------------------------------------------------------------------- */

static const char *quoted(context *c, const char *raw) {
    return say_quoted(c, raw, true);
}

static const char *json_access(context *c, const access *a) {
    text t = {.context = c};
    const expr *e = a->element;
    for (int i = 0; i < e->count; i++)
        put(&t, "%s%s", i ? ", " : "", quoted(c, say_expr(c, e->operands[i])));
    return say(
        c, "{\"array\": %s, \"indexes\": [%s], \"line\": %d, \"writes\": %s, \"atomic\": %s}",
        quoted(c, e->array->name), text_of(&t), line_of(c, e->place ? e->place : a->stmt->place),
        a->writes ? "true" : "false", a->atomic ? "true" : "false");
}

static const char *json_set(context *c, const accesses *all, bool writes) {
    text t = {.context = c};
    EACH (a, all->items, all->count)
        if (writes ? a->writes : a->reads)
            put(&t, "%s%s", t.length ? ", " : "", json_access(c, a));
    return text_of(&t);
}

static const char *json_list(context *c, stmt *list);

/* nullptr for one that only computes a value. */
static const char *json_step(context *c, stmt *s) {
    static const char *const kinds[] = {
        [EVERY] = "every_thread", [FIRST] = "one_thread", [NEST] = "nest", [SUBTREES] = "fold"};
    const share how = share_of(s);
    if (s->kind == BARRIER)
        return say(c, "{\"kind\": \"barrier\", \"after\": %s, \"before\": %s, \"carried_by\": %s}",
                   json_access(c, s->reason->from), json_access(c, s->reason->to),
                   s->reason->carrier ? quoted(c, s->reason->carrier->variable->name) : "null");
    if (how == STRUCTURE)
        return say(
            c, "{\"kind\": \"%s\", \"lines\": [%s], \"over\": %s, \"steps\": [%s], \"else\": [%s]}",
            s->kind == IF ? "if" : "loop", say_fused(c, s),
            quoted(c, s->kind == IF ? say_expr(c, s->values[0]) : say_loop(c, s)),
            json_list(c, s->body), json_list(c, s->otherwise));
    accesses all = {};
    collect(c, s, nullptr, &all);
    if (!all.count && !is_loop(s))
        return nullptr;
    return say(c,
               "{\"kind\": \"%s\", \"lines\": [%s], \"over\": %s, \"dynamic\": %s, \"reads\": "
               "[%s], \"writes\": [%s]}",
               s->kind == ALLREDUCE ? "allreduce" : kinds[how], say_fused(c, s),
               quoted(c, say_loop(c, s)), s->is_dynamic ? "true" : "false",
               json_set(c, &all, false), json_set(c, &all, true));
}

static const char *json_list(context *c, stmt *list) {
    text t = {.context = c};
    for (stmt *s = list; s; s = s->next) {
        const char *step = json_step(c, s);
        if (step)
            put(&t, "%s\n  %s", t.length ? "," : "", step);
    }
    return text_of(&t);
}

void explain_in_json(text *out, const program *p) {
    context *c = out->context;
    put(out, "{\"kernels\": [");
    for (int k = 0; k < p->kernel_count; k++) {
        const function *f = p->kernels[k];
        put(out, "%s\n {\"name\": %s, \"barriers\": %d, \"steps\": [%s],\n  \"not_fused\": [",
            k ? "," : "", quoted(c, f->name), count_barriers(f->body), json_list(c, f->body));
        EACH (r, f->remarks, f->remark_count)
            put(out, "%s{\"lines\": [%d, %d], \"reason\": %s}", r > f->remarks ? ", " : "",
                line_of(c, r->first), line_of(c, r->second), quoted(c, r->reason));
        put(out, "]}");
    }
    put(out, "\n]}\n");
}
