/* Tokens, names and types. */
#include "compiler/front/parser.h"

#include <string.h>

/* ---- Tokens -------------------------------------------------------------------------------- */

place here(const parser *p) {
    return p->at->place ? p->at->place : p->b->place;
}

bool accept(parser *p, const char *spelling) {
    const bool found = is(p->at, spelling);
    p->at += found;
    return found;
}

static const char *found_here(parser *p) {
    return p->at->kind == END ? "the file ends"
                              : say(p->context, "here is `%.64s`", name_of(p, p->at));
}

/* A semicolon is missed where it should have been, not on the next line. */
void expect(parser *p, const char *spelling, const char *where) {
    const token *last = p->at - 1;
    if (!accept(p, spelling))
        FAIL(p, spelling[0] == ';' && last->place ? last->place + last->length : here(p),
             "expected `%s` %s, but %s", spelling, where, found_here(p));
}

const token *expect_name(parser *p, const char *what) {
    static const char *const reserved[] = {
        "kernel",  "fn",   "extern", "for",   "across", "if",    "else", "let",  "var",
        "scratch", "fold", "return", "inout", "true",   "false", "rank", "ranks"};
    bool is_name = p->at->kind == NAME && !type_named(p->at);
    for (size_t i = 0; i < AF_LENGTH(reserved); i++)
        is_name &= !is(p->at, reserved[i]);
    if (!is_name)
        FAIL(p, here(p), "expected %s, but %s%s", what, found_here(p),
             p->at->kind == NAME ? ", which is a word of the language" : "");
    return p->at++;
}

const char *name_of(parser *p, const token *t) {
    return memcpy(reserve(p->context, t->length + 1, 1), t->start, t->length);
}

void descend(parser *p) {
    spend(p->context, here(p), 20);
    if (++p->depth > MOST_DEPTH)
        FAIL(p, here(p), "this nests more than %d deep: name its parts with let", MOST_DEPTH);
}

/* ---- Names --------------------------------------------------------------------------------- */

static bool is_spelt_alike(const token *a, const token *b) {
    return a->length == b->length && !memcmp(a->start, b->start, a->length);
}

const symbol *find(parser *p, const symbol *scope, const token *name) {
    long steps = 0;
    for (; scope && !is_spelt_alike(scope->name, name); scope = scope->outer)
        steps++;
    spend(p->context, name->place, steps);
    return scope;
}

symbol *define(parser *p, const token *name, value v) {
    for (const symbol *s = p->scope; s != p->block_start; s = s->outer) {
        spend(p->context, name->place, 1);
        if (is_spelt_alike(s->name, name))
            FAIL(p, name->place, "%s is declared here already: choose another name",
                 name_of(p, name));
    }
    symbol *s = NEW(p->context, symbol);
    *s = (symbol){name, v, .region = p->region, .outer = p->scope};
    p->scope = s;
    return s;
}

/* ---- Types --------------------------------------------------------------------------------- */

allfold_type type_named(const token *t) {
    for (int type = 1; type < AF_TYPES; type++)
        if (is(t, af_types[type].name))
            return type;
    return 0;
}

/* type = f64 | f32 | ... | bool | "like" "(" array ")" */
allfold_type parse_type(parser *p) {
    if (accept(p, "like")) {
        expect(p, "(", "after like");
        const value v = parse_value(p);
        expect(p, ")", "after the array");
        return v.form == SLICE ? v.expr->array->type : as_type(p, v, 0, "")->type;
    }
    if (!type_named(p->at))
        FAIL(p, here(p),
             "expected a type, but %s: the types are f64, f32, f16, bf16, i8 to i64, u8 to u64, "
             "and bool",
             found_here(p));
    return type_named(p->at++);
}

static const expr *number_as(parser *p, value v, allfold_type type, const char *what) {
    context *c = p->context;
    if (is_float(type) && v.form == REAL_NUMBER)
        return real_constant(c, type, v.real);
    if (is_float(type))
        return real_constant(c, type, type == ALLFOLD_F32 ? (float)v.whole : (double)v.whole);
    if (v.form == REAL_NUMBER || type == ALLFOLD_BOOL)
        FAIL(p, v.place, "%s must be %s, but this is a%s number", what, say_type(type),
             v.form == REAL_NUMBER ? " real" : "");
    const expr *e = constant(c, type, (uint64_t)v.whole);
    if ((is_signed(type) ? (__int128)(int64_t)e->bits : e->bits) != v.whole)
        FAIL(p, v.place, "this number does not fit in %s", say_type(type));
    return e;
}

const expr *as_type(parser *p, value v, allfold_type wanted, const char *what) {
    if (v.form == SLICE)
        FAIL(p, v.place, "%s has %d %s, and a value needs an index for each", v.expr->array->name,
             v.expr->array->axes, v.expr->array->axes == 1 ? "axis" : "axes");
    if (v.form != TYPED)
        return number_as(p, v,
                         wanted                  ? wanted
                         : v.form == REAL_NUMBER ? ALLFOLD_F32
                                                 : ALLFOLD_I64,
                         what);
    if (wanted && v.expr->type != wanted)
        FAIL(p, v.place, "%s must be %s, but this is %s: cast it with %s(...)", what,
             say_type(wanted), say_type(v.expr->type), say_type(wanted));
    return v.expr;
}

const expr *as_index(parser *p, value v, const char *what) {
    const bool is_any_integer = is_typed_integer(v);
    return unary(p->context, CONVERT, ALLFOLD_I64,
                 as_type(p, v, is_any_integer ? 0 : ALLFOLD_I64, what));
}

tuple as_tuple(parser *p, values v, const allfold_type *wanted, int count, const char *what) {
    if (v.count != count)
        FAIL(p, v.items[0].place, "%s must be %d %s, not %d", what, count,
             count == 1 ? "value" : "values", v.count);
    tuple t = {.count = count};
    for (int i = 0; i < count; i++)
        t.items[i] = as_type(p, v.items[i], wanted ? wanted[i] : 0, what);
    return t;
}

values values_of_tuple(tuple t, place at) {
    values v = {.count = t.count};
    for (int i = 0; i < t.count; i++)
        v.items[i] = typed(t.items[i], at);
    return v;
}

allfold_type unify(parser *p, value *a, value *b, const char *what) {
    const bool follows = a->form != TYPED && (b->form == TYPED || b->form == REAL_NUMBER);
    value *leader = follows ? b : a, *follower = follows ? a : b;
    *leader = typed(as_type(p, *leader, 0, what), leader->place);
    *follower = typed(as_type(p, *follower, leader->expr->type, what), follower->place);
    return leader->expr->type;
}
