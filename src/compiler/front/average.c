/* fold(avg). An integer average is exact: each value is cut into unsigned digits whose sums cannot
 * overflow 64 bits, and a long division of those sums gives the quotient. */
#include <math.h>
#include <string.h>

#include "compiler/front/build.h"

/* A step of the division needs count * 2^(digit bits + 1) <= 2^64. */
enum { SMALL_COUNT_BITS = 31, MAX_COUNT_BITS = 47, MAX_DIGITS = 4 };

/* The leaves of all sums, or their results. */
typedef struct term_list {
    int count;
    const expr *items[MOST_ITEMS * MAX_DIGITS];
} term_list;

/* The number of leaves, computed in `type`. */
static const expr *count_leaves(builder *b, const fold *f, allfold_type type) {
    context *c = b->context;
    const expr *count =
        unary(c, CONVERT, type, f->index_count ? whole(c, 1) : b->function->ranks->use);
    for (int i = 0; i < f->index_count; i++)
        count =
            binary(c, MULTIPLY, count,
                   unary(c, CONVERT, type, binary(c, GREATEST, f->indexes[i]->bound, whole(c, 0))));
    return count;
}

/* XOR with this maps the type's values to unsigned ones in the same order, and back. */
static const expr *make_sign_bit(context *c, allfold_type type) {
    return constant(c, type, is_signed(type) ? 1ULL << (8 * af_types[type].size - 1) : 0);
}

static int count_digits(allfold_type type, int digit_bits) {
    return (int)af_divide_up(8 * (size_t)af_types[type].size, digit_bits);
}

/* Appends the digits of `value`, the most significant first. */
static void append_digits(context *c, term_list *terms, const expr *value, int digit_bits) {
    const allfold_type type = value->type;
    if (is_signed(type))
        value = unary(c, CONVERT, type + ALLFOLD_U8 - ALLFOLD_I8,
                      binary(c, XOR, value, make_sign_bit(c, type)));
    value = unary(c, CONVERT, ALLFOLD_U64, value);
    for (int digit = count_digits(type, digit_bits) - 1; digit >= 0; digit--)
        terms->items[terms->count++] = binary(
            c, AND,
            binary(c, SHIFT_RIGHT, value, constant(c, ALLFOLD_U64, (uint64_t)digit * digit_bits)),
            constant(c, ALLFOLD_U64, (1ULL << digit_bits) - 1));
}

/* Replaces each term by its sum. Terms that one fold has no room for go to copies of it, which is
 * sound since a fold's body has no effect. */
static void sum_terms(builder *b, const stmt *model, term_list *terms) {
    allfold_op sums[MOST_ITEMS];
    for (int i = 0; i < MOST_ITEMS; i++)
        sums[i] = ALLFOLD_SUM;
    for (int first = 0; first < terms->count; first += MOST_ITEMS) {
        tuple leaves = {.count = (int)af_min(terms->count - first, MOST_ITEMS)};
        stmt *s = copy_alone(b->context, model);
        s->values = &terms->items[first], s->count = leaves.count;
        if (first + MOST_ITEMS < terms->count)
            s = copy_list(b->context, s);
        memcpy(leaves.items, s->values, leaves.count * sizeof(expr *));
        memcpy(&terms->items[first], build_fold(b, s, leaves, sums).items,
               leaves.count * sizeof(expr *));
    }
}

/* The long division rounds down, so an inexact negative quotient is one too small. */
static const expr *divide_digit_sums(builder *b, allfold_type type, const expr *const *sums,
                                     int digit_bits, const expr *divisor) {
    context *c = b->context;
    const expr *zero = constant(c, ALLFOLD_U64, 0), *quotient = zero, *remainder = zero;
    const expr *shift = constant(c, ALLFOLD_U64, digit_bits);
    for (int i = 0; i < count_digits(type, digit_bits); i++) {
        const expr *dividend = build_let(
            b, "dividend", binary(c, ADD, binary(c, SHIFT_LEFT, remainder, shift), sums[i]));
        const expr *digit = build_let(b, "digit", binary(c, DIVIDE, dividend, divisor));
        quotient = binary(c, ADD, binary(c, SHIFT_LEFT, quotient, shift), digit);
        remainder = binary(c, SUBTRACT, dividend, binary(c, MULTIPLY, digit, divisor));
    }
    quotient = unary(c, CONVERT, type, quotient);
    if (!is_signed(type))
        return quotient;
    quotient = build_let(b, "quotient", binary(c, XOR, quotient, make_sign_bit(c, type)));
    const expr *is_too_small = binary(c, AND, binary(c, BELOW, quotient, constant(c, type, 0)),
                                      binary(c, UNEQUAL, remainder, zero));
    return binary(c, ADD, quotient, unary(c, CONVERT, type, is_too_small));
}

/* Checks the number of leaves of an integer average, and returns it as a divisor. */
static const expr *build_divisor(builder *b, const fold *f, const expr *count, bool is_small) {
    context *c = b->context;
    build_check_not_empty(b, f, "this is the average of no integers");
    if (!is_small)
        build_check_that(b,
                         binary(c, BELOW, count_leaves(b, f, ALLFOLD_F64),
                                real_constant(c, ALLFOLD_F64, ldexp(1, MAX_COUNT_BITS))),
                         say(c, "this is the average of 2^%d or more integers", MAX_COUNT_BITS));
    return build_let(b, "count",
                     unary(c, CONVERT, ALLFOLD_U64, binary(c, GREATEST, count, whole(c, 1))));
}

tuple build_average(builder *b, stmt *s, tuple leaves) {
    context *c = b->context;
    const expr *count = count_leaves(b, s->fold, ALLFOLD_I64), *divisor = nullptr;
    const bool is_small = is_over_ranks(s) || count->magnitude <= ldexp(1, SMALL_COUNT_BITS);
    const int digit_bits = 63 - (is_small ? SMALL_COUNT_BITS : MAX_COUNT_BITS);
    term_list terms = {};
    stmt **outer = build_into(b, &s->body);
    for (int i = 0; i < leaves.count; i++) {
        if (is_float(leaves.items[i]->type))
            terms.items[terms.count++] = leaves.items[i];
        else
            append_digits(c, &terms, build_let(b, "leaf", leaves.items[i]), digit_bits);
    }
    build_back(b, outer);
    for (int i = 0; i < leaves.count && !divisor; i++)
        if (is_integer(leaves.items[i]->type))
            divisor = build_divisor(b, s->fold, count, is_small);
    sum_terms(b, s, &terms);

    tuple averages = {.count = leaves.count};
    const expr *const *sums = terms.items;
    for (int i = 0; i < leaves.count; i++) {
        const allfold_type type = leaves.items[i]->type;
        averages.items[i] = is_float(type)
                                ? binary(c, DIVIDE, *sums, unary(c, CONVERT, type, count))
                                : divide_digit_sums(b, type, sums, digit_bits, divisor);
        sums += is_float(type) ? 1 : count_digits(type, digit_bits);
    }
    return averages;
}
