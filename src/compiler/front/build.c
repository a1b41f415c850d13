#include "compiler/front/build.h"

#include <math.h>
#include <string.h>

/* ---- Statements ---------------------------------------------------------------------------- */

static stmt *add(builder *b, stmt *s) {
    *b->tail = s;
    b->tail = &s->next;
    return s;
}

stmt *build(builder *b, stmt_kind kind, int count, const expr *const *values) {
    return add(b, new_stmt(b->context, kind, b->place, count, values));
}

stmt **build_into(builder *b, stmt **list) {
    if (++b->nesting > MOST_NESTING)
        fail_at(b->context, b->place, "loops, folds and conditions nest more than %d deep",
                MOST_NESTING);
    stmt **outer = b->tail;
    b->tail = end_of(list);
    return outer;
}

void build_back(builder *b, stmt **outer) {
    b->nesting--;
    b->tail = outer;
}

const expr *build_let(builder *b, const char *name, const expr *e) {
    enum { SMALL = 32 };
    const bool is_index_like = e->type == ALLFOLD_I64 || (e->type == ALLFOLD_BOOL && !b->is_raw);
    if (!(e->reads & (READS_MEMORY | READS_CHANGING)) &&
        (!e->count || (is_index_like && e->size <= SMALL)))
        return e;
    variable *v = new_variable(b->context, name, e->type, FIXED);
    v->is_moved = is_moved(e);
    add(b, new_let(b->context, v, e, b->place));
    return v->use;
}

variable *build_var(builder *b, const char *name, const expr *e) {
    return add(b,
               new_let(b->context, new_variable(b->context, name, e->type, CHANGING), e, b->place))
        ->variable;
}

void build_assign(builder *b, variable *v, const expr *e) {
    build(b, ASSIGN, 1, &e)->variable = v;
}

void build_check(builder *b, const expr *value, const expr *limit, const char *message) {
    const expr *always = constant(b->context, ALLFOLD_BOOL, true);
    build(b, CHECK, 3, (const expr *[]){value, limit, always})->message = message;
}

void build_check_that(builder *b, const expr *condition, const char *message) {
    const expr *zero = whole(b->context, 0),
               *broken = unary(b->context, NOT, ALLFOLD_BOOL, condition);
    build(b, CHECK, 3, (const expr *[]){zero, zero, broken})->message = message;
}

function *build_kernel(builder *b, const char *name) {
    program *p = b->program;
    for (int i = 0; i < p->kernel_count; i++)
        if (!strcmp(p->kernels[i]->name, name))
            fail_at(b->context, b->place, "there is a kernel named %s already", name);
    spend(b->context, b->place, 4L * p->kernel_count);
    function *f = b->function = NEW(b->context, function);
    *f = (function){name, ++b->context->ids, .place = b->place};
    b->tail = &f->body;
    return APPEND(b->context, p->kernels, p->kernel_count, f);
}

void build_return(builder *b, tuple results) {
    for (int i = 0; i < results.count; i++)
        b->function->results[i] = (results.items[i] = build_settled(b, results.items[i]))->type;
    b->function->result_count = results.count;
    build(b, RETURN, results.count, results.items);
}

/* ---- Values -------------------------------------------------------------------------------- */

static const expr *call_on(builder *b, const char *name, const expr *e) {
    return build_call(b, name, 1, &e);
}

static const expr *divide_integers(builder *b, operation op, const expr *left, const expr *right) {
    context *c = b->context;
    if (right->op == CONSTANT && right->bits == 0)
        fail_at(c, b->place, "this divides by zero");
    if (b->is_raw || (right->op == CONSTANT && !is_constant(right, -1)))
        return binary(c, op, left, right);
    right = build_let(b, "divisor", right);
    build_check_that(b, binary(c, UNEQUAL, right, constant(c, right->type, 0)),
                     "an integer is divided by zero");
    return build_call(b, op == DIVIDE ? "own_quotient" : "own_remainder", 2,
                      (const expr *[]){left, right});
}

const expr *build_binary(builder *b, operation op, const expr *left, const expr *right) {
    context *c = b->context;
    const allfold_type type = left->type;
    if ((op == DIVIDE || op == REMAINDER) && is_integer(type))
        return divide_integers(b, op, left, right);
    if ((op == LEAST || op == GREATEST) && is_float(type))
        return build_call(b, op == LEAST ? "own_min" : "own_max", 2, (const expr *[]){left, right});
    if ((op == LEAST || op == GREATEST) && type == ALLFOLD_BOOL)
        op = op == LEAST ? AND : OR;
    if (op == SHIFT_LEFT || op == SHIFT_RIGHT)
        right = binary(c, AND, right, constant(c, type, 8 * af_types[type].size - 1));
    return binary(c, op, left, right);
}

static const expr *extreme(context *c, allfold_type type, bool is_greatest) {
    if (is_float(type))
        return real_constant(c, type, is_greatest ? INFINITY : -INFINITY);
    const uint64_t sign = is_signed(type) ? 1ULL << (8 * af_types[type].size - 1) : 0;
    return constant(c, type, type == ALLFOLD_BOOL ? is_greatest : sign - is_greatest);
}

static const expr *narrowed(builder *b, allfold_type to, const expr *e) {
    return call_on(b, to == ALLFOLD_F16 ? "own_to_f16" : "own_to_bf16", e);
}

static const expr *widened(builder *b, allfold_type from, const expr *e) {
    return call_on(b, from == ALLFOLD_F16 ? "own_from_f16" : "own_from_bf16", e);
}

const expr *build_cast(builder *b, allfold_type to, const expr *e) {
    context *c = b->context;
    if (to != value_type(to))
        return widened(b, to, narrowed(b, to, e));
    if (to == e->type)
        return e;
    if (to == ALLFOLD_BOOL)
        return binary(c, UNEQUAL, e, constant(c, e->type, 0));
    if (is_float(e->type) && is_integer(to) && !b->is_raw)
        return build_call(b, "own_saturate", 3,
                          (const expr *[]){e, extreme(c, to, false), extreme(c, to, true)});
    return unary(c, CONVERT, to, e);
}

bool is_moved(const expr *e) {
    switch (e->op) {
    case CONSTANT:
        return !is_float(e->type) || !isnan(real_of(e));
    case VARIABLE:
        return e->variable->is_moved || e->variable->role == SCALAR;
    case CHOOSE:
        return is_moved(e->operands[1]) && is_moved(e->operands[2]);
    case CALL:
        return !strncmp(e->function->name, "own_from_", 9) && e->operands[0]->op == LOAD;
    case CONVERT:
        return !is_float(e->operands[0]->type);
    default:
        return e->op == LOAD || e->op == REINTERPRET;
    }
}

const expr *build_settled(builder *b, const expr *e) {
    return b->is_raw || !is_float(e->type) || is_moved(e) ? e : call_on(b, "own_canonical", e);
}

/* ---- Arrays -------------------------------------------------------------------------------- */

const expr *build_index(builder *b, const expr *slice, const expr *index) {
    context *c = b->context;
    const expr *indexes[MOST_AXES];
    array *a = slice->array;
    const int axis = slice->count;
    memcpy(indexes, slice->operands, axis * sizeof(expr *));
    indexes[axis] = build_let(b, "index", unary(c, CONVERT, ALLFOLD_I64, index));
    build_check(b, indexes[axis], a->extents[axis],
                a->axes > 1 ? say(c, "index %d of %s is out of range", axis + 1, a->name)
                            : say(c, "the index of %s is out of range", a->name));
    return element(c, a, axis + 1, indexes, slice->place);
}

const expr *build_load(builder *b, const expr *element) {
    const allfold_type type = element->array->type;
    return type == ALLFOLD_BOOL    ? build_cast(b, type, element)
           : type != element->type ? widened(b, type, element)
                                   : element;
}

void build_store(builder *b, const expr *element, const expr *value, allfold_op atomic) {
    const allfold_type type = element->array->type;
    value = build_settled(b, value);
    value = type != value_type(type) ? narrowed(b, type, value)
                                     : unary(b->context, CONVERT, element->type, value);
    build(b, STORE, 2, (const expr *[]){element, value})->op = atomic;
}

variable *build_index_below(builder *b, const char *name, const expr *bound) {
    context *c = b->context;
    const expr *count = build_let(b, "count", unary(c, CONVERT, ALLFOLD_I64, bound));
    if (bound->type == ALLFOLD_U64)
        build_check_that(b, binary(c, AT_LEAST, count, whole(c, 0)),
                         "a loop has 2^63 or more iterations");
    return new_index(c, name, count);
}

/* ---- Folds --------------------------------------------------------------------------------- */

const expr *build_combination(builder *b, allfold_op op, const expr *left, const expr *right) {
    static const operation table[] = {[ALLFOLD_SUM] = ADD,   [ALLFOLD_PROD] = MULTIPLY,
                                      [ALLFOLD_MIN] = LEAST, [ALLFOLD_MAX] = GREATEST,
                                      [ALLFOLD_AND] = AND,   [ALLFOLD_OR] = OR,
                                      [ALLFOLD_XOR] = XOR};
    if (left->type == ALLFOLD_BOOL && op <= ALLFOLD_PROD)
        op = op == ALLFOLD_SUM ? ALLFOLD_OR : ALLFOLD_AND;
    return build_binary(b, table[op], left, right);
}

static const expr *identity(context *c, allfold_op op, allfold_type type) {
    if (op == ALLFOLD_MIN || op == ALLFOLD_MAX)
        return extreme(c, type, op == ALLFOLD_MIN);
    if (op == ALLFOLD_AND)
        return constant(c, type, type == ALLFOLD_BOOL ? 1 : UINT64_MAX);
    return is_float(type) ? real_constant(c, type, op == ALLFOLD_PROD)
                          : constant(c, type, op == ALLFOLD_PROD);
}

void build_operands(builder *b, stmt *s, tuple leaves, tuple *left, tuple *right) {
    fold *f = s->fold;
    left->count = right->count = f->width = leaves.count;
    for (int i = 0; i < f->width; i++) {
        const allfold_type type = leaves.items[i]->type;
        f->ops[i] = ALLFOLD_CUSTOM;
        f->results[i] = new_variable(b->context, "folded", type, FIXED);
        left->items[i] = (f->left[i] = new_variable(b->context, "left", type, FIXED))->use;
        right->items[i] = (f->right[i] = new_variable(b->context, "right", type, FIXED))->use;
    }
}

void build_check_not_empty(builder *b, const fold *f, const char *message) {
    for (int i = 0; i < f->index_count; i++)
        build_check_that(b, binary(b->context, ABOVE, f->indexes[i]->bound, whole(b->context, 0)),
                         message);
}

tuple build_custom_fold(builder *b, stmt *s, tuple leaves, tuple combined, tuple empty) {
    const int width = leaves.count;
    tuple results = {.count = width};
    if (!empty.count)
        build_check_not_empty(b, s->fold, "this fold has nothing to fold, and no `else`");
    s->values = reserve(b->context, s->count = 3 * width, sizeof(expr *));
    for (int i = 0; i < width; i++) {
        s->values[i] = leaves.items[i];
        s->values[width + i] =
            empty.count ? empty.items[i] : constant(b->context, leaves.items[i]->type, 0);
        s->values[2 * width + i] = combined.items[i];
        results.items[i] = s->fold->results[i]->use;
    }
    add(b, s);
    return results;
}

/* The least and the greatest of floats are those of integer keys, which may fold in any order. */
tuple build_fold(builder *b, stmt *s, tuple leaves, const allfold_op *ops) {
    context *c = b->context;
    tuple left, right, combined = leaves, empty = leaves;
    const expr *upwards[MOST_ITEMS] = {};
    for (int i = 0; i < leaves.count; i++) {
        if (s->fold->index_count && is_float(leaves.items[i]->type) &&
            (ops[i] == ALLFOLD_MIN || ops[i] == ALLFOLD_MAX)) {
            upwards[i] = constant(c, ALLFOLD_BOOL, ops[i] == ALLFOLD_MAX);
            leaves.items[i] =
                build_call(b, "own_key", 2, (const expr *[]){leaves.items[i], upwards[i]});
        }
    }
    build_operands(b, s, leaves, &left, &right);
    for (int i = 0; i < leaves.count; i++) {
        const allfold_op op = s->fold->ops[i] = ops[i];
        combined.items[i] = build_combination(b, op, left.items[i], right.items[i]);
        empty.items[i] = identity(c, op, leaves.items[i]->type);
    }
    tuple results = build_custom_fold(b, s, leaves, combined, empty);
    for (int i = 0; i < leaves.count; i++)
        if (upwards[i])
            results.items[i] =
                build_call(b, "own_unkey", 2, (const expr *[]){results.items[i], upwards[i]});
    return results;
}
