/* Every kernel, compiled once for each instruction set. The build names the set in AF_ISA, and in
 * AF_ISA_HEADER a header that supplies:
 *
 *     VECTOR_BYTES, and optionally masked load_some and store_some, and a widening load_f16
 *     widen_T, narrow_T     f16 and bf16 to and from f32, f32 to and from f64, to nearest even
 *     replace_nan_T         a given value in place of each NaN
 *     lesser_T              a < b ? a : b, and greater_i16 likewise
 *     add_neighbours_T      a0 + a1, a2 + a3, ..., b0 + b1, ...
 *     store_past_cache      an aligned, non-temporal store; finish_stores orders those before
 * others
 */
#include "fold/kernel/average.h"
#include "fold/kernel/norm.h"
#include "fold/kernel/tree.h"

/* X(in, accumulator, out, op) for each kernel that differs from all others. */
#define ORDERED(X, ...) X(__VA_ARGS__, MIN) X(__VA_ARGS__, MAX)
#define ARITHMETIC(X, ...) X(__VA_ARGS__, SUM) X(__VA_ARGS__, PROD) ORDERED(X, __VA_ARGS__)
#define BITWISE(X, ...) X(__VA_ARGS__, AND) X(__VA_ARGS__, OR) X(__VA_ARGS__, XOR)
#define FOLD_KERNELS(X)                                                                            \
    ARITHMETIC(X, F64, F64, F64)                                                                   \
    ARITHMETIC(X, F64, F64, F32)                                                                   \
    ARITHMETIC(X, F32, F32, F32)                                                                   \
    ARITHMETIC(X, F32, F32, F16)                                                                   \
    ARITHMETIC(X, F32, F32, BF16)                                                                  \
    ARITHMETIC(X, F16, F32, F16)                                                                   \
    ARITHMETIC(X, F16, F32, F32)                                                                   \
    ARITHMETIC(X, BF16, F32, BF16)                                                                 \
    ARITHMETIC(X, BF16, F32, F32)                                                                  \
    ARITHMETIC(X, U8, U8, U8)                                                                      \
    ARITHMETIC(X, U16, U16, U16)                                                                   \
    ARITHMETIC(X, U32, U32, U32)                                                                   \
    ARITHMETIC(X, U64, U64, U64)                                                                   \
    ORDERED(X, I8, I8, I8)                                                                         \
    ORDERED(X, I16, I16, I16)                                                                      \
    ORDERED(X, I32, I32, I32)                                                                      \
    ORDERED(X, I64, I64, I64)                                                                      \
    BITWISE(X, U8, U8, U8)                                                                         \
    BITWISE(X, U16, U16, U16)                                                                      \
    BITWISE(X, U32, U32, U32)                                                                      \
    BITWISE(X, U64, U64, U64)                                                                      \
    BITWISE(X, BOOL, BOOL, BOOL)

/* GCC copies the whole of an inlined function before it folds constant arguments. So the choice of
 * the float sums' many loops is a constant expression here, and no other kernel copies them. */
#define IS_FLOAT_SUM(IN, OP) (ALLFOLD_##IN <= ALLFOLD_BF16 && ALLFOLD_##OP == ALLFOLD_SUM)
#define DEFINE_FOLD(IN, ACCUMULATOR, OUT, OP)                                                      \
    static void fold_##IN##_##OP##_##OUT(const af_pass *pass) {                                    \
        const variant v = {ALLFOLD_##IN, ALLFOLD_##ACCUMULATOR, ALLFOLD_##OUT, ALLFOLD_##OP};      \
        const size_t count = pass->count;                                                          \
        const shape s = get_shape(v, pass);                                                        \
        const operands o = get_operands(v, s, pass);                                               \
        size_t at = 0;                                                                             \
        if (count >= block_length(v.accumulator))                                                  \
            at = IS_FLOAT_SUM(IN, OP) ? fold_float_sum_blocks(v, s, &o, count)                     \
                                      : fold_blocks_by_shape(v, s, &o, count);                     \
        if (at < count)                                                                            \
            fold_block(v, s, &o, at, count - at, false);                                           \
    }
FOLD_KERNELS(DEFINE_FOLD)

#define FOLD_KEY(in, op, out) (((in) * AF_OPS + (op)) * AF_TYPES + (out))
#define FOLD_CASE(IN, ACCUMULATOR, OUT, OP)                                                        \
    case FOLD_KEY(ALLFOLD_##IN, ALLFOLD_##OP, ALLFOLD_##OUT):                                      \
        return fold_##IN##_##OP##_##OUT;

static af_fold_kernel *find_fold(allfold_type in, allfold_op op, allfold_type out) {
    if (op == ALLFOLD_AVG)
        op = ALLFOLD_SUM;
    if (in == ALLFOLD_BOOL && op < ALLFOLD_AND)
        op = op == ALLFOLD_SUM || op == ALLFOLD_MAX ? ALLFOLD_OR : ALLFOLD_AND;
    if (in >= ALLFOLD_I8 && in <= ALLFOLD_I64 && op != ALLFOLD_MIN && op != ALLFOLD_MAX)
        in = out = in + (ALLFOLD_U8 - ALLFOLD_I8);
    switch (FOLD_KEY(in, op, out)) {
        FOLD_KERNELS(FOLD_CASE)
    default:
        return nullptr;
    }
}

#define DEFINE_NORM(TYPE)                                                                          \
    static void norm_##TYPE(const af_row *row) {                                                   \
        norm_row(ALLFOLD_##TYPE, row);                                                             \
    }
#define NORM_ENTRY(TYPE) [ALLFOLD_##TYPE] = norm_##TYPE,
#define NORM_KERNELS(X) X(F64) X(F32) X(F16) X(BF16)
NORM_KERNELS(DEFINE_NORM)

static af_norm_kernel *find_norm(allfold_type type) {
    static af_norm_kernel *const kernels[AF_TYPES] = {NORM_KERNELS(NORM_ENTRY)};
    return kernels[type];
}

static void stream(void *to, const void *from, size_t bytes) {
    const size_t head = af_min(-(uintptr_t)to % AF_LINE, bytes);
    const size_t end = head + (bytes - head) / AF_LINE * AF_LINE;
    memcpy(to, from, head);
    for (size_t at = head; at < end; at += VECTOR_BYTES) {
        bits value;
        memcpy(&value, (const char *)from + at, VECTOR_BYTES);
        store_past_cache((char *)to + at, value);
    }
    memcpy((char *)to + end, (const char *)from + end, bytes - end);
    finish_stores();
}

#define TEXT(name) #name
#define DEFINE_ISA_NAMED(name)                                                                     \
    const af_isa af_isa_##name = {TEXT(name),  find_fold,         find_norm, find_integer_add,     \
                                  find_divide, find_pair_average, stream}
#define DEFINE_ISA(name) DEFINE_ISA_NAMED(name)
DEFINE_ISA(AF_ISA);
