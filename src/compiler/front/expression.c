/* Expressions, from the loosest to the tightest. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "compiler/front/parser.h"

static values one(value v) {
    return (values){1, {v}};
}

static value only(parser *p, values v, place at) {
    if (v.count != 1)
        FAIL(p, at,
             v.count
                 ? "this is a tuple, but one value is needed: take it apart with let (a, b) = ..."
                 : "this gives no value");
    return v.items[0];
}

/* ---- Operators ----------------------------------------------------------------------------- */

static bool is_number(value v) {
    return v.form == WHOLE_NUMBER || v.form == REAL_NUMBER;
}

/* Numbers without a type are worked out exactly, or as f64. Returns false if `op` needs types. */
static bool combine_numbers(parser *p, operation op, value *a, value b, place at) {
    const __int128 limit = (__int128)1 << 64, x = a->whole, y = b.whole;
    if (a->form == REAL_NUMBER || b.form == REAL_NUMBER) {
        const double u = a->form == REAL_NUMBER ? a->real : (double)x,
                     v = b.form == REAL_NUMBER ? b.real : (double)y;
        if (op < ADD || op > DIVIDE)
            return false;
        *a = (value){REAL_NUMBER, .place = a->place,
                     .real = op == ADD        ? u + v
                             : op == SUBTRACT ? u - v
                             : op == MULTIPLY ? u * v
                                              : u / v};
        return true;
    }
    const bool is_shift = op == SHIFT_LEFT || op == SHIFT_RIGHT;
    if (op < OR || (op >= DIVIDE && y == 0) || (is_shift && (y < 0 || y > 63)))
        return false;
    const bool overflows =
        (op == MULTIPLY || op == SHIFT_LEFT) &&
        __builtin_mul_overflow(x, op == MULTIPLY ? y : (__int128)1 << y, &a->whole);
    if (op != MULTIPLY && op != SHIFT_LEFT)
        a->whole = op == ADD         ? x + y
                   : op == SUBTRACT  ? x - y
                   : op == DIVIDE    ? x / y
                   : op == REMAINDER ? x % y
                   : op == OR        ? x | y
                   : op == XOR       ? x ^ y
                   : op == AND       ? x & y
                                     : x >> y;
    if (overflows || a->whole >= limit || a->whole <= -limit)
        FAIL(p, at, "this number has more than 64 bits");
    return true;
}

value combine(parser *p, operation op, value a, value b, place at) {
    const char *what = say(p->context, "the other operand of %s", operations[op].text);
    if (is_number(a) && is_number(b) && combine_numbers(p, op, &a, b, at))
        return a;
    if ((op == SHIFT_LEFT || op == SHIFT_RIGHT) && is_typed_integer(a) && is_typed_integer(b))
        b.expr = unary(p->context, CONVERT, as_type(p, a, 0, what)->type, b.expr);
    const allfold_type type = unify(p, &a, &b, what);
    const bool is_bitwise = op >= OR && op <= SHIFT_RIGHT;
    if (is_float(type) ? is_bitwise || op == REMAINDER : type == ALLFOLD_BOOL && op >= SHIFT_LEFT)
        FAIL(p, at, "%s is not for %s: cast the operands to an integer", operations[op].text,
             say_type(type));
    p->b->place = at ? at : p->b->place;
    return typed(build_binary(p->b, op, a.expr, b.expr), a.place);
}

/* One side of a condition, whose statements are kept aside. */
typedef struct arm {
    stmt *body;
    values values;
} arm;

static bool is_risky(const stmt *s) {
    return s->kind != LET || s->values[0]->reads & READS_MEMORY;
}

/* Arms that can do no harm are both worked out, which suits SIMD. Others go under an IF. */
static values choose(parser *p, const expr *condition, arm yes, arm no, place at) {
    builder *b = p->b;
    if (yes.values.count != no.values.count || !yes.values.count)
        FAIL(p, at, "the two sides give %d and %d values", yes.values.count, no.values.count);
    const bool branches = any_has(yes.body, is_risky) || any_has(no.body, is_risky);
    values result = yes.values;
    stmt **ends[] = {end_of(&yes.body), end_of(&no.body)};
    for (int i = 0; i < result.count; i++) {
        value *sides[] = {&yes.values.items[i], &no.values.items[i]};
        unify(p, sides[0], sides[1], "the other side");
        const expr *chosen = choice(p->context, condition, sides[0]->expr, sides[1]->expr);
        if (branches) {
            variable *v = build_var(b, "chosen", constant(p->context, chosen->type, 0));
            v->is_moved = is_moved(chosen);
            chosen = v->use;
            for (int side = 0; side < 2; side++) {
                stmt **outer = build_into(b, ends[side]);
                build_assign(b, v, sides[side]->expr);
                build_back(b, outer);
            }
        }
        result.items[i] = typed(chosen, at);
    }
    if (branches) {
        stmt *s = build(b, IF, 1, &condition);
        s->body = yes.body;
        s->otherwise = no.body;
    } else {
        *end_of(&yes.body) = no.body;
        *b->tail = yes.body;
        b->tail = end_of(b->tail);
    }
    return result;
}

/* ---- Operands ------------------------------------------------------------------------------ */

static value parse_number(parser *p) {
    const token *t = p->at++;
    value v = {t->kind == REAL ? REAL_NUMBER : WHOLE_NUMBER, .place = t->place};
    errno = 0;
    if (t->kind == REAL)
        v.real = read_real(p->context, t->start, nullptr);
    else
        v.whole = strtoull(t->start, nullptr, (t->start[1] | ' ') == 'x' ? 16 : 10);
    if (t->kind == REAL ? isinf(v.real) : errno == ERANGE)
        FAIL(p, t->place, "this number is too large");
    return v;
}

/* slice = name ["[" [value {"," value}] "]"] */
value parse_slice(parser *p, const token *name) {
    const symbol *s = find(p, p->scope, name);
    const place at = name->place ? name->place : p->b->place;
    if (!s || s->helper)
        FAIL(p, at, s ? "%s is a function: call it" : "%s is not declared", name_of(p, name));
    value v = s->value;
    v.place = at;
    if (v.form == SLICE)
        v.expr = element(p->context, v.expr->array, v.expr->count, v.expr->operands, at);
    if (!accept(p, "["))
        return v;
    if (v.form != SLICE)
        FAIL(p, at, "%s is no array", name_of(p, name));
    for (bool more = !is(p->at, "]"); more; more = accept(p, ",")) {
        const value index = parse_value(p);
        const array *a = v.expr->array;
        if (v.expr->count == a->axes)
            FAIL(p, index.place, "%s has only %d %s", a->name, a->axes,
                 a->axes == 1 ? "axis" : "axes");
        const expr *e = as_index(p, index, "an index");
        p->b->place = index.place ? index.place : at;
        v.expr = build_index(p->b, v.expr, e);
    }
    expect(p, "]", "after the indexes");
    if (is(p->at, "["))
        FAIL(p, here(p), "indexes share one pair of brackets: write %s[i, j]", name_of(p, name));
    return v;
}

static values parse_word(parser *p, place at) {
    const token *name = p->at++;
    const bool is_own = find(p, p->scope, name);
    if (is(name, "fold"))
        return parse_fold_value(p, at);
    if (is(p->at, "("))
        return parse_call(p, name);
    if (is(name, "true") || is(name, "false"))
        return one(typed(constant(p->context, ALLFOLD_BOOL, is(name, "true")), at));
    if (!is_own && (is(name, "inf") || is(name, "nan")))
        return one((value){REAL_NUMBER, .real = is(name, "inf") ? INFINITY : NAN, .place = at});
    if (is(name, "rank") || is(name, "ranks")) {
        need_ranks(p);
        return one(
            typed((is(name, "rank") ? p->b->function->rank : p->b->function->ranks)->use, at));
    }
    const value v = parse_slice(p, name);
    const bool is_element =
        v.form == SLICE && v.expr->count == v.expr->array->axes && is(p->at - 1, "]");
    return one(is_element ? typed(build_load(p->b, v.expr), at) : v);
}

/* primary = number | word | "(" value {"," value} ")" */
static values parse_primary(parser *p) {
    const place at = here(p);
    if (p->at->kind == INTEGER || p->at->kind == REAL)
        return one(parse_number(p));
    if (p->at->kind == NAME)
        return parse_word(p, at);
    if (!accept(p, "("))
        FAIL(p, at,
             p->at->kind == END ? "expected a value, but the file ends" : "expected a value");
    values v = parse_values(p);
    while (accept(p, ",")) {
        if (v.count == MOST_ITEMS)
            FAIL(p, at, "a tuple has at most %d values", MOST_ITEMS);
        v.items[v.count++] = parse_value(p);
    }
    expect(p, ")", "to close the parenthesis");
    return v;
}

/* unary = ("-" | "!" | "~") unary | primary */
static values parse_unary(parser *p) {
    const place at = here(p);
    const operation op = accept(p, "-")   ? NEGATE
                         : accept(p, "!") ? NOT
                         : accept(p, "~") ? INVERT
                                          : CONSTANT;
    if (op == CONSTANT)
        return parse_primary(p);
    descend(p);
    value v = only(p, parse_unary(p), at);
    p->depth--;
    if (op == NEGATE && is_number(v))
        return one((value){v.form, .whole = -v.whole, .real = -v.real, .place = at});
    const expr *e = as_type(p, v, op == NOT ? ALLFOLD_BOOL : 0, "the operand of !");
    if (op != NOT && (e->type == ALLFOLD_BOOL || (op == INVERT && is_float(e->type))))
        FAIL(p, at, "%s is not for %s", operations[op].text, say_type(e->type));
    return one(typed(unary(p->context, op, e->type, e), at));
}

/* ---- Precedence ---------------------------------------------------------------------------- */

enum { EITHER = 1, BOTH = 2 }; /* the precedence of || and && */

static int precedence_of(const token *t, operation *op) {
    for (*op = EQUAL; t->kind == SIGN && *op <= REMAINDER; ++*op)
        if (is(t, operations[*op].text))
            return operations[*op].precedence;
    return is(t, "||") ? EITHER : is(t, "&&") ? BOTH : 0;
}

static values parse_binary(parser *p, int least);

static arm parse_arm(parser *p, int least) {
    arm a = {};
    stmt **outer = build_into(p->b, &a.body);
    a.values = least ? parse_binary(p, least) : parse_values(p);
    build_back(p->b, outer);
    return a;
}

static value parse_logical(parser *p, int precedence, value left, place at) {
    const char *what = precedence == BOTH ? "an operand of &&" : "an operand of ||";
    const expr *first = as_type(p, left, ALLFOLD_BOOL, what);
    const arm rest = parse_arm(p, precedence + 1);
    const expr *second = as_type(p, only(p, rest.values, at), ALLFOLD_BOOL, what);
    if (!rest.body)
        return typed(binary(p->context, precedence == BOTH ? AND : OR, first, second), left.place);
    const arm known = {
        .values = one(typed(constant(p->context, ALLFOLD_BOOL, precedence == EITHER), at))};
    return choose(p, first, precedence == BOTH ? rest : known, precedence == BOTH ? known : rest,
                  at)
        .items[0];
}

/* binary = unary {operator binary}, by the precedences of operations.def */
static values parse_binary(parser *p, int least) {
    descend(p);
    values left = parse_unary(p);
    operation op;
    for (int precedence; (precedence = precedence_of(p->at, &op)) >= least;) {
        const place at = here(p);
        const value a = only(p, left, at);
        p->at++;
        left = one(precedence <= BOTH
                       ? parse_logical(p, precedence, a, at)
                       : combine(p, op, a, only(p, parse_binary(p, precedence + 1), at), at));
        if (precedence > BOTH && is_comparison(op) && precedence_of(p->at, &op) == precedence)
            FAIL(p, here(p), "comparisons do not chain: join them with &&");
    }
    p->depth--;
    return left;
}

/* values = binary ["?" values ":" values] */
values parse_values(parser *p) {
    const bool may_store = p->may_store;
    p->may_store = false;
    descend(p);
    values v = parse_binary(p, EITHER);
    const place at = here(p);
    if (accept(p, "?")) {
        const expr *condition = as_type(p, only(p, v, at), ALLFOLD_BOOL, "a condition");
        const arm yes = parse_arm(p, 0);
        expect(p, ":", "between the two sides");
        const arm no = parse_arm(p, 0);
        v = choose(p, yes.values.count > 1 ? build_let(p->b, "condition", condition) : condition,
                   yes, no, at);
    }
    p->depth--;
    p->may_store = may_store;
    return v;
}

value parse_value(parser *p) {
    const place at = here(p);
    return only(p, parse_values(p), at);
}
