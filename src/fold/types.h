/* What is known of each type and operator. The tables are static, so that a constant index folds
 * away in the kernels. Row 0 stands for "none". */
#pragma once

#include "base/error.h"

enum { AF_FLOAT = 1, AF_INTEGER = 2, AF_TRUTH = 4 };
enum { AF_TYPES = ALLFOLD_BOOL + 1, AF_OPS = ALLFOLD_CUSTOM + 1 };

/* Not public: only the partial sums of integer averages have this type. */
constexpr allfold_type AF_I128 = (allfold_type)AF_TYPES;

static const struct af_type_facts {
    const char *name;
    uint8_t size, class;
    uint8_t accumulator;
} af_types[AF_TYPES + 1] = {
    {.name = "none"},
    [AF_I128] = {"i128", 16, AF_INTEGER, AF_I128},
#define AF_TYPE(NAME, text, bytes, class, ACCUMULATOR)                                             \
    [ALLFOLD_##NAME] = {text, bytes, class, ALLFOLD_##ACCUMULATOR},
#include "fold/types.def"
};

static const struct af_op_facts {
    const char *name;
    uint8_t classes;
} af_ops[AF_OPS] = {
    {.name = "none"},
#define AF_OP(NAME, text, classes) [ALLFOLD_##NAME] = {text, classes},
#include "fold/ops.def"
};

static inline bool af_is_type(allfold_type type) {
    return type > 0 && (int)type < AF_TYPES;
}

static inline bool af_has_op(allfold_type type, allfold_op op) {
    return af_is_type(type) && (unsigned)op < AF_OPS && (af_ops[op].classes & af_types[type].class);
}

static inline bool af_narrows(allfold_type type, allfold_type out) {
    return (type == ALLFOLD_F64 && out == ALLFOLD_F32) ||
           (type == ALLFOLD_F32 && (out == ALLFOLD_F16 || out == ALLFOLD_BF16));
}

static inline bool af_is_signed(allfold_type integer) {
    return (integer >= ALLFOLD_I8 && integer <= ALLFOLD_I64) || integer == AF_I128;
}

static inline bool af_is_integer_average(allfold_type type, allfold_op op) {
    return op == ALLFOLD_AVG && af_types[type].class == AF_INTEGER;
}

/* The narrowest signed type that holds the sum of any `input_count` integers of `type`, or `type`
 * for one input. */
allfold_type af_get_sum_type(allfold_type type, uint64_t input_count);

/* The type of the unrounded partial results of a fold over `input_count` inputs in all. */
static inline allfold_type af_get_partial_type(allfold_type type, allfold_op op,
                                               uint64_t input_count) {
    return af_is_integer_average(type, op) ? af_get_sum_type(type, input_count)
                                           : af_types[type].accumulator;
}

/* The type in which one pass computes. An integer average without a divisor makes partial sums,
 * whose type is `out`. */
static inline allfold_type af_get_accumulator_type(allfold_type in, allfold_op op, allfold_type out,
                                                   uint64_t divisor) {
    return af_is_integer_average(in, op) ? af_get_sum_type(out, divisor) : af_types[in].accumulator;
}

allfold_status af_check_type(allfold_type type);
allfold_status af_check_op(allfold_type type, allfold_op op);
