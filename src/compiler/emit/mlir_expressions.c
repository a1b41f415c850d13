/* Types and expressions in MLIR. */
#include <inttypes.h>

#include "compiler/emit/mlir.h"

const char *mlir_name(mlir_writer *w) {
    return TEXT(w, "%%%d", w->count++);
}

const char *mlir_op(mlir_writer *w, const char *what) {
    const char *name = mlir_name(w);
    WRITE(w, "%s = %s", name, what);
    return name;
}

const char *mlir_type(allfold_type type) {
    static const char *const integers[] = {"i8", "i16", "i32", "i64"};
    return type == ALLFOLD_BOOL ? "i1"
           : is_float(type)     ? af_types[type].name
                                : integers[af_log2(af_types[type].size)];
}

const char *mlir_memref(mlir_writer *w, const array *a, const char *space) {
    text t = {.context = w->context};
    for (int axis = 0; axis < a->axes; axis++)
        if (a->extents[axis]->op == CONSTANT)
            put(&t, "%" PRIu64 "x", a->extents[axis]->bits);
        else
            put(&t, "?x");
    return TEXT(w, "memref<%s%s%s>", text_of(&t),
                mlir_type(a->type == ALLFOLD_BOOL ? ALLFOLD_U8 : a->type), space);
}

const char *mlir_index(mlir_writer *w, const expr *x) {
    return OP(w, "arith.index_cast %s : i64 to index", mlir_expr(w, x));
}

const char *mlir_element(mlir_writer *w, const expr *x) {
    text t = {.context = w->context};
    for (int i = 0; i < x->count; i++)
        put(&t, "%s%s", i ? ", " : "", mlir_index(w, x->operands[i]));
    return TEXT(w, "%s[%s] : %s", w->values[x->array->id], text_of(&t), w->types[x->array->id]);
}

const char *mlir_operator(mlir_writer *w, operation op, allfold_type type) {
    static const char *const names[][3] = {/* for floats, with a sign, and without */
                                           [LEAST] = {"", "minsi", "minui"},
                                           [GREATEST] = {"", "maxsi", "maxui"},
                                           [EQUAL] = {"cmpf oeq,", "cmpi eq,", "cmpi eq,"},
                                           [UNEQUAL] = {"cmpf une,", "cmpi ne,", "cmpi ne,"},
                                           [BELOW] = {"cmpf olt,", "cmpi slt,", "cmpi ult,"},
                                           [AT_MOST] = {"cmpf ole,", "cmpi sle,", "cmpi ule,"},
                                           [ABOVE] = {"cmpf ogt,", "cmpi sgt,", "cmpi ugt,"},
                                           [AT_LEAST] = {"cmpf oge,", "cmpi sge,", "cmpi uge,"},
                                           [OR] = {"", "ori", "ori"},
                                           [XOR] = {"", "xori", "xori"},
                                           [AND] = {"", "andi", "andi"},
                                           [SHIFT_LEFT] = {"", "shli", "shli"},
                                           [SHIFT_RIGHT] = {"", "shrsi", "shrui"},
                                           [ADD] = {"addf", "addi", "addi"},
                                           [SUBTRACT] = {"subf", "subi", "subi"},
                                           [MULTIPLY] = {"mulf", "muli", "muli"},
                                           [DIVIDE] = {"divf", "divsi", "divui"},
                                           [REMAINDER] = {"remf", "remsi", "remui"}};
    return TEXT(w, "arith.%s", names[op][is_float(type) ? 0 : is_signed(type) ? 1 : 2]);
}

/* A float is given by its bits. */
static const char *write_constant(mlir_writer *w, allfold_type type, uint64_t bits) {
    const int spare = 64 - 8 * af_types[type].size;
    if (type == ALLFOLD_BOOL)
        return OP(w, "arith.constant %s", bits ? "true" : "false");
    return is_float(type) ? OP(w, "arith.constant 0x%" PRIX64 " : %s", bits, mlir_type(type))
                          : OP(w, "arith.constant %" PRId64 " : %s",
                               (int64_t)(bits << spare) >> spare, mlir_type(type));
}

static const char *write_conversion(mlir_writer *w, const expr *x, const char *value) {
    const allfold_type from = x->operands[0]->type, to = x->type;
    const int gain = from == ALLFOLD_BOOL ? 1 : af_types[to].size - af_types[from].size;
    const char *name = x->op == REINTERPRET             ? "bitcast"
                       : is_float(from) && is_float(to) ? (gain > 0 ? "extf" : "truncf")
                       : is_float(from)                 ? (is_signed(to) ? "fptosi" : "fptoui")
                       : is_float(to)                   ? (is_signed(from) ? "sitofp" : "uitofp")
                       : gain > 0                       ? (is_signed(from) ? "extsi" : "extui")
                       : gain < 0                       ? "trunci"
                                                        : nullptr;
    return name ? OP(w, "arith.%s %s : %s to %s", name, value, mlir_type(from), mlir_type(to))
                : value;
}

static const char *write_choice(mlir_writer *w, const expr *x) {
    const char *type = mlir_type(x->type);
    const char *result = OP(w, "scf.if %s -> %s {", mlir_expr(w, x->operands[0]), type);
    for (int side = 1; side <= 2; side++) {
        WRITE(w, "scf.yield %s : %s", mlir_expr(w, x->operands[side]), type);
        WRITE(w, side == 1 ? "} else {" : "}");
    }
    return result;
}

static const char *write_call(mlir_writer *w, const expr *x) {
    text values = {.context = w->context}, types = values;
    for (int i = 0; i < x->count; i++) {
        put(&values, "%s%s", i ? ", " : "", mlir_expr(w, x->operands[i]));
        put(&types, "%s%s", i ? ", " : "", mlir_type(x->operands[i]->type));
    }
    return OP(w, "func.call @allfold.%s(%s) : (%s) -> %s", x->function->name, text_of(&values),
              text_of(&types), mlir_type(x->type));
}

static const char *write_load(mlir_writer *w, const expr *x) {
    const char *value = OP(w, "memref.load %s", mlir_element(w, x));
    return is_float(x->array->type) && !is_float(x->type)
               ? OP(w, "arith.bitcast %s : %s to i16", value, mlir_type(x->array->type))
               : value;
}

static const char *write_operation(mlir_writer *w, const expr *x) {
    const allfold_type type = x->operands[0]->type;
    const char *a = mlir_expr(w, x->operands[0]), *name = mlir_type(type);
    if (x->op == CONVERT || x->op == REINTERPRET)
        return write_conversion(w, x, a);
    if (x->op == ROOT || (x->op == NEGATE && is_float(type)))
        return OP(w, "%s %s : %s", x->op == ROOT ? "math.sqrt" : "arith.negf", a, name);
    if (x->count == 1)
        return OP(w, "arith.%s %s, %s : %s", x->op == NEGATE ? "subi" : "xori",
                  write_constant(w, type, x->op == NEGATE ? 0 : UINT64_MAX), a, name);
    const char *b = mlir_expr(w, x->operands[1]);
    return OP(w, "%s %s, %s : %s", mlir_operator(w, x->op, type), a, b, name);
}

const char *mlir_expr(mlir_writer *w, const expr *x) {
    switch (x->op) {
    case CONSTANT:
        return write_constant(w, x->type, x->bits);
    case VARIABLE:
        return w->types[x->variable->id] ? OP(w, "memref.load %s[] : %s",
                                              w->values[x->variable->id], w->types[x->variable->id])
                                         : w->values[x->variable->id];
    case LOAD:
        return write_load(w, x);
    case CALL:
        return write_call(w, x);
    case CHOOSE:
        return write_choice(w, x);
    default:
        return write_operation(w, x);
    }
}
