/* The reference that every target is tested against. It runs all in order, and folds by the
 * contract's own recursion. A value is its bits. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/ir.h"

typedef union real {
    uint64_t bits;
    double wide;
    float narrow;
} real;

static double real_from(allfold_type type, uint64_t bits) {
    const real r = {bits};
    return type == ALLFOLD_F32 ? r.narrow : r.wide;
}

/* An f64 has more than twice the digits of an f32, so rounding twice does no harm. */
static uint64_t bits_from(allfold_type type, double value) {
    real r = {.wide = value};
    if (type == ALLFOLD_F32)
        r.narrow = (float)value;
    return wrap_to(type, r.bits);
}

/* ---- Expressions --------------------------------------------------------------------------- */

static bool compare(operation op, bool below, bool equal, bool above) {
    return op == UNEQUAL ? !equal
                         : (below && (op == BELOW || op == AT_MOST)) ||
                               (above && (op == ABOVE || op == AT_LEAST)) ||
                               (equal && (op == EQUAL || op == AT_MOST || op == AT_LEAST));
}

static uint64_t on_reals(operation op, allfold_type type, double a, double b) {
    if (is_comparison(op))
        return compare(op, a<b, a == b, a> b);
    return bits_from(type, op == ADD        ? a + b
                           : op == SUBTRACT ? a - b
                           : op == MULTIPLY ? a * b
                           : op == DIVIDE   ? a / b
                           : op == NEGATE   ? -a
                                            : sqrt(a));
}

static uint64_t on_integers(operation op, allfold_type type, uint64_t a, uint64_t b) {
    const __int128 x = is_signed(type) ? (__int128)(int64_t)a : a,
                   y = is_signed(type) ? (__int128)(int64_t)b : b;
    switch (op) {
    case NEGATE:
        return -a;
    case INVERT:
        return ~a;
    case NOT:
        return !a;
    case LEAST:
        return x < y ? a : b;
    case GREATEST:
        return x > y ? a : b;
    case OR:
        return a | b;
    case XOR:
        return a ^ b;
    case AND:
        return a & b;
    case SHIFT_LEFT:
        return a << b;
    case SHIFT_RIGHT:
        return (uint64_t)(x >> b);
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case MULTIPLY:
        return a * b;
    case DIVIDE:
        return y ? (uint64_t)(x / y) : 0;
    case REMAINDER:
        return y ? (uint64_t)(x % y) : 0;
    default:
        return compare(op, x<y, x == y, x> y);
    }
}

static uint64_t convert(allfold_type to, allfold_type from, uint64_t bits) {
    if (is_float(from)) {
        const double value = real_from(from, bits);
        return is_float(to)    ? bits_from(to, value)
               : is_signed(to) ? (uint64_t)(int64_t)value
                               : (uint64_t)value;
    }
    if (to == ALLFOLD_F32) /* here rounding twice would */
        return bits_from(to, is_signed(from) ? (float)(int64_t)bits : (float)bits);
    return to == ALLFOLD_F64 ? bits_from(to, is_signed(from) ? (double)(int64_t)bits : (double)bits)
                             : bits;
}

static uint64_t operate(const expr *e, const uint64_t *given) {
    const allfold_type from = e->operands[0]->type;
    return wrap_to(e->type, e->op == REINTERPRET ? given[0]
                            : e->op == CONVERT   ? convert(e->type, from, given[0])
                            : is_float(from)     ? on_reals(e->op, from, real_from(from, given[0]),
                                                            real_from(from, given[1]))
                                                 : on_integers(e->op, from, given[0], given[1]));
}

static void run(interpreter *in, const stmt *list, uint64_t *results);

/* An index out of range is a fault of the compiler's, which took a check away. */
static char *address_of(interpreter *in, const stmt *s, const expr *e, bool writes) {
    const array *a = e->array;
    int64_t offset = 0;
    for (int axis = 0; axis < a->axes; axis++) {
        const uint64_t extent = value_of(in, s, a->extents[axis]),
                       index = value_of(in, s, e->operands[axis]);
        if (index >= extent)
            fail_with(in->context, ALLFOLD_ERROR_SYSTEM, "an unchecked index of %s is out of range",
                      a->name);
        offset = (int64_t)(offset * extent + index);
    }
    if (in->watch)
        in->watch(in, s, e, offset, writes);
    char *start = (char *)(uintptr_t)in->values[a->id]; /* NOLINT(*int-to-ptr) */
    return start + offset * af_types[a->type].size;
}

static uint64_t read_at(const char *address, allfold_type type) {
    uint64_t bits = 0;
    memcpy(&bits, address, af_types[type].size);
    return wrap_to(type, bits);
}

uint64_t value_of(interpreter *in, const stmt *s, const expr *e) {
    if (e->op == CONSTANT || e->op == VARIABLE)
        return e->op == CONSTANT ? e->bits : in->values[e->variable->id];
    if (e->op == LOAD)
        return read_at(address_of(in, s, e, false), e->type);
    if (e->op == CHOOSE)
        return value_of(in, s, e->operands[value_of(in, s, e->operands[0]) ? 1 : 2]);
    uint64_t given[MOST_AXES] = {};
    for (int i = 0; i < e->count; i++)
        given[i] = value_of(in, s, e->operands[i]);
    if (e->op == CALL) {
        for (int i = 0; i < e->count; i++)
            in->values[e->function->parameters[i].scalar->id] = given[i];
        run(in, e->function->body, given);
        return given[0];
    }
    return operate(e, given);
}

uint64_t evaluate(const expr *e, const variable *const *variables, const uint64_t *values) {
    uint64_t given[3] = {};
    for (int i = 0; i < e->count; i++)
        given[i] = evaluate(e->operands[i], variables, values);
    while (e->op == VARIABLE && *variables++ != e->variable)
        values++;
    return e->op == CONSTANT   ? e->bits
           : e->op == VARIABLE ? *values
           : e->op == CHOOSE   ? given[given[0] ? 1 : 2]
                               : operate(e, given);
}

/* ---- Folds --------------------------------------------------------------------------------- */

static void values_of(interpreter *in, const stmt *s, int first, int count, uint64_t *results) {
    for (int i = 0; i < count; i++)
        results[i] = value_of(in, s, s->values[first + i]);
}

static void fold_range(interpreter *in, const stmt *s, int64_t first, int64_t count,
                       uint64_t *results) {
    const fold *f = s->fold;
    if (count == 1) {
        for (int i = f->index_count - 1; i >= 0; i--) {
            const int64_t bound = (int64_t)value_of(in, s, f->indexes[i]->bound);
            in->values[f->indexes[i]->id] =
                first % bound; /* NOLINT(*DivideZero): there is a pass */
            first /= bound;
        }
        run(in, s->body, nullptr);
        values_of(in, s, 0, f->width, results);
        return;
    }
    const int64_t half = (int64_t)1 << (63 - __builtin_clzll(count - 1));
    uint64_t right[MOST_ITEMS] = {};
    fold_range(in, s, first, half, results);
    fold_range(in, s, first + half, count - half, right);
    for (int i = 0; i < f->width; i++) {
        in->values[f->left[i]->id] = results[i];
        in->values[f->right[i]->id] = right[i];
    }
    run(in, s->otherwise, nullptr);
    values_of(in, s, 2 * f->width, f->width, results);
}

static void reduce_ranks(interpreter *in, void *data, size_t count, allfold_type type,
                         allfold_op op) {
    const allfold_status status =
        in->comm ? allfold_allreduce(in->comm, data, data, count, type, op) : ALLFOLD_OK;
    if (status != ALLFOLD_OK)
        fail_with(in->context, status, "%s", allfold_last_error());
}

static void run_fold(interpreter *in, const stmt *s) {
    const fold *f = s->fold;
    uint64_t results[MOST_ITEMS] = {};
    int64_t count = 1;
    for (int i = 0; i < f->index_count; i++) {
        const int64_t bound = (int64_t)value_of(in, s, f->indexes[i]->bound);
        if (__builtin_mul_overflow(count, bound > 0 ? bound : 0, &count))
            count = INT64_MAX;
    }
    if (count)
        fold_range(in, s, 0, count, results);
    else
        values_of(in, s, f->width, f->width, results);
    for (int i = 0; i < f->width; i++) {
        if (!f->index_count)
            reduce_ranks(in, &results[i], 1, f->results[i]->type, f->ops[i]);
        in->values[f->results[i]->id] = wrap_to(f->results[i]->type, results[i]);
    }
}

/* ---- Statements ---------------------------------------------------------------------------- */

static void store(interpreter *in, const stmt *s) {
    const allfold_type type = s->values[0]->type;
    uint64_t bits = value_of(in, s, s->values[1]);
    char *address = address_of(in, s, s->values[0], true);
    if (s->op)
        bits = on_integers(operation_of_atomic(s), type, read_at(address, type), bits);
    memcpy(address, &bits, af_types[type].size);
}

static void check(interpreter *in, const stmt *s) {
    int64_t given[3];
    values_of(in, s, 0, 3, (uint64_t *)given);
    if (given[2] && (given[0] < 0 || given[0] >= given[1]))
        fail_with(in->context, ALLFOLD_ERROR_ARGUMENT, "%s: %s", say_place(in->context, s->place),
                  s->message);
}

size_t bytes_of(interpreter *in, const array *a) {
    size_t bytes = af_types[a->type].size;
    for (int axis = 0; axis < a->axes; axis++) {
        const int64_t extent = (int64_t)value_of(in, nullptr, a->extents[axis]);
        if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes) || bytes >> EXTENT_BITS)
            fail_with(in->context, ALLFOLD_ERROR_ARGUMENT, "%s has an extent of %" PRId64, a->name,
                      extent);
    }
    return bytes;
}

/* Its size is the same each time, and so is its memory. */
static void declare(interpreter *in, const array *a) {
    const size_t bytes = bytes_of(in, a);
    if (!in->values[a->id])
        in->values[a->id] = (uintptr_t)reserve(in->context, bytes + 1, 1);
    const int filling = a->needs_no_zeros ? 0xa5 : 0;             /* so that a wrong claim shows */
    memset((void *)(uintptr_t)in->values[a->id], filling, bytes); /* NOLINT(*int-to-ptr) */
}

static void run(interpreter *in, const stmt *list, uint64_t *results) {
    for (const stmt *s = list; s; s = s->next) {
        if (in->delegate && (s->kind == LAUNCH || s->kind == DECLARE || s->kind == ALLREDUCE)) {
            in->delegate(in, s);
            continue;
        }
        switch (s->kind) {
        case LAUNCH:
            run(in, s->body, nullptr);
            break;
        case LET:
        case ASSIGN:
            values_of(in, s, 0, 1, &in->values[s->variable->id]);
            break;
        case STORE:
            store(in, s);
            break;
        case CHECK:
            check(in, s);
            break;
        case IF:
            run(in, value_of(in, s, s->values[0]) ? s->body : s->otherwise, nullptr);
            break;
        case FOR:
            for (int64_t i = 0, end = (int64_t)value_of(in, s, s->variable->bound); i < end; i++) {
                in->values[s->variable->id] = i;
                run(in, s->body, nullptr);
            }
            break;
        case FOLD:
            run_fold(in, s);
            break;
        case DECLARE:
            declare(in, s->array);
            break;
        case CALL_C:
            fail_with(in->context, ALLFOLD_ERROR_UNSUPPORTED, "the interpreter cannot call %s",
                      s->callee->name);
        case RETURN:
            values_of(in, s, 0, results ? s->count : 0, results);
            break;
        case BARRIER:
            if (in->watch)
                in->watch(in, s, nullptr, 0, false);
            break;
        case ALLREDUCE:
            reduce_ranks(in, (void *)(uintptr_t)in->values[s->array->id], /* NOLINT(*int-to-ptr) */
                         value_of(in, s, s->values[0]), s->array->type, s->op);
            break;
        }
    }
}

void interpret(interpreter *in, const function *kernel, uint64_t *results) {
    for (int i = 0; i < kernel->parameter_count && !in->delegate; i++)
        if (kernel->parameters[i].array && kernel->parameters[i].array->role == OUT)
            declare(in, kernel->parameters[i].array);
    run(in, kernel->body, results);
}
