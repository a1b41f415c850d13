/* Lists of ops, scf.if and scf.for. */
#include <string.h>

#include "compiler/front/mlir.h"

/* operands = [operand {"," operand}] */
tuple read_list(reader *r) {
    tuple t = {};
    for (bool more = sees(r, "%"); more; more = takes(r, ",")) {
        if (t.count == MOST_ITEMS)
            fail_at(r->context, spot(r), "there are more than %d values", MOST_ITEMS);
        t.items[t.count++] = read_operand(r, 0);
    }
    return t;
}

/* Returns how many there are, and makes a zero of each. */
tuple read_types(reader *r) {
    tuple zeros = {};
    const bool is_bracketed = takes(r, "(");
    for (bool more = !sees(r, ")"); more; more = takes(r, ",")) {
        const allfold_type type = value_type(read_type(r).element);
        if (zeros.count < MOST_ITEMS)
            zeros.items[zeros.count++] = constant(r->context, type, 0);
        if (is_bracketed)
            skip_trimmings(r);
    }
    if (is_bracketed)
        needs(r, ")");
    return zeros;
}

void check_alike(reader *r, tuple a, tuple b) {
    bool alike = a.count == b.count;
    for (int i = 0; alike && i < a.count; i++)
        alike = a.items[i]->type == b.items[i]->type;
    if (!alike)
        fail_at(r->context, spot(r),
                "the values before this do not have the number or the types of the op's results");
}

/* ---- Values that regions change ------------------------------------------------------------ */

tuple declare_all(reader *r, tuple starts) {
    for (int i = 0; i < starts.count; i++)
        starts.items[i] = build_var(r->b, "carried", starts.items[i])->use;
    return starts;
}

/* The rest of a region, up to its brace. */
static void read_yielding(reader *r, tuple variables) {
    read_ops(r);
    const tuple given = takes(r, "scf.yield") ? read_list(r) : (tuple){};
    check_alike(r, given, variables);
    if (given.count && takes(r, ":"))
        read_types(r);
    for (int i = 0; i < variables.count; i++)
        build_assign(r->b, (variable *)variables.items[i]->variable, given.items[i]);
    skip_trimmings(r);
    needs(r, "}");
}

/* if = "scf.if" operand ["->" types] region ["else" region] */
static tuple read_if(reader *r) {
    const expr *condition = read_operand(r, ALLFOLD_BOOL);
    const tuple results = declare_all(r, takes(r, "->") ? read_types(r) : (tuple){});
    stmt *s = build(r->b, IF, 1, &condition);
    for (int side = 0; side == 0 || (side == 1 && takes(r, "else")); side++) {
        const ssa *scope = r->scope;
        stmt **outer = build_into(r->b, side ? &s->otherwise : &s->body);
        needs(r, "{");
        read_yielding(r, results);
        build_back(r->b, outer);
        r->scope = scope;
    }
    return results;
}

/* ---- Loops --------------------------------------------------------------------------------- */

/* Keeps the value. Only an unsigned i64 does not become I64. */
static const expr *widen_bound(reader *r, const expr *e, bool is_unsigned) {
    e = is_unsigned ? as_unsigned(r, e) : e;
    return e->type == ALLFOLD_U64 ? e : unary(r->context, CONVERT, ALLFOLD_I64, e);
}

/* Returns an index that counts the iterations, even if the distance of the bounds, or its sum with
 * the step, overflows. Where it can, it has the bound that the passes understand. `step` is
 * positive.
 */
static variable *build_counter(reader *r, const char *name, const expr *from, const expr *to,
                               const expr *step) {
    enum { SMALL_STEP = 1 << 16, MAX_DISTANCE_BITS = 62 };
    context *c = r->context;
    const expr *distance = binary(c, SUBTRACT, to, from), *is_entered = binary(c, BELOW, from, to);
    const expr *unsigned_distance = as_unsigned(r, distance);
    const bool cannot_overflow = (is_constant(from, 0) && is_constant(step, 1)) ||
                                 from->magnitude + to->magnitude + step->magnitude < 0x1p62;
    if (from->type == ALLFOLD_U64 || !(cannot_overflow || step->magnitude <= SMALL_STEP)) {
        const expr *one = constant(c, ALLFOLD_U64, 1);
        const expr *last =
            binary(c, DIVIDE, binary(c, SUBTRACT, unsigned_distance, one), as_unsigned(r, step));
        return build_index_below(
            r->b, name,
            choice(c, is_entered, binary(c, ADD, last, one), constant(c, ALLFOLD_U64, 0)));
    }
    const expr *count =
        binary(c, DIVIDE, binary(c, ADD, distance, binary(c, SUBTRACT, step, whole(c, 1))), step);
    if (cannot_overflow)
        return build_index_below(r->b, name, count);

    /* With so small a step, a loop that fails this check would never end. */
    const expr *is_near =
        binary(c, AT_MOST, unsigned_distance, constant(c, ALLFOLD_U64, 1ULL << MAX_DISTANCE_BITS));
    build_check_that(r->b, binary(c, OR, unary(c, NOT, ALLFOLD_BOOL, is_entered), is_near),
                     say(c, "a loop's bounds are more than 2^%d apart", MAX_DISTANCE_BITS));
    count = build_let(r->b, "count", count);
    return new_index(c, name,
                     is_constant(from, 0) ? count : choice(c, is_entered, count, whole(c, 0)));
}

/* Binds `name` to the induction variable, and returns the index that counts its passes. */
variable *new_stepping_index(reader *r, const char *name, loop_range range) {
    context *c = r->context;
    const expr *step = widen_bound(r, range.step, range.is_unsigned);
    if (!is_constant(step, 1))
        build_check_that(r->b, binary(c, ABOVE, step, constant(c, step->type, 0)),
                         "a loop's step is not positive");
    variable *index =
        build_counter(r, as_identifier(r, name), widen_bound(r, range.from, range.is_unsigned),
                      widen_bound(r, range.to, range.is_unsigned),
                      binary(c, GREATEST, step, constant(c, step->type, 1)));
    const expr *offset =
        binary(c, MULTIPLY, unary(c, CONVERT, range.from->type, index->use), range.step);
    bind_name(r, name)->values = (tuple){1, {binary(c, ADD, range.from, offset)}};
    return index;
}

/* for = "scf.for" ["unsigned"] name "=" operand "to" operand "step" operand
 *       ["iter_args" "(" name "=" operand {"," ...} ")" "->" types] [":" type] region */
static tuple read_for(reader *r) {
    const ssa *scope = r->scope;
    const bool is_unsigned = takes(r, "unsigned");
    const char *name = read_sigil_name(r, '%'), *names[MOST_ITEMS];
    needs(r, "=");
    const expr *from = read_operand(r, 0);
    if (!is_integer(from->type))
        fail_at(r->context, r->b->place, "a loop's bounds are integers");
    needs(r, "to");
    const expr *to = read_operand(r, from->type);
    needs(r, "step");
    const expr *step = read_operand(r, from->type);
    tuple carried = {};
    for (bool more = takes(r, "iter_args("); more && carried.count < MOST_ITEMS;
         more = takes(r, ",")) {
        names[carried.count] = read_sigil_name(r, '%');
        needs(r, "=");
        carried.items[carried.count++] = read_operand(r, 0);
    }
    if (carried.count) {
        needs(r, ")");
        needs(r, "->");
        check_alike(r, read_types(r), carried = declare_all(r, carried));
    }
    if (takes(r, ":"))
        read_type(r);
    variable *index = new_stepping_index(r, name, (loop_range){from, to, step, is_unsigned});
    stmt *s = build(r->b, FOR, 0, nullptr), **outer = build_into(r->b, &s->body);
    s->variable = index;
    for (int i = 0; i < carried.count; i++)
        bind_name(r, names[i])->values =
            (tuple){1, {build_let(r->b, as_identifier(r, names[i]), carried.items[i])}};
    needs(r, "{");
    read_yielding(r, carried);
    build_back(r->b, outer);
    r->scope = scope;
    return carried;
}

/* ---- Ops ----------------------------------------------------------------------------------- */

static void read_op(reader *r, const char *op, ssa *result) {
    if (!strcmp(op, "scf.parallel"))
        result->values = read_parallel(r);
    else if (!strcmp(op, "scf.for"))
        result->values = read_for(r);
    else if (!strcmp(op, "scf.if"))
        result->values = read_if(r);
    else if (!read_value_op(r, op, result) && !read_memory_op(r, op, result))
        fail_at(r->context, r->b->place,
                *op ? "the op %.64s is not supported: lower it to scf, arith, math and memref first"
                    : "expected an op, in its custom form and not in quotes%s",
                op);
    skip_trimmings(r);
}

/* op = [name [":" number] "=" | name {"," name} "="] the op's own text */
void read_ops(reader *r) {
    static const char *const ends[] = {"}",      "scf.yield",  "scf.reduce", "scf.reduce.return",
                                       "return", "func.return"};
    for (;;) {
        for (size_t i = 0; i < AF_LENGTH(ends); i++)
            if (sees(r, ends[i]))
                return;
        const char *names[MOST_ITEMS] = {"%"};
        int count = 0;
        for (bool more = sees(r, "%"); more && count < MOST_ITEMS; more = takes(r, ","))
            names[count++] = read_sigil_name(r, '%');
        if (count && takes(r, ":"))
            read_integer(r);
        if (count)
            needs(r, "=");
        ssa result = {.name = names[0]};
        r->b->place = spot(r);
        read_op(r, read_word(r), &result);
        for (int i = 0; i < result.values.count; i++)
            result.values.items[i] =
                build_let(r->b, as_identifier(r, names[i < count ? i : 0]), result.values.items[i]);
        for (int i = 0; i < count; i++) {
            ssa *bound = bind_name(r, names[i]);
            bound->values = count > 1 ? (tuple){i < result.values.count, {result.values.items[i]}}
                                      : result.values;
            bound->view = result.view, bound->combines = result.combines;
        }
    }
}
