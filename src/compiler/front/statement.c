/* Statements, kernels and files. */
#include <string.h>

#include "compiler/front/front.h"
#include "compiler/front/parser.h"

/* block = "{" {statement} "}" */
static void parse_block(parser *p, stmt **list, const char *where) {
    const symbol *scope = p->scope, *block_start = p->block_start;
    expect(p, "{", where);
    p->block_start = p->scope;
    stmt **outer = build_into(p->b, list);
    parse_statements(p, false);
    if (is(p->at, "return"))
        FAIL(p, here(p), "`return` can only be the body's last statement: keep the value in a var");
    expect(p, "}", "to close the block");
    build_back(p->b, outer);
    p->scope = scope, p->block_start = block_start;
}

/* ---- Declarations -------------------------------------------------------------------------- */

/* let = ("let" | "var") (name [":" type] | "(" name {"," name} ")") "=" values ";" */
static void parse_let(parser *p, bool is_var) {
    const token *names[MOST_ITEMS];
    int count = 0;
    const bool is_tuple = accept(p, "(");
    do {
        if (count == MOST_ITEMS)
            FAIL(p, here(p), "a tuple has at most %d values", MOST_ITEMS);
        names[count++] = expect_name(p, "a name");
    } while (is_tuple && accept(p, ","));
    if (is_tuple)
        expect(p, ")", "after the names");
    const allfold_type type = !is_tuple && accept(p, ":") ? parse_type(p) : 0;
    if (type != value_type(type))
        FAIL(p, names[0]->place, "only arrays hold %s: a value is f32, and %s(x) rounds it",
             say_type(type), say_type(type));
    expect(p, "=", "after the name");
    const place at = here(p);
    const values given = parse_values(p);
    expect(p, ";", "after the value");
    if (given.count != count)
        FAIL(p, at, "this gives %d %s, for %d %s", given.count,
             given.count == 1 ? "value" : "values", count, count == 1 ? "name" : "names");
    for (int i = 0; i < count; i++) {
        const char *name = name_of(p, names[i]);
        value v = given.items[i];
        variable *changing = is_var ? build_var(p->b, name, as_type(p, v, type, name)) : nullptr;
        if (changing || type || v.form == TYPED)
            v = typed(changing ? changing->use : build_let(p->b, name, as_type(p, v, type, name)),
                      v.place);
        define(p, names[i], v)->changing = changing;
    }
}

/* In a list of parameters, a new name is an extent of `owner`. */
static const expr *parse_extent(parser *p, function *owner) {
    const place at = here(p);
    if (owner && p->at->kind == NAME && (is(p->at + 1, ",") || is(p->at + 1, "]")) &&
        !find(p, p->scope, p->at) && !is(p->at, "ranks")) {
        const variable *v = new_variable(p->context, name_of(p, p->at), ALLFOLD_I64, EXTENT);
        define(p, expect_name(p, "an extent"), typed(v->use, at));
        return APPEND(p->context, owner->extents, owner->extent_count, v)->use;
    }
    stmt *unwanted = nullptr, **outer = build_into(p->b, &unwanted);
    const expr *e = as_index(p, parse_value(p), "an extent");
    build_back(p->b, outer);
    if (unwanted || !is_of_parameters(e))
        FAIL(p, at,
             "an extent must follow from the kernel's parameters alone, and may divide only by a "
             "number");
    if (e->op == CONSTANT && e->bits >> EXTENT_BITS)
        FAIL(p, at, "an extent is from 0 to 2^%d", EXTENT_BITS);
    return e;
}

/* extents = "[" [value {"," value}] "]" */
static array *parse_array(parser *p, const token *name, allfold_type type, array_role role,
                          function *owner) {
    array *a = new_array(p->context, name_of(p, name), type, role,
                         name->place ? name->place : p->b->place);
    expect(p, "[", "and the array's extents");
    for (bool more = !is(p->at, "]"); more; more = accept(p, ",")) {
        if (a->axes == MOST_AXES)
            FAIL(p, here(p), "an array has at most %d axes", MOST_AXES);
        a->extents[a->axes] = parse_extent(p, owner);
        a->axes++;
    }
    expect(p, "]", "after the extents");
    define(p, name,
           (value){SLICE, element(p->context, a, 0, nullptr, a->place), .place = a->place});
    return a;
}

static void check_may_store(parser *p, place at) {
    if (!p->may_store)
        FAIL(p, at,
             "arrays cannot be written or declared in a fold, or in a helper that gives a value");
}

/* scratch = "scratch" name ":" type extents ";" */
static void parse_scratch(parser *p) {
    check_may_store(p, here(p));
    const token *name = expect_name(p, "the array's name");
    expect(p, ":", "and the type");
    array *a = parse_array(p, name, parse_type(p), SCRATCH, nullptr);
    build(p->b, DECLARE, 0, nullptr)->array = a;
    expect(p, ";", "after the extents");
}

/* ---- Control ------------------------------------------------------------------------------- */

/* index = name "<" value */
variable *parse_index(parser *p, const token **name) {
    *name = expect_name(p, "an index");
    expect(p, "<", "after the index, which counts up from 0");
    const value bound = parse_value(p);
    return build_index_below(
        p->b, name_of(p, *name),
        as_type(p, bound, is_typed_integer(bound) ? 0 : ALLFOLD_I64, "a bound"));
}

static void parse_spread(parser *p, stmt *s) {
    const place at = here(p);
    if (accept(p, "blocks"))
        s->spread = ACROSS_BLOCKS;
    else if (accept(p, "lanes"))
        s->spread = ACROSS_LANES;
    else
        FAIL(p, at, "a loop runs across `blocks` or across `lanes`");
    if (s->spread == ACROSS_BLOCKS && p->in_lanes)
        FAIL(p, at, "a loop across blocks cannot be inside one across lanes: swap them");
    if (s->spread == ACROSS_LANES && accept(p, "(")) {
        const value v = parse_value(p);
        if (v.form != WHOLE_NUMBER || v.whole < 1 || v.whole > 1024)
            FAIL(p, v.place, "the number of lanes is from 1 to 1024");
        s->lanes = (int)v.whole;
        expect(p, ")", "after the number of lanes");
    }
}

/* for = "for" index ["across" ("blocks" | "lanes" ["(" number ")"])] block */
static void parse_for(parser *outside, place at) {
    parser own = *outside, *p = &own;
    const token *name;
    variable *index = parse_index(p, &name);
    p->b->place = at;
    stmt *s = build(p->b, FOR, 0, nullptr);
    s->variable = index;
    if (accept(p, "across")) {
        parse_spread(p, s);
        p->region = index->id;
        p->in_lanes |= s->spread == ACROSS_LANES;
    }
    p->block_start = p->scope;
    define(p, name, typed(index->use, at));
    parse_block(p, &s->body, "before the loop's body");
    outside->at = p->at;
}

/* if = "if" value block ["else" (if | block)] */
static void parse_if(parser *p, place at) {
    const expr *condition = as_type(p, parse_value(p), ALLFOLD_BOOL, "a condition");
    p->b->place = at;
    stmt *s = build(p->b, IF, 1, &condition);
    parse_block(p, &s->body, "after the condition");
    if (!accept(p, "else"))
        return;
    if (accept(p, "if")) {
        stmt **outer = build_into(p->b, &s->otherwise);
        parse_if(p, here(p));
        build_back(p->b, outer);
    } else {
        parse_block(p, &s->otherwise, "after else");
    }
}

/* ---- Assignments --------------------------------------------------------------------------- */

static const expr *as_target(parser *p, value v) {
    check_may_store(p, v.place);
    if (v.expr->count != v.expr->array->axes)
        as_type(p, v, 0, "");
    if (v.expr->array->role == IN)
        FAIL(p, v.place, "%s is read-only: mark it out or inout", v.expr->array->name);
    return v.expr;
}

/* atomic = "atomic_" operator "(" slice "," value ")" */
static void parse_atomic(parser *p, allfold_op op, place at) {
    expect(p, "(", "after the atomic's name");
    const value target = parse_slice(p, expect_name(p, "an array's element"));
    if (target.form != SLICE || !is_integer(target.expr->array->type) ||
        af_types[target.expr->type].size < 4)
        FAIL(p, target.place,
             "an atomic takes an element of an array of i32, u32, i64 or u64: floats would "
             "be added in any order, so use a fold");
    expect(p, ",", "after the element");
    const expr *operand = as_type(p, parse_value(p), target.expr->type, "the atomic's operand");
    expect(p, ")", "after the operand");
    p->b->place = at;
    build_store(p->b, as_target(p, target), operand, op);
}

static operation parse_assigner(parser *p) {
    for (operation op = ADD; op <= DIVIDE; op++)
        if (accept(p, (char[]){operations[op].text[0], '=', 0}))
            return op;
    expect(p, "=", "after what is assigned");
    return CONSTANT;
}

/* assignment = slice ("=" | "+=" | "-=" | "*=" | "/=") value */
static void parse_assignment(parser *p, const token *name, place at) {
    const symbol *s = find(p, p->scope, name);
    const value target = parse_slice(p, name);
    const expr *e = target.form == SLICE ? as_target(p, target) : nullptr;
    if (!e && !s->changing)
        FAIL(p, at, "%s cannot change: declare it with var", name_of(p, name));
    if (!e && s->region != p->region)
        FAIL(p, at,
             "%s is declared outside this parallel loop or fold, whose passes would all change it: "
             "use a fold, or a loop in order",
             name_of(p, name));
    const operation op = parse_assigner(p);
    value v = parse_value(p);
    if (op != CONSTANT)
        v = combine(p, op, e ? typed(build_load(p->b, e), at) : target, v, at);
    p->b->place = at;
    if (e)
        build_store(p->b, e, as_type(p, v, value_type(e->array->type), "what is stored"), 0);
    else
        build_assign(p->b, s->changing, as_type(p, v, s->changing->type, "what is assigned"));
}

static void parse_simple_statement(parser *p, place at) {
    static const char *const atomics[AF_OPS] = {
        [ALLFOLD_SUM] = "atomic_add", [ALLFOLD_MIN] = "atomic_min", [ALLFOLD_MAX] = "atomic_max",
        [ALLFOLD_AND] = "atomic_and", [ALLFOLD_OR] = "atomic_or",   [ALLFOLD_XOR] = "atomic_xor"};
    const token *name = expect_name(p, "a statement");
    allfold_op op = AF_OPS - 1;
    while (op && !(atomics[op] && is(name, atomics[op])))
        op--;
    if (op)
        parse_atomic(p, op, at);
    else if (!is(p->at, "("))
        parse_assignment(p, name, at);
    else if (parse_call(p, name).count)
        FAIL(p, at, "the value of this call is not used");
    expect(p, ";", "after the statement");
}

static bool starts_assignment(const token *t) {
    return t->kind == NAME && t[1].kind == SIGN && t[1].start[t[1].length - 1] == '=' &&
           (t[1].length == 1 || strchr("+-*/", t[1].start[0]));
}

/* statement = let | scratch | for | if | (assignment | atomic | call) ";" */
void parse_statements(parser *p, bool gives_value) {
    descend(p);
    while (!is(p->at, "}") && !is(p->at, "return") && p->at->kind != END) {
        const place at = p->b->place = here(p);
        if (accept(p, "let") || accept(p, "var"))
            parse_let(p, is(p->at - 1, "var"));
        else if (accept(p, "scratch"))
            parse_scratch(p);
        else if (accept(p, "for"))
            parse_for(p, at);
        else if (accept(p, "if"))
            parse_if(p, at);
        else if (!gives_value || starts_assignment(p->at))
            parse_simple_statement(p, at);
        else
            break;
    }
    p->depth--;
}

/* ---- Files --------------------------------------------------------------------------------- */

/* parameter = ["out" | "inout"] name ":" type [extents] */
static void parse_parameters(parser *p, function *f) {
    expect(p, "(", "and the parameters");
    for (bool more = !is(p->at, ")"); more; more = accept(p, ",") && !is(p->at, ")")) {
        const place at = here(p);
        const array_role role = accept(p, "inout")                                           ? INOUT
                                : !is(p->at + (p->at->kind != END), ":") && accept(p, "out") ? OUT
                                                                                             : IN;
        const token *name = expect_name(p, "a parameter's name");
        expect(p, ":", "and the type");
        const allfold_type type = parse_type(p);
        parameter made = {};
        if (is(p->at, "["))
            made.array = parse_array(p, name, type, role, f);
        else if (role != IN || type != value_type(type))
            FAIL(p, at,
                 role != IN ? "only an array can be written: give it extents, such as [n] or [], "
                              "or return the value"
                            : "a scalar cannot have 16 bits: make it f32");
        else
            define(
                p, name,
                typed((made.scalar = new_variable(p->context, name_of(p, name), type, SCALAR))->use,
                      at));
        if (f->parameter_count == MOST_PARAMETERS)
            FAIL(p, at, "there are more than %d parameters", MOST_PARAMETERS);
        APPEND(p->context, f->parameters, f->parameter_count, made);
    }
    expect(p, ")", "after the parameters");
}

/* kernel = "kernel" name "(" [parameter {"," parameter}] ")" body */
static void parse_kernel(parser *file) {
    parser own = *file, *p = &own;
    p->b->place = here(p);
    function *f = build_kernel(p->b, name_of(p, expect_name(p, "the kernel's name")));
    p->block_start = p->scope;
    p->may_store = true;
    parse_parameters(p, f);
    const values results = parse_body(p);
    p->b->place = results.count ? results.items[0].place : f->place;
    if (results.count)
        build_return(p->b, as_tuple(p, results, nullptr, results.count, "the result"));
    file->at = p->at;
}

/* extern = "extern" "fn" name "(" [parameter {"," parameter}] ")" ";" */
static void parse_extern(parser *file) {
    parser own = *file, *p = &own;
    helper *h = NEW(p->context, helper);
    function *f = p->b->function = NEW(p->context, function);
    expect(p, "fn", "after extern");
    *h = (helper){expect_name(p, "the function's name"), .external = f};
    *f = (function){name_of(p, h->name), ++p->context->ids, .place = h->name->place};
    p->block_start = p->scope;
    parse_parameters(p, f);
    expect(p, ";", "after the parameters, since a C function gives no value");
    if (f->rank)
        FAIL(p, f->place, "the extents of a C function's array cannot use the ranks");
    APPEND(p->context, p->b->program->externs, p->b->program->extern_count, f);
    define(file, h->name, (value){})->helper = h;
    file->at = p->at;
}

/* file = {kernel | helper | extern} */
program *parse_fold(context *c) {
    builder b = {c, .program = NEW(c, program)};
    parser file = {&b, c, .at = tokenize(c, c->source, true)}, *p = &file;
    b.program->context = c;
    while (p->at->kind != END) {
        if (accept(p, "kernel")) {
            parse_kernel(p);
        } else if (accept(p, "extern")) {
            parse_extern(p);
        } else if (accept(p, "fn")) {
            helper *h = NEW(c, helper);
            h->scope = p->scope;
            h->name = skip_helper(p);
            define(p, h->name, (value){})->helper = h;
        } else {
            FAIL(p, here(p), "expected `kernel`, `fn` or `extern`");
        }
    }
    if (!b.program->kernel_count)
        fail_at(c, 0, "there is no kernel in this");
    return b.program;
}
