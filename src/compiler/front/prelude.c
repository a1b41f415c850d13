/* The prelude's helpers. One that gives a value becomes a function of the IR, once for each list of
 * argument types. The others are inlined like the user's own. */
#include <string.h>

#include "compiler/front/parser.h"

extern const char prelude_text[];

typedef struct prelude {
    helper *helpers;
    int count;
} prelude;

const token *skip_helper(parser *p) {
    const token *name = expect_name(p, "the helper's name");
    for (int depth = 0; !is(p->at - 1, "}") || depth > 0; p->at++) {
        if (p->at->kind == END)
            FAIL(p, name->place, "the body of %s never ends: a } is missing", name_of(p, name));
        depth += is(p->at, "{") - is(p->at, "}");
    }
    return name;
}

static const prelude *prelude_of(builder *b) {
    if (!b->prelude) {
        prelude *made = b->prelude = NEW(b->context, prelude);
        parser p = {b, b->context, .at = tokenize(b->context, prelude_text, false)};
        while (accept(&p, "fn")) {
            const helper h = {skip_helper(&p), .is_prelude = true};
            APPEND(b->context, made->helpers, made->count, h);
        }
    }
    return b->prelude;
}

const helper *find_in_prelude(builder *b, const char *name, allfold_type type) {
    const prelude *all = prelude_of(b);
    const char *typed_name = type ? say(b->context, "%s_%s", name, say_type(type)) : name;
    const helper *general = nullptr;
    EACH (h, all->helpers, all->count) {
        if (is(h->name, typed_name))
            return h;
        general = is(h->name, name) ? h : general;
    }
    return general;
}

bool is_in_prelude(builder *b, const char *name) {
    const char *suffix = strrchr(name, '_');
    const bool names_a_type = suffix && (!strcmp(suffix, "_f32") || !strcmp(suffix, "_f64"));
    return !names_a_type &&
           (find_in_prelude(b, name, ALLFOLD_F32) || find_in_prelude(b, name, ALLFOLD_I32));
}

bool gives_value(const helper *h) {
    const token *t = h->name;
    while (t->kind != END && !is(t, "fn") && !is(t, "return"))
        t++;
    return is(t, "return");
}

static int cost_of(const expr *e) {
    int cost = e->op == CALL ? e->function->cost : e->count > 0;
    for (int i = 0; i < e->count; i++)
        cost += cost_of(e->operands[i]);
    return cost;
}

static function *instantiate(builder *caller, const helper *h, const char *name, int count,
                             const expr *const *arguments) {
    context *c = caller->context;
    function *f = NEW(c, function);
    *f = (function){name, .id = ++c->ids};
    builder b = {
        c, caller->program, f, &f->body, caller->place, .is_raw = true, .prelude = caller->prelude};
    parser p = {&b, c, .in_prelude = true};
    value bound[MOST_AXES];
    for (int i = 0; i < count; i++) {
        const token *formal = h->name + 2 + 2 * i;
        const variable *v = new_variable(c, name_of(&p, formal), arguments[i]->type, FIXED);
        APPEND(c, f->parameters, f->parameter_count, (parameter){.scalar = v});
        bound[i] = typed(v->use, b.place);
    }
    p.at = h->name;
    build_return(
        &b, as_tuple(&p, inline_helper(&p, h, bound, count, b.place), nullptr, 1, "the result"));
    for (const stmt *s = f->body; s; s = s->next)
        f->cost += cost_of(s->values[0]);
    return APPEND(c, b.program->prelude, b.program->prelude_count, f);
}

/* An instance is named for its arguments' types, each run of them once. */
const expr *build_call(builder *b, const char *name, int count, const expr *const *arguments) {
    const helper *h = find_in_prelude(b, name, arguments[0]->type);
    const program *p = b->program;
    const function *f = nullptr;
    for (int i = 0; i < count; i++)
        if (!i || arguments[i]->type != arguments[i - 1]->type)
            name = say(b->context, "%s_%s", name, say_type(arguments[i]->type));
    for (int i = 0; i < p->prelude_count; i++)
        f = !strcmp(p->prelude[i]->name, name) && p->prelude[i]->parameter_count == count
                ? p->prelude[i]
                : f;
    f = f ? f : instantiate(b, h, name, count, arguments);
    return new_expr(b->context, &(expr){CALL, f->results[0], b->place, .function = f}, count,
                    arguments);
}
