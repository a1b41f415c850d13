/* Calls: of casts, of what the IR does itself, of helpers, and of functions in C. */
#include <string.h>

#include "compiler/front/parser.h"

enum { MOST_ARGUMENTS = 24 };

typedef struct call {
    const char *name;
    place place;
    value arguments[MOST_ARGUMENTS];
    int count;
} call;

static void check_count(parser *p, const char *name, int given, int wanted, place at) {
    if (given != wanted)
        FAIL(p, at, "%s takes %d %s, not %d", name, wanted, wanted == 1 ? "argument" : "arguments",
             given);
}

static const expr *as_float(parser *p, const call *k) {
    const value v = k->arguments[0];
    return as_type(p, v, v.form == TYPED && is_float(v.expr->type) ? 0 : ALLFOLD_F32,
                   say(p->context, "the argument of %s", k->name));
}

static const expr *cast(parser *p, allfold_type to, value v) {
    const allfold_type wide = value_type(to);
    const bool keeps_number = (v.form == WHOLE_NUMBER && to != ALLFOLD_BOOL) || is_float(to);
    if (v.form == TYPED && to == wide)
        return build_cast(p->b, to, v.expr);
    return build_cast(
        p->b, to, as_type(p, v, keeps_number ? wide : ALLFOLD_F64, "what is rounded to 16 bits"));
}

/* ---- Built in ------------------------------------------------------------------------------ */

static const expr *call_sqrt(parser *p, call *k) {
    const expr *x = as_float(p, k);
    return unary(p->context, ROOT, x->type, x);
}

static const expr *call_extreme(parser *p, call *k) {
    unify(p, &k->arguments[0], &k->arguments[1], "the other argument");
    return build_binary(p->b, k->name[1] == 'i' ? LEAST : GREATEST, k->arguments[0].expr,
                        k->arguments[1].expr);
}

static const expr *call_bits(parser *p, call *k) {
    const expr *x = build_settled(p->b, as_float(p, k));
    return unary(p->context, REINTERPRET, x->type == ALLFOLD_F32 ? ALLFOLD_U32 : ALLFOLD_U64, x);
}

static const expr *call_from_bits(parser *p, call *k) {
    const bool is_wide = k->arguments[0].form == TYPED && k->arguments[0].expr->type == ALLFOLD_U64;
    const expr *x =
        as_type(p, k->arguments[0], is_wide ? 0 : ALLFOLD_U32, "the argument of from_bits");
    return unary(p->context, REINTERPRET, is_wide ? ALLFOLD_F64 : ALLFOLD_F32, x);
}

static const expr *call_like(parser *p, call *k) {
    return cast(p, as_type(p, k->arguments[0], 0, "")->type, k->arguments[1]);
}

static const expr *call_len(parser *p, call *k) {
    const value v = k->arguments[0];
    if (v.form != SLICE || v.expr->count == v.expr->array->axes)
        FAIL(p, v.place, "len takes an array, or a row of one");
    return v.expr->array->extents[v.expr->count];
}

static const expr *call_polynomial(parser *p, call *k) {
    if (k->count < 2)
        FAIL(p, k->place, "polynomial takes x, and then the coefficients from the constant on");
    const expr *x = build_let(p->b, "x", as_float(p, k)), *sum = nullptr;
    for (int i = k->count - 1; i > 0; i--) {
        const expr *coefficient = as_type(p, k->arguments[i], x->type, "a coefficient");
        sum = sum ? binary(p->context, ADD, binary(p->context, MULTIPLY, sum, x), coefficient)
                  : coefficient;
    }
    return sum;
}

static const struct {
    const char *name;
    int count; /* or 0 for any */
    const expr *(*make)(parser *p, call *k);
} built_in[] = {{"sqrt", 1, call_sqrt}, {"min", 2, call_extreme},          {"max", 2, call_extreme},
                {"bits", 1, call_bits}, {"from_bits", 1, call_from_bits},  {"like", 2, call_like},
                {"len", 1, call_len},   {"polynomial", 0, call_polynomial}};

/* ---- Helpers ------------------------------------------------------------------------------- */

/* A slice's indexes were fixed when it was made. */
static value bind(parser *p, const token *name, value argument, allfold_type type) {
    const char *what = name_of(p, name);
    if (type || argument.form == TYPED)
        return typed(build_let(p->b, what,
                               as_type(p, argument, value_type(type),
                                       say(p->context, "the argument for %s", what))),
                     argument.place);
    return argument;
}

/* types = type | "(" type {"," type} ")" */
static int parse_result_types(parser *p, allfold_type *types) {
    int count = 0;
    const bool is_tuple = accept(p, "(");
    do {
        if (count == MOST_ITEMS)
            FAIL(p, here(p), "a tuple has at most %d values", MOST_ITEMS);
        types[count++] = value_type(parse_type(p));
    } while (is_tuple && accept(p, ","));
    if (is_tuple)
        expect(p, ")", "after the types");
    return count;
}

/* body = ["->" types] "{" {statement} ["return" values ";"] "}" */
values parse_body(parser *p) {
    allfold_type types[MOST_ITEMS];
    const int count = accept(p, "->") ? parse_result_types(p, types) : 0;
    values results = {};
    expect(p, "{", "before the body");
    p->block_start = p->scope;
    parse_statements(p, false);
    const place at = here(p);
    if (accept(p, "return")) {
        results = parse_values(p);
        expect(p, ";", "after the result");
    } else if (count) {
        FAIL(p, at, "the body ends with no `return`");
    }
    expect(p, "}", "after `return`, which is the last statement");
    return count ? values_of_tuple(as_tuple(p, results, types, count, "the result"), at) : results;
}

/* helper = "fn" name "(" [name [":" type] {"," name [":" type]}] ")" body */
values inline_helper(parser *caller, const helper *h, const value *arguments, int count, place at) {
    parser own = *caller, *p = &own;
    own.at = h->name + 1;
    own.scope = own.block_start = h->scope;
    own.in_prelude = h->is_prelude;
    p->b->place = at;
    descend(p);
    expect(p, "(", "after the helper's name");
    int wanted = 0;
    for (bool more = !is(p->at, ")"); more; more = accept(p, ","), wanted++) {
        const token *name = expect_name(p, "a parameter");
        const allfold_type type = accept(p, ":") ? parse_type(p) : 0;
        if (is(p->at, "["))
            FAIL(p, here(p), "a helper's array has no declared type: write only its name");
        if (wanted < count)
            define(p, name, bind(p, name, arguments[wanted], type));
    }
    expect(p, ")", "after the parameters");
    char *called = (char *)name_of(p, h->name);
    if (h->is_prelude && strstr(called, "_f"))
        *strstr(called, "_f") = '\0';
    check_count(p, called, count, wanted, at);
    values results = parse_body(p);
    for (int i = 0; i < results.count; i++)
        results.items[i].place = at;
    return results;
}

/* Numbers among the arguments take the type of the first that has one. Only abs and clamp, and the
 * compiler's own, are for other types than floats. */
static const expr *call_prelude(parser *p, call *k) {
    const expr *arguments[MOST_AXES];
    const bool takes_any = p->in_prelude || !strcmp(k->name, "abs") || !strcmp(k->name, "clamp");
    allfold_type type = 0;
    for (int i = k->count - 1; i >= 0; i--)
        type = k->arguments[i].form == TYPED ? k->arguments[i].expr->type : type;
    if (!k->count || k->count > MOST_AXES)
        FAIL(p, k->place, "%s does not take %d arguments", k->name, k->count);
    if (!type || type == ALLFOLD_BOOL || (!takes_any && !is_float(type)))
        type = !type && takes_any && k->arguments[0].form == WHOLE_NUMBER ? ALLFOLD_I64
               : p->in_prelude && type                                    ? type
                                                                          : ALLFOLD_F32;
    if (!find_in_prelude(p->b, k->name, type))
        FAIL(p, k->place, "%s is only for f32", k->name);
    for (int i = 0; i < k->count; i++) {
        const bool is_free = p->in_prelude && k->arguments[i].form == TYPED;
        arguments[i] = as_type(p, k->arguments[i], is_free ? 0 : type,
                               say(p->context, "an argument of %s", k->name));
        if (!strcmp(k->name, "copysign"))
            arguments[i] = build_settled(p->b, arguments[i]);
    }
    return build_call(p->b, k->name, k->count, arguments);
}

/* ---- Functions in C ------------------------------------------------------------------------ */

static const expr *pass_slice(parser *p, value v, const array *formal, const function *f,
                              const expr **extents) {
    context *c = p->context;
    const array *a = v.form == SLICE ? v.expr->array : nullptr;
    if (!a || a->type != formal->type || a->axes - v.expr->count != formal->axes)
        FAIL(p, v.place, "%s of %s takes an array of %s with %d %s", formal->name, f->name,
             say_type(formal->type), formal->axes, formal->axes == 1 ? "axis" : "axes");
    if (formal->role != IN && a->role == IN)
        FAIL(p, v.place, "%s writes %s, which is read-only: mark it out or inout", f->name,
             a->name);
    for (int axis = 0; axis < formal->axes; axis++) {
        const expr *given = a->extents[v.expr->count + axis], *wanted = formal->extents[axis];
        for (int i = 0; i < f->extent_count; i++) {
            if (!extents[i] && wanted == f->extents[i]->use)
                extents[i] = given;
            wanted = extents[i] ? substitute(c, wanted, f->extents[i], extents[i]) : wanted;
        }
        for (int i = 0; i < f->parameter_count; i++)
            if (f->parameters[i].scalar && mentions(wanted, f->parameters[i].scalar))
                FAIL(p, formal->place,
                     "the extents of a C function's array cannot use its scalars");
        build_check(p->b, binary(c, SUBTRACT, given, wanted), whole(c, 1),
                    say(c, "%s does not have the extents that %s takes", a->name, f->name));
    }
    return v.expr;
}

/* The values are the arguments, and then the extents. */
static void call_c(parser *p, const call *k, const function *f) {
    const expr *given[MOST_ARGUMENTS + MOST_PARAMETERS * MOST_AXES] = {};
    check_count(p, f->name, k->count, f->parameter_count, k->place);
    if (!p->may_store)
        FAIL(p, k->place, "a call of a C function is a statement of its own, and not in a fold");
    for (int i = 0; i < k->count; i++) {
        const parameter *formal = &f->parameters[i];
        given[i] = formal->array
                       ? pass_slice(p, k->arguments[i], formal->array, f, given + k->count)
                       : build_settled(p->b, as_type(p, k->arguments[i], formal->scalar->type,
                                                     "this argument"));
    }
    build(p->b, CALL_C, k->count + f->extent_count, given)->callee = f;
}

/* ---- Any call ------------------------------------------------------------------------------ */

static const expr *call_built_in(parser *p, call *k, const token *name) {
    if (type_named(name)) {
        check_count(p, k->name, k->count, 1, k->place);
        return cast(p, type_named(name), k->arguments[0]);
    }
    for (size_t i = 0; i < AF_LENGTH(built_in); i++) {
        if (is(name, built_in[i].name)) {
            check_count(p, k->name, k->count, built_in[i].count ? built_in[i].count : k->count,
                        k->place);
            return built_in[i].make(p, k);
        }
    }
    if ((!p->in_prelude && !strncmp(k->name, "own_", 4)) || !is_in_prelude(p->b, k->name))
        FAIL(p, k->place,
             "there is no function %s: a helper is defined above its use, and cannot call itself",
             k->name);
    return call_prelude(p, k);
}

static void check_sortable(parser *p, const call *k) {
    EACH (v, k->arguments, k->count)
        if (v->form != SLICE || v->expr->count + 1 != v->expr->array->axes)
            FAIL(p, v->place, "%s takes arrays of one axis, or rows", k->name);
    for (int i = 1; i < k->count; i++) {
        const expr *first = k->arguments[0].expr, *other = k->arguments[i].expr;
        build_check(p->b,
                    binary(p->context, SUBTRACT, first->array->extents[first->count],
                           other->array->extents[other->count]),
                    whole(p->context, 1),
                    say(p->context, "the arrays of %s differ in length", k->name));
    }
}

/* call = name "(" [values {"," values}] ")"; a tuple counts as its values */
values parse_call(parser *p, const token *name) {
    call *k = NEW(p->context, call);
    k->name = name_of(p, name);
    k->place = name->place ? name->place : p->b->place;
    expect(p, "(", "after the function's name");
    for (bool more = !is(p->at, ")"); more; more = accept(p, ",")) {
        const values v = parse_values(p);
        if (k->count + v.count > MOST_ARGUMENTS)
            FAIL(p, k->place, "a call has at most %d arguments", MOST_ARGUMENTS);
        for (int i = 0; i < v.count; i++)
            k->arguments[k->count++] = v.items[i];
    }
    expect(p, ")", "after the arguments");
    p->b->place = k->place;
    const symbol *s = find(p, p->scope, name);
    const helper *h = s ? s->helper : nullptr;
    if (h && h->external) {
        call_c(p, k, h->external);
        return (values){};
    }
    if (!h && (p->in_prelude || strncmp(k->name, "own_", 4) != 0) &&
        (h = find_in_prelude(p->b, k->name, 0))) {
        h = gives_value(h) ? nullptr : h;
        if (h && !p->in_prelude)
            check_sortable(p, k);
    }
    if (h)
        return inline_helper(p, h, k->arguments, k->count, k->place);
    return (values){1, {typed(call_built_in(p, k, name), k->place)}};
}
