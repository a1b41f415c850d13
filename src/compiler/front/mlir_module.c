/* Functions and modules. */
#include <string.h>

#include "compiler/front/front.h"
#include "compiler/front/mlir.h"

static void add_parameter(reader *r, parameter p) {
    function *f = r->b->function;
    if (f->parameter_count == MOST_PARAMETERS)
        fail_at(r->context, spot(r), "there are more than %d parameters", MOST_PARAMETERS);
    APPEND(r->context, f->parameters, f->parameter_count, p);
}

static void read_argument(reader *r) {
    context *c = r->context;
    function *f = r->b->function;
    const place at = spot(r);
    ssa *bound = bind_name(r, read_sigil_name(r, '%'));
    const char *name = as_identifier(r, bound->name);
    const mlir_type t = read_colon_type(r);
    skip_trimmings(r);
    if (t.has_layout || (!t.is_memref && t.element != value_type(t.element)))
        fail_at(c, at,
                "an argument is a memref with the plain layout, or a scalar that is no float of 16 "
                "bits");
    if (!t.is_memref) {
        const variable *v = new_variable(c, name, t.element, SCALAR);
        bound->values = (tuple){1, {v->use}};
        add_parameter(r, (parameter){.scalar = v});
        return;
    }
    array *a = new_array(c, name, t.element, IN, at);
    for (; a->axes < t.axes; a->axes++) {
        const variable *v =
            t.extents[a->axes] < 0
                ? new_variable(c, say(c, "%s_dim%d", name, a->axes), ALLFOLD_I64, EXTENT)
                : nullptr;
        a->extents[a->axes] =
            v ? APPEND(c, f->extents, f->extent_count, v)->use : whole(c, t.extents[a->axes]);
    }
    bound->view = view_of(r, a);
    add_parameter(r, (parameter){.array = a});
}

/* A buffer that is returned becomes an `out` array. */
static void return_buffer(reader *r) {
    const place at = spot(r);
    const view *v = read_view(r);
    stmt **link = &r->b->function->body;
    while (*link && ((*link)->kind != DECLARE || (*link)->array != v->array))
        link = &(*link)->next;
    if (!*link || !v->is_whole)
        fail_at(
            r->context, at,
            "only a whole buffer that the function has allocated can be returned, and only once");
    *link = (*link)->next;
    r->b->tail = end_of(link);
    v->array->role = OUT;
    add_parameter(r, (parameter){.array = v->array});
}

/* function = "func.func" [visibility] "@" name "(" arguments ")" ["->" types] ["attributes" ...]
 *            "{" {op} "return" [operands ":" types] "}" */
static void read_function(reader *r) {
    const ssa *scope = r->scope;
    tuple results = {};
    read_word(r);
    r->b->place = spot(r);
    build_kernel(r->b, as_identifier(r, read_sigil_name(r, '@')));
    needs(r, "(");
    for (bool more = !sees(r, ")"); more; more = takes(r, ","))
        read_argument(r);
    needs(r, ")");
    if (takes(r, "->"))
        read_types(r);
    if (takes(r, "attributes"))
        skip_group(r);
    needs(r, "{");
    read_ops(r);
    r->b->place = spot(r);
    if (!takes(r, "func.return"))
        needs(r, "return");
    for (bool more = sees(r, "%"); more; more = takes(r, ",")) {
        if (read_named(&(reader){r->b, r->context, r->at, .scope = r->scope}, '%')->view)
            return_buffer(r);
        else if (results.count == MOST_ITEMS)
            fail_at(r->context, spot(r), "there are more than %d results", MOST_ITEMS);
        else
            results.items[results.count++] = read_operand(r, 0);
    }
    if (takes(r, ":"))
        read_types(r);
    if (results.count)
        build_return(r->b, results);
    skip_trimmings(r);
    needs(r, "}");
    r->scope = scope;
}

/* file = {"#" name "=" attribute | "module" ["@" name] ["attributes" ...] "{" file "}" | function}
 */
program *parse_mlir(context *c) {
    builder b = {c, .program = NEW(c, program)};
    reader own = {&b, c, .at = c->source}, *r = &own;
    int modules = 0;
    b.program->context = c;
    for (; spot(r), *r->at; skip_trimmings(r)) {
        if (sees(r, "#")) {
            ssa *alias = bind_name(r, read_sigil_name(r, '#'));
            needs(r, "=");
            alias->map = r->at;
            r->at += strcspn(r->at, "\n");
        } else if (takes(r, "module")) {
            if (sees(r, "@"))
                read_sigil_name(r, '@');
            if (takes(r, "attributes"))
                skip_group(r);
            needs(r, "{");
            modules++;
        } else if (takes(r, "func.func")) {
            read_function(r);
        } else if (modules && takes(r, "}")) {
            modules--;
        } else {
            const place at = spot(r);
            fail_at(c, at, "expected func.func, and `%.64s` is not supported here", read_word(r));
        }
    }
    if (modules || !b.program->kernel_count)
        fail_at(c, spot(r),
                modules ? "the module is never closed" : "there is no function in this");
    return b.program;
}

bool is_mlir(context *c) {
    reader r = {.context = c, .at = c->source};
    if (takes(&r, "#"))
        return *r.at != ' ' && *read_word(&r) && sees(&r, "=");
    return sees(&r, "func.func") || sees(&r, "module") || sees(&r, "\"builtin.module\"");
}
