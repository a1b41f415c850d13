#include "compiler/ir/ir.h"

#include <math.h>
#include <string.h>

/* ---- Types --------------------------------------------------------------------------------- */

allfold_type stored_type(allfold_type element) {
    return element == ALLFOLD_BOOL          ? ALLFOLD_U8
           : element != value_type(element) ? ALLFOLD_U16
                                            : element;
}

allfold_type value_type(allfold_type element) {
    return af_types[element].accumulator;
}

uint64_t wrap_to(allfold_type type, uint64_t bits) {
    const int spare = 64 - 8 * af_types[type].size;
    return is_signed(type) ? (uint64_t)((int64_t)(bits << spare) >> spare) : bits << spare >> spare;
}

/* ---- Expressions --------------------------------------------------------------------------- */

static void count_node(context *c, place at) {
    if (++c->ids > MOST_NODES)
        fail_at(c, at, "there are more than %d operations, once helpers are inlined", MOST_NODES);
}

static double magnitude_of(const expr *e) {
    const double full = ldexp(1, 8 * af_types[e->type].size),
                 a = e->count ? e->operands[0]->magnitude : 0,
                 b = e->count > 1 ? e->operands[1]->magnitude : 0;
    const double margin = 1 + 0x1p-40; /* for the rounding of these sums */
    if (e->op == CONSTANT && is_integer(e->type))
        return is_signed(e->type) ? fabs((double)(int64_t)e->bits) : (double)e->bits;
    if (e->type != ALLFOLD_I64)
        return full;
    switch (e->op) {
    case VARIABLE:
        return e->variable->role == INDEX ? e->variable->bound->magnitude
               : e->variable->role >= EXTENT && e->variable->role <= RANKS ? ldexp(1, EXTENT_BITS)
                                                                           : full;
    case ADD:
    case SUBTRACT:
        return fmin((a + b) * margin, full);
    case MULTIPLY:
        return fmin(a * b * margin, full);
    case LEAST:
    case GREATEST:
        return fmax(a, b);
    case NEGATE:
    case DIVIDE:
        return a;
    case REMAINDER:
        return b;
    case CONVERT:
        return is_float(e->operands[0]->type) ? full : a;
    default:
        return full;
    }
}

const expr *new_expr(context *c, const expr *model, int count, const expr *const *operands) {
    count_node(c, model->place);
    expr *e = reserve(c, 1, sizeof *e + count * sizeof(expr *));
    *e = (expr){model->op, model->type, model->place, count, .size = 1, .bits = model->bits};
    for (int i = 0; i < count; i++) {
        e->operands[i] = operands[i];
        e->depth = (int)af_max(e->depth, operands[i]->depth + 1);
        e->size += operands[i]->size;
        e->reads |= operands[i]->reads;
        e->place = e->place ? e->place : operands[i]->place;
    }
    if (e->depth > MOST_DEPTH || e->size > MOST_NODES)
        fail_at(c, e->place,
                "this expression is too large, or more than %d deep: name its parts with let",
                MOST_DEPTH);
    if (e->op == LOAD)
        e->reads |= READS_MEMORY | READS_LOCAL;
    if (e->op == VARIABLE && e->variable->role >= INDEX)
        e->reads |= READS_LOCAL | (e->variable->role == CHANGING ? READS_CHANGING : 0);
    e->magnitude = magnitude_of(e);
    return e;
}

static variable *make_variable(context *c, variable model) {
    variable *v = NEW(c, variable);
    *v = model;
    v->use = new_expr(c, &(expr){VARIABLE, v->type, .variable = v}, 0, nullptr);
    v->id = c->ids;
    return v;
}

variable *new_variable(context *c, const char *name, allfold_type type, variable_role role) {
    return make_variable(c, (variable){name, .type = type, .role = role});
}

variable *new_index(context *c, const char *name, const expr *bound) {
    return make_variable(c, (variable){name, .type = ALLFOLD_I64, .role = INDEX, .bound = bound});
}

array *new_array(context *c, const char *name, allfold_type type, array_role role, place at) {
    count_node(c, at);
    array *a = NEW(c, array);
    *a = (array){name, c->ids, at, type, .role = role};
    return a;
}

const expr *constant(context *c, allfold_type type, uint64_t bits) {
    return new_expr(c, &(expr){CONSTANT, type, .bits = wrap_to(type, bits)}, 0, nullptr);
}

typedef union real {
    uint64_t bits;
    double wide;
    float narrow;
} real;

const expr *real_constant(context *c, allfold_type type, double value) {
    real r = {.wide = value};
    if (type == ALLFOLD_F32)
        r.narrow = (float)value;
    return constant(c, type, r.bits);
}

double real_of(const expr *constant) {
    const real r = {constant->bits};
    return constant->type == ALLFOLD_F32 ? r.narrow : r.wide;
}

/* The same code as at run time folds the constants. */
static const expr *folded(context *c, const expr *e) {
    for (int i = 0; i < e->count; i++)
        if (e->operands[i]->op != CONSTANT)
            return e;
    return constant(c, e->type, evaluate(e, nullptr, nullptr));
}

const expr *unary(context *c, operation op, allfold_type type, const expr *a) {
    if (op == CONVERT && type == a->type)
        return a;
    const expr *e = new_expr(c, &(expr){op, .type = type}, 1, &a);
    return op == CONVERT && is_float(a->type) && !is_float(type) ? e : folded(c, e);
}

const expr *binary(context *c, operation op, const expr *a, const expr *b) {
    if (((op == ADD || op == SUBTRACT) && is_constant(b, 0)) ||
        ((op == MULTIPLY || op == DIVIDE || (op == AND && a->type == ALLFOLD_BOOL)) &&
         is_constant(b, 1)))
        return a;
    if ((op == ADD && is_constant(a, 0)) ||
        ((op == MULTIPLY || (op == AND && a->type == ALLFOLD_BOOL)) && is_constant(a, 1)))
        return b;
    const allfold_type type = is_comparison(op) ? ALLFOLD_BOOL : a->type;
    return folded(c, new_expr(c, &(expr){op, .type = type}, 2, (const expr *[]){a, b}));
}

const expr *choice(context *c, const expr *condition, const expr *yes, const expr *no) {
    if (condition->op == CONSTANT)
        return condition->bits ? yes : no;
    return new_expr(c, &(expr){CHOOSE, .type = yes->type}, 3, (const expr *[]){condition, yes, no});
}

const expr *element(context *c, array *a, int count, const expr *const *indexes, place at) {
    return new_expr(c, &(expr){LOAD, stored_type(a->type), at, .array = a}, count, indexes);
}

bool are_same(const expr *a, const expr *b) {
    if (a == b)
        return true;
    if (a->op != b->op || a->type != b->type || a->bits != b->bits || a->size != b->size ||
        a->count != b->count)
        return false;
    for (int i = 0; i < a->count; i++)
        if (!are_same(a->operands[i], b->operands[i]))
            return false;
    return true;
}

bool is_of_parameters(const expr *e) {
    bool is = !e->reads && e->op != CALL;
    for (int i = 0; is && i < e->count; i++)
        is = is_of_parameters(e->operands[i]);
    return is;
}

bool mentions(const expr *e, const variable *v) {
    for (int i = 0; i < e->count; i++)
        if (mentions(e->operands[i], v))
            return true;
    return e->op == VARIABLE && e->variable == v;
}

/* ---- Statements ---------------------------------------------------------------------------- */

stmt *new_stmt(context *c, stmt_kind kind, place at, int count, const expr *const *values) {
    count_node(c, at);
    stmt *s = NEW(c, stmt);
    *s = (stmt){kind, at, .values = reserve(c, count, sizeof(expr *)), .count = count};
    for (int i = 0; values && i < count; i++)
        s->values[i] = values[i];
    return s;
}

stmt *new_loop(context *c, variable *index, spread how, stmt *body, place at) {
    stmt *s = new_stmt(c, FOR, at, 0, nullptr);
    s->variable = index;
    s->spread = how;
    s->body = body;
    return s;
}

stmt *new_let(context *c, variable *v, const expr *value, place at) {
    stmt *s = new_stmt(c, LET, at, 1, &value);
    s->variable = v;
    return s;
}

stmt **append(stmt **tail, stmt *s) {
    *tail = s;
    s->next = nullptr;
    return &s->next;
}

stmt *new_scratch(context *c, const char *name, allfold_type type, place at) {
    stmt *s = new_stmt(c, DECLARE, at, 0, nullptr);
    s->array = new_array(c, name, type, SCRATCH, at);
    s->array->needs_no_zeros = true;
    return s;
}

stmt *new_store(context *c, const expr *target, const expr *value) {
    return new_stmt(c, STORE, target->place, 2,
                    (const expr *[]){target, unary(c, CONVERT, target->type, value)});
}

const expr *loaded(context *c, const expr *element) {
    return element->array->type == ALLFOLD_BOOL
               ? binary(c, UNEQUAL, element, constant(c, ALLFOLD_U8, 0))
               : element;
}

stmt **end_of(stmt **list) {
    while (*list)
        list = &(*list)->next;
    return list;
}

int indexes_of(const stmt *s, variable *const **indexes) {
    *indexes = s->kind == FOLD ? s->fold->indexes : &s->variable;
    return s->kind == FOLD ? s->fold->index_count : s->kind == FOR;
}

int declared_by(const stmt *s, variable *const **variables) {
    *variables = s->kind == FOLD ? s->fold->results : &s->variable;
    return s->kind == FOLD ? s->fold->width : s->kind == LET;
}

bool has(const stmt *s, bool (*test)(const stmt *s)) {
    return test(s) || any_has(s->body, test) || any_has(s->otherwise, test);
}

bool any_has(const stmt *list, bool (*test)(const stmt *s)) {
    while (list && !has(list, test))
        list = list->next;
    return list;
}

bool uses(const stmt *s, const variable *v) {
    variable *const *indexes;
    bool found = s->kind == ASSIGN && s->variable == v;
    for (int i = indexes_of(s, &indexes) - 1; i >= 0 && !found; i--)
        found = mentions(indexes[i]->bound, v);
    for (int i = 0; i < s->count && !found; i++)
        found = mentions(s->values[i], v);
    for (const stmt *inner = s->body; inner && !found; inner = inner->next)
        found = uses(inner, v);
    for (const stmt *inner = s->otherwise; inner && !found; inner = inner->next)
        found = uses(inner, v);
    return found;
}

bool writes_to(const stmt *list, const array *a) {
    for (const stmt *s = list; s; s = s->next)
        if ((s->kind == STORE && s->values[0]->array == a) || writes_to(s->body, a) ||
            writes_to(s->otherwise, a))
            return true;
    return false;
}

/* ---- Rewriting ----------------------------------------------------------------------------- */

const expr *rewrite(context *c, const expr *e, rewriter *change, void *state) {
    const expr *operands[MOST_AXES] = {};
    bool changed = false;
    spend(c, e->place, 1);
    for (int i = 0; i < e->count; i++)
        changed |= (operands[i] = rewrite(c, e->operands[i], change, state)) != e->operands[i];
    if (changed)
        e = operations[e->op].precedence ? binary(c, e->op, operands[0], operands[1])
                                         : new_expr(c, e, e->count, operands);
    return change(e, state);
}

void rewrite_all(context *c, stmt *list, rewriter *change, void *state) {
    for (stmt *s = list; s; s = s->next) {
        variable *const *indexes;
        for (int i = indexes_of(s, &indexes) - 1; i >= 0; i--)
            indexes[i]->bound = rewrite(c, indexes[i]->bound, change, state);
        for (int i = 0; i < s->count; i++)
            s->values[i] = rewrite(c, s->values[i], change, state);
        rewrite_all(c, s->body, change, state);
        rewrite_all(c, s->otherwise, change, state);
    }
}

typedef struct replacement {
    const variable *old;
    const expr *by;
} replacement;

static const expr *replace(const expr *e, void *state) {
    const replacement *r = state;
    return e->op == VARIABLE && e->variable == r->old ? r->by : e;
}

const expr *substitute(context *c, const expr *e, const variable *v, const expr *by) {
    return rewrite(c, e, replace, &(replacement){v, by});
}

void substitute_all(context *c, stmt *list, const variable *v, const expr *by) {
    rewrite_all(c, list, replace, &(replacement){v, by});
}
