/* Names and expressions in C. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "compiler/emit/c.h"

const char *c_name(emitter *e, const char *name, int id) {
    if (!e->names[id]) {
        const int earlier = e->name_counts[af_hash_text(0, name) % AF_LENGTH(e->name_counts)]++;
        e->names[id] = earlier ? SAY(e, "%s_%d", name, earlier) : SAY(e, "%s_", name);
    }
    return e->names[id];
}

const char *c_temporary(emitter *e, const char *stem) {
    return SAY(e, "%s%d", stem, ++e->temporaries);
}

const char *c_type(allfold_type type) {
    return say_type(stored_type(type));
}

/* printf would write the locale's decimal point, so the digits are those of an integer. */
static const char *c_real(emitter *e, const expr *x) {
    const double value = real_of(x);
    if (!isfinite(value))
        return SAY(e, "af_as_%s(0x%" PRIx64 "U)", c_type(x->type), x->bits);
    char *digits = (char *)SAY(e, "%#.*e", x->type == ALLFOLD_F32 ? 8 : 16, fabs(value));
    char *exponent = strrchr(digits, 'e'), *end = exponent;
    const char *fraction = digits + 1 + strcspn(digits + 1, "0123456789");
    while (end > fraction + 1 && end[-1] == '0')
        end--;
    const char *number =
        SAY(e, "%c.%.*s%s%s", digits[0], (int)(end - fraction), fraction,
            strcmp(exponent, "e+00") ? exponent : "", x->type == ALLFOLD_F32 ? "f" : "");
    return signbit(value) ? SAY(e, "(-%s)", number) : number;
}

static const char *c_constant(emitter *e, const expr *x) {
    if (is_float(x->type))
        return c_real(e, x);
    if (x->bits < 0x10000 && x->type != ALLFOLD_U32 && x->type != ALLFOLD_U64)
        return SAY(e, "%" PRIu64, x->bits);
    if (is_signed(x->type) && x->magnitude < 0x10000)
        return SAY(e, "(%" PRId64 ")", (int64_t)x->bits);
    return SAY(e, x->type == ALLFOLD_U32 ? "%.0s%#" PRIx64 "U" : "(%s)%#" PRIx64 "U",
               c_type(x->type), x->bits);
}

static const char *c_operand(emitter *e, const expr *x) {
    const bool is_loose = x->op == CHOOSE || operations[x->op].precedence;
    return is_loose ? SAY(e, "(%s)", c_expr(e, x)) : c_expr(e, x);
}

/* A slice's is that of its first element. */
static const char *c_offset(emitter *e, const expr *x, int axes) {
    const char *index = axes && axes <= x->count ? c_operand(e, x->operands[axes - 1]) : "0";
    if (axes <= 1)
        return index;
    const expr *extent = x->array->extents[axes - 1];
    return SAY(e, axes > 2 ? "(%s) * %s%s + %s" : "%s * %s%s + %s", c_offset(e, x, axes - 1),
               extent->op == CONSTANT ? "(i64)" : "", c_operand(e, extent), index);
}

static const char *c_arguments(emitter *e, const expr *x) {
    text t = {.context = e->context};
    for (int i = 0; i < x->count; i++)
        put(&t, "%s%s", i ? ", " : "", c_expr(e, x->operands[i]));
    return text_of(&t);
}

static const char *c_wrapped(emitter *e, allfold_type type, const char *value) {
    return type == ALLFOLD_I16 ? SAY(e, "af_wrap_i16(%s)", value)
                               : SAY(e, "(%s)%s", c_type(type), value);
}

/* C widens small integers, and leaves signed overflow undefined. So what may wrap is done without a
 * sign, and cut back. */
static const char *c_arithmetic(emitter *e, const expr *x) {
    const char *sign = operations[x->op].text;
    const char *first = x->count > 1 ? c_operand(e, x->operands[0]) : "",
               *last = c_operand(e, x->operands[x->count - 1]);
    const int size = af_types[x->type].size;
    const bool overflows = (x->op >= ADD && x->op <= MULTIPLY) || x->op == NEGATE ||
                           x->op == SHIFT_LEFT || x->op == INVERT;
    const char *wide = size == 8 ? "u64" : "u32";
    if (overflows && is_integer(x->type) && may_wrap(x) && (is_signed(x->type) || size < 4))
        return c_wrapped(e, x->type,
                         x->count > 1 ? SAY(e, "((%s)%s %s (%s)%s)", wide, first, sign, wide, last)
                                      : SAY(e, "%s(%s)%s", sign, wide, last));
    const bool could_be_int = x->type == ALLFOLD_I64 && x->count > 1 &&
                              x->operands[0]->op != VARIABLE && x->operands[1]->op != VARIABLE;
    return x->count > 1 ? SAY(e, "%s%s %s %s", could_be_int ? "(i64)" : "", first, sign, last)
                        : SAY(e, "(%s%s)", sign, last);
}

const char *c_expr(emitter *e, const expr *x) {
    switch (x->op) {
    case CONSTANT:
        return c_constant(e, x);
    case VARIABLE:
        return NAME_OF(e, x->variable);
    case LOAD:
        EACH (a, e->aliases, e->alias_count)
            if (are_same(a->element, x))
                return a->text;
        return SAY(e, "%s[%s]", NAME_OF(e, x->array), c_offset(e, x, x->array->axes));
    case CALL:
        return SAY(e, "af_%s(%s)", x->function->name, c_arguments(e, x));
    case CHOOSE:
        return SAY(e, "%s ? %s : %s", c_operand(e, x->operands[0]), c_operand(e, x->operands[1]),
                   c_operand(e, x->operands[2]));
    case CONVERT:
        return is_integer(x->operands[0]->type)
                   ? c_wrapped(e, x->type, c_operand(e, x->operands[0]))
                   : SAY(e, "(%s)%s", c_type(x->type), c_operand(e, x->operands[0]));
    case REINTERPRET:
    case ROOT:
    case LEAST:
    case GREATEST:
        return SAY(e, "af_%s_%s(%s)", operations[x->op].text, c_type(x->type), c_arguments(e, x));
    default:
        return c_arithmetic(e, x);
    }
}

const char *c_bytes(emitter *e, const array *a) {
    const char *bytes = SAY(e, "%d", af_types[a->type].size);
    for (int axis = 0; axis < a->axes; axis++)
        bytes = SAY(e, "af_bytes(%s, %s)", bytes, c_expr(e, a->extents[axis]));
    return bytes;
}
