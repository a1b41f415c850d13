/* The ops of arith, math and affine. A float of 16 bits is an f32 that is rounded after each op. */
#include <string.h>

#include "compiler/front/lexer.h"
#include "compiler/front/mlir.h"

const expr *as_unsigned(reader *r, const expr *e) {
    return is_signed(e->type) ? unary(r->context, CONVERT, e->type + ALLFOLD_U8 - ALLFOLD_I8, e)
                              : e;
}

static void check_type(reader *r, bool holds) {
    if (!holds)
        fail_at(r->context, r->b->place, "this op is not supported for these types");
}

static const expr *rounded(reader *r, const expr *e, mlir_type t) {
    check_type(r, !t.is_memref && e->type == value_type(t.element));
    return build_cast(r->b, t.element, e);
}

/* Operands of one type, and then that type. */
static mlir_type read_operands(reader *r, const expr **operands, int count) {
    for (int i = 0; i < count; i++) {
        if (i)
            needs(r, ",");
        operands[i] = read_operand(r, i ? operands[0]->type : 0);
    }
    return read_colon_type(r);
}

/* The sign of what a division that truncates has cut off: -1, 0 or 1, limited to [low, high]. The
 * passes understand it in this form. */
static const expr *build_truncation_sign(reader *r, const expr *a, const expr *b, int low,
                                         int high) {
    context *c = r->context;
    const expr *rest = build_binary(r->b, REMAINDER, a, b);
    if (is_signed(a->type))
        rest = binary(c, GREATEST,
                      choice(c, binary(c, BELOW, b, constant(c, a->type, 0)),
                             unary(c, NEGATE, a->type, rest), rest),
                      constant(c, a->type, low));
    return binary(c, LEAST, rest, constant(c, a->type, high));
}

static const expr *divide_down(reader *r, const expr *a, const expr *b) {
    const expr *correction = build_truncation_sign(r, a, b, -1, 0);
    return binary(r->context, ADD, build_binary(r->b, DIVIDE, a, b), correction);
}

static const expr *divide_up(reader *r, const expr *a, const expr *b) {
    const expr *correction = build_truncation_sign(r, a, b, 0, 1);
    return binary(r->context, ADD, build_binary(r->b, DIVIDE, a, b), correction);
}

/* ---- arith --------------------------------------------------------------------------------- */

/* The name's last letters say whether it is for floats, and whether integers have no sign. */
static const struct {
    const char *name;
    operation op;
    allfold_op combines;
} binaries[] = {{"addf", ADD, ALLFOLD_SUM},
                {"addi", ADD, ALLFOLD_SUM},
                {"subf", SUBTRACT, 0},
                {"subi", SUBTRACT, 0},
                {"mulf", MULTIPLY, ALLFOLD_PROD},
                {"muli", MULTIPLY, ALLFOLD_PROD},
                {"divf", DIVIDE, 0},
                {"divsi", DIVIDE, 0},
                {"divui", DIVIDE, 0},
                {"floordivsi", DIVIDE, 0},
                {"ceildivsi", DIVIDE, 0},
                {"ceildivui", DIVIDE, 0},
                {"remsi", REMAINDER, 0},
                {"remui", REMAINDER, 0},
                {"andi", AND, ALLFOLD_AND},
                {"ori", OR, ALLFOLD_OR},
                {"xori", XOR, ALLFOLD_XOR},
                {"shli", SHIFT_LEFT, 0},
                {"shrsi", SHIFT_RIGHT, 0},
                {"shrui", SHIFT_RIGHT, 0},
                {"minsi", LEAST, ALLFOLD_MIN},
                {"maxsi", GREATEST, ALLFOLD_MAX},
                {"minui", LEAST, 0},
                {"maxui", GREATEST, 0},
                {"minimumf", LEAST, ALLFOLD_MIN},
                {"maximumf", GREATEST, ALLFOLD_MAX},
                {"minnumf", LEAST, 0},
                {"maxnumf", GREATEST, 0}};

static const expr *read_binary(reader *r, size_t which, ssa *result) {
    context *c = r->context;
    const char *name = binaries[which].name, *end = name + strlen(name);
    const operation op = binaries[which].op;
    const expr *x[2];
    const mlir_type t = read_operands(r, x, 2);
    const allfold_type type = x[0]->type;
    check_type(r, is_float(type) == (end[-1] == 'f') &&
                      (type != ALLFOLD_BOOL || (op >= OR && op <= AND)));
    if (type == t.element && ((x[0] == r->operands[0] && x[1] == r->operands[1]) ||
                              (x[0] == r->operands[1] && x[1] == r->operands[0])))
        result->combines = binaries[which].combines;
    for (int i = 0; i < 2 && !strcmp(end - 2, "ui"); i++)
        x[i] = as_unsigned(r, x[i]);
    const expr *e = name[0] == 'f'   ? divide_down(r, x[0], x[1])
                    : name[0] == 'c' ? divide_up(r, x[0], x[1])
                                     : build_binary(r->b, op, x[0], x[1]);
    for (int i = 0; i < 2 && strstr(name, "numf"); i++)
        e = choice(c, binary(c, UNEQUAL, x[i], x[i]), x[1 - i], e);
    return rounded(r, unary(c, CONVERT, type, e), t);
}

static const expr *read_comparison(reader *r, bool of_floats) {
    static const char *const relations[] = {"eq", "ne", "lt", "le", "gt", "ge"};
    context *c = r->context;
    const char *word = read_word(r), *relation = word + (strlen(word) == 3);
    const expr *x[2];
    needs(r, ",");
    read_operands(r, x, 2);
    check_type(r,
               is_float(x[0]->type) == of_floats && (x[0]->type != ALLFOLD_BOOL || word[0] != 's'));
    const expr *unordered =
        binary(c, OR, binary(c, UNEQUAL, x[0], x[0]), binary(c, UNEQUAL, x[1], x[1]));
    if (of_floats && (!strcmp(word, "uno") || !strcmp(word, "ord")))
        return word[0] == 'u' ? unordered : unary(c, NOT, ALLFOLD_BOOL, unordered);
    for (operation op = EQUAL; op <= AT_LEAST; op++) {
        if (strcmp(relation, relations[op - EQUAL]) != 0)
            continue;
        const expr *e = word[0] == 'u' ? binary(c, op, as_unsigned(r, x[0]), as_unsigned(r, x[1]))
                                       : binary(c, op, x[0], x[1]);
        if (!of_floats || (word[0] == 'u') == (op == UNEQUAL))
            return e;
        return word[0] == 'u' ? binary(c, OR, e, unordered)
                              : binary(c, AND, e, unary(c, NOT, ALLFOLD_BOOL, unordered));
    }
    fail_at(c, r->b->place, "the predicate `%.20s` is not supported", word);
}

static const expr *from_bits(reader *r, allfold_type to, const expr *bits) {
    if (to == value_type(to))
        return unary(r->context, REINTERPRET, to, bits);
    return build_call(r->b, to == ALLFOLD_F16 ? "own_from_f16" : "own_from_bf16", 1, &bits);
}

static const expr *read_constant(reader *r) {
    context *c = r->context;
    if (sees(r, "true") || sees(r, "false"))
        return constant(c, ALLFOLD_BOOL, *read_word(r) == 't');
    const char *start = r->at;
    const bool is_real = start[strspn(start, "-0123456789")] == '.';
    char *end = nullptr;
    const double real = is_real ? read_real(c, start, &end) : 0;
    const int64_t integer = is_real ? 0 : read_integer(r);
    r->at = is_real ? end : r->at;
    const mlir_type t = read_colon_type(r);
    const int size = af_types[t.element].size;
    check_type(r, !t.is_memref && (is_real || start[1] == 'x' || !is_float(t.element)) &&
                      (!is_real || is_float(t.element)));
    if (is_real)
        return rounded(r, real_constant(c, value_type(t.element), real), t);
    if (is_float(t.element))
        return from_bits(r, t.element,
                         constant(c,
                                  size == 8   ? ALLFOLD_U64
                                  : size == 4 ? ALLFOLD_U32
                                              : ALLFOLD_U16,
                                  integer));
    return constant(c, t.element, t.element == ALLFOLD_BOOL ? integer & 1 : integer);
}

static const expr *read_cast(reader *r, const char *name) {
    context *c = r->context;
    const expr *x;
    const mlir_type from = read_operands(r, &x, 1);
    needs(r, "to");
    const allfold_type to = read_type(r).element, wide = value_type(to);
    if (!strcmp(name, "bitcast")) {
        check_type(r, af_types[to].size == af_types[x->type].size && from.element == x->type &&
                          is_float(to) != is_float(x->type) && af_types[to].size >= 4);
        return is_float(to) ? from_bits(r, to, as_unsigned(r, x))
                            : unary(c, CONVERT, to,
                                    unary(c, REINTERPRET, to + ALLFOLD_U8 - ALLFOLD_I8,
                                          build_settled(r->b, x)));
    }
    if (to == ALLFOLD_BOOL && is_float(x->type))
        x = build_cast(r->b, ALLFOLD_I8, x);
    if (to == ALLFOLD_BOOL && is_integer(x->type))
        x = binary(c, AND, x, constant(c, x->type, 1));
    if (x->type == ALLFOLD_BOOL && !strstr(name, "ui"))
        x = unary(c, NEGATE, ALLFOLD_I8, unary(c, CONVERT, ALLFOLD_I8, x));
    x = strstr(name, "ui") ? as_unsigned(r, x) : x;
    if (!strcmp(name, "fptoui") && is_signed(to))
        x = build_cast(r->b, to + ALLFOLD_U8 - ALLFOLD_I8, x);
    check_type(r, to == wide || x->type == wide ||
                      af_types[x->type].size < 4); /* or it would round twice */
    return build_cast(r->b, to, build_cast(r->b, wide, x));
}

static const expr *read_arith(reader *r, const char *name, ssa *result) {
    static const char casts[] = " extf truncf sitofp uitofp fptosi fptoui extsi extui trunci "
                                "index_cast index_castui bitcast ";
    const expr *x[2];
    for (size_t i = 0; i < AF_LENGTH(binaries); i++)
        if (!strcmp(name, binaries[i].name))
            return read_binary(r, i, result);
    if (strstr(casts, say(r->context, " %s ", name)))
        return read_cast(r, name);
    if (!strcmp(name, "cmpf") || !strcmp(name, "cmpi"))
        return read_comparison(r, name[3] == 'f');
    if (!strcmp(name, "select")) {
        const expr *condition = read_operand(r, ALLFOLD_BOOL);
        needs(r, ",");
        read_operands(r, x, 2);
        return choice(r->context, condition, x[0], x[1]);
    }
    if (!strcmp(name, "negf")) {
        read_operands(r, x, 1);
        check_type(r, is_float(x[0]->type));
        return unary(r->context, NEGATE, x[0]->type, x[0]);
    }
    return !strcmp(name, "constant") ? read_constant(r) : nullptr;
}

/* ---- math ---------------------------------------------------------------------------------- */

static const expr *read_math(reader *r, const char *name) {
    static const struct {
        const char *name, *own;
        int count;
        bool is_for_f32;
    } known[] = {{"absf", "abs", 1, false},
                 {"absi", "abs", 1, false},
                 {"ceil", "ceil", 1, false},
                 {"floor", "floor", 1, false},
                 {"trunc", "trunc", 1, false},
                 {"roundeven", "round", 1, false},
                 {"round", "own_round_away", 1, false},
                 {"copysign", "copysign", 2, false},
                 {"sqrt", nullptr, 1, false},
                 {"rsqrt", "rsqrt", 1, false},
                 {"exp", "exp", 1, false},
                 {"expm1", "expm1", 1, false},
                 {"log", "log", 1, false},
                 {"log1p", "log1p", 1, false},
                 {"tanh", "tanh", 1, false},
                 {"powf", "pow", 2, true},
                 {"erf", "erf", 1, true},
                 {"sin", "sin", 1, true},
                 {"cos", "cos", 1, true}};
    for (size_t i = 0; i < AF_LENGTH(known); i++) {
        if (strcmp(name, known[i].name) != 0)
            continue;
        const expr *x[2] = {};
        const mlir_type t = read_operands(r, x, known[i].count);
        check_type(r, !strcmp(name, "absi") ? is_integer(x[0]->type)
                      : known[i].is_for_f32 ? x[0]->type == ALLFOLD_F32
                                            : is_float(x[0]->type));
        if (!strcmp(name, "copysign"))
            x[1] = build_settled(r->b, x[1]);
        return rounded(r,
                       known[i].own ? build_call(r->b, known[i].own, known[i].count, x)
                                    : unary(r->context, ROOT, x[0]->type, x[0]),
                       t);
    }
    return nullptr;
}

/* ---- affine -------------------------------------------------------------------------------- */

static const expr *read_affine_sum(reader *r);

/* factor = "-" factor | "(" sum ")" | number | name */
static const expr *read_affine_factor(reader *r) {
    const place at = spot(r);
    const expr *e = nullptr;
    if (++r->depth > MOST_DEPTH)
        fail_at(r->context, at, "this nests more than %d deep", MOST_DEPTH);
    if (takes(r, "-")) {
        e = unary(r->context, NEGATE, ALLFOLD_I64, read_affine_factor(r));
    } else if (takes(r, "(")) {
        e = read_affine_sum(r);
        needs(r, ")");
    } else if (*r->at >= '0' && *r->at <= '9') {
        e = whole(r->context, read_integer(r));
    }
    const char *name = e ? "" : read_word(r);
    for (const ssa *s = r->scope; s && !e; s = s->outer)
        e = !strcmp(s->name, name) ? s->values.items[0] : nullptr;
    if (!e)
        fail_at(r->context, at, "expected a dimension, a symbol or a number");
    r->depth--;
    return e;
}

/* product = factor {("*" | "floordiv" | "ceildiv" | "mod") factor} */
static const expr *read_affine_product(reader *r) {
    context *c = r->context;
    for (const expr *e = read_affine_factor(r);;) {
        if (takes(r, "*")) {
            e = binary(c, MULTIPLY, e, read_affine_factor(r));
        } else if (takes(r, "floordiv")) {
            e = divide_down(r, e, read_affine_factor(r));
        } else if (takes(r, "ceildiv")) {
            e = divide_up(r, e, read_affine_factor(r));
        } else if (takes(r, "mod")) {
            const expr *divisor = read_affine_factor(r);
            e = binary(c, SUBTRACT, e, binary(c, MULTIPLY, divide_down(r, e, divisor), divisor));
        } else {
            return e;
        }
    }
}

static const expr *read_affine_sum(reader *r) {
    const expr *e = read_affine_product(r);
    for (operation op; (op = takes(r, "+")   ? ADD
                             : takes(r, "-") ? SUBTRACT
                                             : CONSTANT) != CONSTANT;)
        e = binary(r->context, op, e, read_affine_product(r));
    return e;
}

static void bind_affine_names(reader *map, reader *r, const char *opener, const char *closer) {
    const tuple given = takes(r, opener) ? read_indexes(r, closer, nullptr) : (tuple){};
    if (!takes(map, opener) && !given.count)
        return;
    for (int i = 0; i < given.count; i++) {
        bind_name(map, read_word(map))->values = (tuple){1, {given.items[i]}};
        takes(map, ",");
    }
    if (!takes(map, closer))
        fail_at(r->context, r->b->place, "the map takes another number of operands");
}

/* op = ("#" name | "affine_map" "<" map ">") "(" operands ")" ["[" operands "]"] */
static const expr *read_affine(reader *r, operation combination) {
    reader map = *r;
    if (sees(r, "#")) {
        map.at = read_named(r, '#')->map;
    } else {
        needs(r, "affine_map");
        skip_group(r);
    }
    map.scope = nullptr;
    needs(&map, "affine_map<");
    bind_affine_names(&map, r, "(", ")");
    bind_affine_names(&map, r, "[", "]");
    needs(&map, "->");
    needs(&map, "(");
    const expr *e = read_affine_sum(&map);
    while (combination != CONSTANT && takes(&map, ","))
        e = binary(r->context, combination, e, read_affine_sum(&map));
    needs(&map, ")");
    return e;
}

bool read_value_op(reader *r, const char *op, ssa *result) {
    const expr *e = !strncmp(op, "arith.", 6)     ? read_arith(r, op + 6, result)
                    : !strncmp(op, "math.", 5)    ? read_math(r, op + 5)
                    : !strcmp(op, "affine.apply") ? read_affine(r, CONSTANT)
                    : !strcmp(op, "affine.min")   ? read_affine(r, LEAST)
                    : !strcmp(op, "affine.max")   ? read_affine(r, GREATEST)
                                                  : nullptr;
    if (e)
        result->values = (tuple){1, {e}};
    return e;
}
