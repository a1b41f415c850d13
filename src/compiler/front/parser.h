/* The parser of the language, which builds IR as it goes. A helper is kept as its tokens, and is
 * parsed again at each call, with its parameters bound to the arguments. */
#pragma once

#include "compiler/front/build.h"
#include "compiler/front/lexer.h"

/* What an expression of the language gives. A number has no type until it meets one. */
typedef struct value {
    enum { TYPED, WHOLE_NUMBER, REAL_NUMBER, SLICE } form;
    const expr *expr; /* of those that are TYPED, or a SLICE */
    __int128 whole;
    double real;
    place place;
} value;

typedef struct values {
    int count;
    value items[MOST_ITEMS];
} values;

typedef struct helper {
    const token *name;
    const struct symbol *scope;
    const function *external; /* if it is in C */
    bool is_prelude;
} helper;

typedef struct symbol {
    const token *name;
    value value;
    variable *changing; /* a var */
    int region;         /* in which it was declared */
    const helper *helper;
    const struct symbol *outer;
} symbol;

typedef struct parser {
    builder *b;
    context *context;
    const token *at;
    const symbol *scope;
    const symbol *block_start; /* the scope outside the innermost braces */
    int depth;                 /* of recursion */
    int region;     /* the innermost parallel loop or fold; no var is assigned across one */
    bool may_store; /* not inside an expression */
    bool in_lanes, in_prelude;
} parser;

/* ---- parser.c ------------------------------------------------------------------------------ */

/* In the prelude, that of the user's call. */
place here(const parser *p);
#define FAIL(p, at, ...) fail_at((p)->context, (at) ? (at) : (p)->b->place, __VA_ARGS__)

bool accept(parser *p, const char *spelling);
void expect(parser *p, const char *spelling, const char *where);
const token *expect_name(parser *p, const char *what);
const char *name_of(parser *p, const token *t);

/* 0 if the token names none. */
allfold_type type_named(const token *t);
allfold_type parse_type(parser *p);

const symbol *find(parser *p, const symbol *scope, const token *name);
symbol *define(parser *p, const token *name, value v);

void descend(parser *p);

static inline value typed(const expr *e, place at) {
    return (value){TYPED, e, .place = at};
}

static inline bool is_typed_integer(value v) {
    return v.form == TYPED && v.expr && is_integer(v.expr->type);
}

/* A number takes the type that is wanted, or with 0 its usual one. */
const expr *as_type(parser *p, value v, allfold_type wanted, const char *what);
const expr *as_index(parser *p, value v, const char *what);
tuple as_tuple(parser *p, values v, const allfold_type *wanted, int count, const char *what);
values values_of_tuple(tuple t, place at);

/* Gives both the same type, and returns it. */
allfold_type unify(parser *p, value *a, value *b, const char *what);

/* ---- expression.c -------------------------------------------------------------------------- */

values parse_values(parser *p);
value parse_value(parser *p);
value parse_slice(parser *p, const token *name);
value combine(parser *p, operation op, value a, value b, place at);

/* ---- fold.c -------------------------------------------------------------------------------- */

/* After the word `fold`. */
values parse_fold_value(parser *p, place at);

/* Gives the kernel its `rank` and `ranks`. */
void need_ranks(parser *p);

/* ---- call.c -------------------------------------------------------------------------------- */

values parse_call(parser *p, const token *name);
values parse_body(parser *p);
values inline_helper(parser *caller, const helper *h, const value *arguments, int count, place at);

/* ---- statement.c --------------------------------------------------------------------------- */

/* Up to a closing brace, a `return`, or if `gives_value`, an expression. */
void parse_statements(parser *p, bool gives_value);
variable *parse_index(parser *p, const token **name);

/* ---- prelude.c ----------------------------------------------------------------------------- */

/* By its name alone, or with the type of its first argument. nullptr if there is none. */
const helper *find_in_prelude(builder *b, const char *name, allfold_type type);
bool is_in_prelude(builder *b, const char *name);

/* Whether it only computes a value, and so can be a function of the IR. */
bool gives_value(const helper *h);
const token *skip_helper(parser *p);
