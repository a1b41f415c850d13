/* The IR as text, for dumps and messages. It reads like the language. */
#include <inttypes.h>

#include "compiler/ir/ir.h"

const char *say_type(allfold_type type) {
    return af_types[type].name;
}

static const char *say_all(context *c, const expr *const *items, int count) {
    text t = {.context = c};
    for (int i = 0; i < count; i++)
        put(&t, "%s%s", i ? ", " : "", say_expr(c, items[i]));
    return text_of(&t);
}

static const char *say_operand(context *c, const expr *e, int least_precedence) {
    const int own = operations[e->op].precedence;
    const bool binds = e->op != CHOOSE && (!own || own >= least_precedence);
    return binds ? say_expr(c, e) : say(c, "(%s)", say_expr(c, e));
}

const char *say_expr(context *c, const expr *e) {
    const struct operation_facts *o = &operations[e->op];
    switch (e->op) {
    case CONSTANT:
        return is_float(e->type)    ? say(c, "%.*g", e->type == ALLFOLD_F32 ? 9 : 17, real_of(e))
               : is_signed(e->type) ? say(c, "%" PRId64, (int64_t)e->bits)
                                    : say(c, "%" PRIu64, e->bits);
    case VARIABLE:
        return e->variable->name;
    case LOAD:
        return say(c, "%s[%s]", e->array->name, say_all(c, e->operands, e->count));
    case CHOOSE:
        return say(c, "%s ? %s : %s", say_operand(c, e->operands[0], 1),
                   say_operand(c, e->operands[1], 1), say_expr(c, e->operands[2]));
    case NEGATE:
    case INVERT:
    case NOT:
        return say(c, "%s%s", o->text, say_operand(c, e->operands[0], 10));
    default:
        if (o->precedence)
            return say(c, "%s %s %s", say_operand(c, e->operands[0], o->precedence), o->text,
                       say_operand(c, e->operands[1], o->precedence + 1));
        return say(c, "%s%s(%s)", e->op == CALL ? e->function->name : o->text,
                   e->op == CONVERT || e->op == REINTERPRET ? say_type(e->type) : "",
                   say_all(c, e->operands, e->count));
    }
}

static const char *say_names(context *c, variable *const *variables, int count) {
    text t = {.context = c};
    for (int i = 0; i < count; i++) {
        put(&t, "%s%s", i ? ", " : "", variables[i]->name);
        if (variables[i]->bound)
            put(&t, " < %s", say_expr(c, variables[i]->bound));
    }
    return text_of(&t);
}

static const char *say_array(context *c, const array *a) {
    static const char *const roles[] = {"", "out ", "inout ", "scratch "};
    return say(c, "%s%s: %s[%s]", roles[a->role], a->name, say_type(a->type),
               say_all(c, a->extents, a->axes));
}

static void print_list(text *t, const stmt *list);

static void print_fold(text *t, const stmt *s) {
    context *c = t->context;
    const fold *f = s->fold;
    line(t, "let (%s) = fold(%s) %s {", say_names(c, f->results, f->width), af_ops[f->ops[0]].name,
         f->index_count ? say_names(c, f->indexes, f->index_count) : "ranks");
    print_list(t, s->body);
    line(t, "(%s)", say_all(c, s->values, f->width));
    line(t, "} else (%s) by (%s), (%s) {", say_all(c, s->values + f->width, f->width),
         say_names(c, f->left, f->width), say_names(c, f->right, f->width));
    print_list(t, s->otherwise);
    line(t, "(%s)", say_all(c, s->values + 2 * f->width, f->width));
    line(t, "}");
}

static void print_compound(text *t, const stmt *s) {
    static const char *const spreads[] = {"", " across blocks", " across lanes"};
    if (s->kind == LAUNCH)
        line(t, "launch by %s {", s->launch->by_blocks ? "blocks" : "lanes");
    else if (s->kind == IF)
        line(t, "if %s {", say_expr(t->context, s->values[0]));
    else
        line(t, "for %s%s%s {", say_names(t->context, &s->variable, 1), spreads[s->spread],
             s->is_dynamic ? " from a counter"
             : s->is_copy  ? " as a copy"
                           : "");
    print_list(t, s->body);
    if (s->otherwise)
        line(t, "} else {");
    print_list(t, s->otherwise);
    line(t, "}");
}

static void print_list(text *t, const stmt *list) {
    context *c = t->context;
    for (const stmt *s = list; s; s = s->next) {
        const char *values = s->kind == FOLD ? "" : say_all(c, s->values, s->count);
        if (s->kind == LET || s->kind == ASSIGN)
            line(t, "%s%s = %s;",
                 s->kind == ASSIGN            ? ""
                 : s->variable->role == FIXED ? "let "
                                              : "var ",
                 s->variable->name, values);
        else if (s->kind == STORE && s->op)
            line(t, "atomic_%s(%s);", af_ops[s->op].name, values);
        else if (s->kind == STORE)
            line(t, "%s = %s;", say_expr(c, s->values[0]), say_expr(c, s->values[1]));
        else if (s->kind == IF || s->kind == FOR || s->kind == LAUNCH)
            print_compound(t, s);
        else if (s->kind == FOLD)
            print_fold(t, s);
        else if (s->kind == DECLARE)
            line(t, "%s;", say_array(c, s->array));
        else if (s->kind == ALLREDUCE)
            line(t, "allreduce(%s, %s, %s);", s->array->name, values, af_ops[s->op].name);
        else if (s->kind == BARRIER)
            line(t, s->awaits_copies ? "barrier after the copies;" : "barrier;");
        else
            line(t, "%s(%s);",
                 s->kind == CHECK    ? "check"
                 : s->kind == RETURN ? "return "
                                     : s->callee->name,
                 values);
    }
}

const char *say_signature(context *c, const function *f) {
    text t = {.context = c};
    put(&t, "%s(", f->name);
    EACH (p, f->parameters, f->parameter_count)
        put(&t, "%s%s", p > f->parameters ? ", " : "",
            p->array ? say_array(c, p->array)
                     : say(c, "%s: %s", p->scalar->name, say_type(p->scalar->type)));
    put(&t, ")");
    for (int i = 0; i < f->result_count; i++)
        put(&t, "%s%s", i ? ", " : f->result_count > 1 ? " -> (" : " -> ", say_type(f->results[i]));
    return say(c, "%s%s", text_of(&t), f->result_count > 1 ? ")" : "");
}

void print_program(text *t, const program *p) {
    for (int k = 0; k < p->kernel_count; k++) {
        const function *f = p->kernels[k];
        line(t, "kernel %s {", say_signature(t->context, f));
        print_list(t, f->body);
        line(t, "}");
    }
}
