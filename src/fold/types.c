#include "fold/types.h"

size_t allfold_type_size(allfold_type type) {
    return af_is_type(type) ? af_types[type].size : 0;
}

allfold_type af_get_sum_type(allfold_type type, uint64_t input_count) {
    if (input_count <= 1)
        return type;
    const int carry_bits = 64 - __builtin_clzll(input_count - 1);
    const int bits = 8 * af_types[type].size + !af_is_signed(type) + carry_bits;
    return bits <= 16 ? ALLFOLD_I16 : bits <= 32 ? ALLFOLD_I32 : bits <= 64 ? ALLFOLD_I64 : AF_I128;
}

allfold_status af_check_type(allfold_type type) {
    if (!af_is_type(type))
        return af_bad_argument("type is %d, which is no allfold_type", (int)type);
    return ALLFOLD_OK;
}

allfold_status af_check_op(allfold_type type, allfold_op op) {
    if (af_has_op(type, op))
        return ALLFOLD_OK;
    AF_TRY(af_check_type(type));
    if (op == ALLFOLD_CUSTOM)
        return af_bad_argument("ALLFOLD_CUSTOM needs an allfold_call with `combine` set");
    if (op == 0 || (unsigned)op >= AF_OPS)
        return af_bad_argument("op is %d, which is no allfold_op", (int)op);
    return af_bad_argument("the operator %s has no meaning for %s", af_ops[op].name,
                           af_types[type].name);
}
