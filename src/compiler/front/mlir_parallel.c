/* scf.parallel, with its reductions and its mapping. */
#include <string.h>

#include "compiler/front/mlir.h"

/* region = "{" "^" name "(" name ":" type "," name ":" type ")" ":" {op} "scf.reduce.return"
 * operand ":" type "}" */
static const expr *read_operator(reader *outside, const expr *left, const expr *right,
                                 allfold_op *op) {
    reader own = *outside, *r = &own;
    r->operands[0] = left, r->operands[1] = right;
    needs(r, "{");
    read_sigil_name(r, '^');
    for (int i = 0; i < 2; i++) {
        needs(r, i ? "," : "(");
        bind_name(r, read_sigil_name(r, '%'))->values = (tuple){1, {r->operands[i]}};
        read_colon_type(r);
        skip_trimmings(r);
    }
    needs(r, ")");
    needs(r, ":");
    read_ops(r);
    needs(r, "scf.reduce.return");
    *op = read_named(&(reader){r->b, r->context, r->at, .scope = r->scope}, '%')->combines;
    const expr *result = read_operand(r, left->type);
    read_colon_type(r);
    skip_trimmings(r);
    needs(r, "}");
    outside->at = r->at;
    return result;
}

static tuple read_operators(reader *r, tuple left, tuple right, allfold_op *ops) {
    for (int i = 0; i < left.count; i++) {
        if (i)
            needs(r, ",");
        left.items[i] = read_operator(r, left.items[i], right.items[i], &ops[i]);
    }
    return left;
}

typedef struct nest {
    int count;
    variable *indexes[MOST_AXES];
    stmt *body, *loops[MOST_AXES];
} nest;

static void build_loops(reader *r, nest *n, bool is_inner) {
    for (int i = 0; i < n->count; i++) {
        n->loops[i] = new_loop(r->context, n->indexes[i], is_inner ? ACROSS_LANES : ACROSS_BLOCKS,
                               n->body, r->b->place);
        if (i)
            n->loops[i - 1]->body = n->loops[i];
    }
    *r->b->tail = n->loops[0];
    r->b->tail = &n->loops[0]->next;
}

static bool has_effect(const stmt *s) {
    return s->kind == STORE || s->kind == DECLARE || is_parallel(s);
}

static bool reads_or_writes(const stmt *s) {
    return has_effect(s) || is_loop(s) || (s->count && s->values[0]->reads & READS_MEMORY);
}

/* A fold writes nothing. So a body that does runs as loops first, and leaves the fold its values.
 */
static tuple set_apart(reader *r, nest *n, stmt *s, tuple leaves, bool is_inner) {
    for (int i = 0; i < n->count; i++)
        s->fold->indexes[i] = new_index(r->context, n->indexes[i]->name, n->indexes[i]->bound);
    for (int k = 0; k < leaves.count; k++) {
        array *a = build(r->b, DECLARE, 0, nullptr)->array =
            new_array(r->context, "leaves", leaves.items[k]->type, SCRATCH, s->place);
        const expr *passes[MOST_AXES], *own[MOST_AXES];
        for (; a->axes < n->count; a->axes++) {
            passes[a->axes] = n->indexes[a->axes]->use,
            own[a->axes] = s->fold->indexes[a->axes]->use;
            a->extents[a->axes] =
                binary(r->context, GREATEST, n->indexes[a->axes]->bound, whole(r->context, 0));
            if (!is_of_parameters(a->extents[a->axes]))
                fail_at(r->context, s->place,
                        "a loop that both stores and reduces needs bounds that follow from the "
                        "arguments alone");
        }
        a->needs_no_zeros = true;
        stmt **outer = build_into(r->b, &n->body);
        build_store(r->b, element(r->context, a, a->axes, passes, s->place), leaves.items[k], 0);
        build_back(r->b, outer);
        leaves.items[k] = build_load(r->b, element(r->context, a, a->axes, own, s->place));
    }
    build_loops(r, n, is_inner);
    return leaves;
}

/* The start value meets the fold once, as the left operand. */
static tuple read_reduction(reader *r, nest *n, tuple leaves, tuple starts, bool is_inner) {
    context *c = r->context;
    stmt *s = new_stmt(c, FOLD, r->b->place, 0, nullptr);
    s->fold = NEW(c, fold);
    s->fold->index_count = n->count;
    memcpy(s->fold->indexes, n->indexes, sizeof n->indexes);
    if (any_has(n->body, has_effect))
        leaves = set_apart(r, n, s, leaves, is_inner);
    else
        s->body = n->body;
    const char *regions = r->at;
    allfold_op ops[MOST_ITEMS] = {};
    tuple left, right;
    build_operands(r->b, s, leaves, &left, &right);
    stmt **outer = build_into(r->b, &s->otherwise);
    const tuple combined = read_operators(r, left, right, ops);
    build_back(r->b, outer);
    if (any_has(s->otherwise, reads_or_writes))
        fail_at(c, s->place, "a reduction's region must have no loop, and touch no memory");
    bool are_known = true;
    for (int i = 0; i < leaves.count; i++)
        are_known &= ops[i] != 0;
    s->otherwise = are_known ? nullptr : s->otherwise;
    const tuple folded = are_known ? build_fold(r->b, s, leaves, ops)
                                   : build_custom_fold(r->b, s, leaves, combined, starts);

    const tuple results = declare_all(r, starts);
    const expr *has_passes = constant(c, ALLFOLD_BOOL, true);
    for (int i = 0; i < n->count; i++)
        has_passes =
            binary(c, AND, has_passes, binary(c, ABOVE, n->indexes[i]->bound, whole(c, 0)));
    outer = build_into(r->b, &build(r->b, IF, 1, &has_passes)->body);
    r->at = regions;
    const tuple finals = read_operators(r, starts, folded, ops);
    for (int i = 0; i < results.count; i++)
        build_assign(r->b, (variable *)results.items[i]->variable, finals.items[i]);
    build_back(r->b, outer);
    return results;
}

static void read_mapping(reader *r, const nest *n) {
    const char *at = r->at;
    skip_trimmings(r);
    for (int i = 0;
         i < n->count && n->loops[0] && (at = memmem(at, r->at - at, "processor = ", 12)); i++) {
        at += 12;
        n->loops[i]->spread = !strncmp(at, "block_", 6)    ? ACROSS_BLOCKS
                              : !strncmp(at, "thread_", 7) ? ACROSS_LANES
                                                           : IN_ORDER;
    }
}

/* parallel = "scf.parallel" "(" names ")" "=" "(" operands ")" "to" "(" operands ")" "step" "("
 * operands ")"
 *            ["init" "(" operands ")" "->" types]
 *            "{" {op} ["scf.reduce" ["(" operands ":" types ")" region {"," region}]] "}"
 * [attributes] */
tuple read_parallel(reader *outside) {
    static const char *const leads[] = {"=", "to", "step"};
    reader own = *outside, *r = &own;
    const place at = r->b->place;
    const char *names[MOST_AXES];
    nest n = {};
    tuple ranges[3], starts = {};
    needs(r, "(");
    do
        names[n.count++] = read_sigil_name(r, '%');
    while (n.count < MOST_AXES && takes(r, ","));
    needs(r, ")");
    for (int i = 0; i < 3; i++) {
        needs(r, leads[i]);
        needs(r, "(");
        if ((ranges[i] = read_indexes(r, ")", nullptr)).count != n.count)
            fail_at(r->context, at, "each index needs its two bounds and its step");
    }
    if (takes(r, "init")) {
        needs(r, "(");
        starts = read_list(r);
        needs(r, ")");
        needs(r, "->");
        check_alike(r, read_types(r), starts);
    }
    for (int i = 0; i < n.count; i++)
        n.indexes[i] = new_stepping_index(
            r, names[i],
            (loop_range){ranges[0].items[i], ranges[1].items[i], .step = ranges[2].items[i]});
    needs(r, "{");
    r->in_parallel = true;
    r->b->nesting += n.count - 1;
    stmt **outer = build_into(r->b, &n.body);
    read_ops(r);
    build_back(r->b, outer);
    r->b->nesting -= n.count - 1;
    const tuple leaves = takes(r, "scf.reduce") && takes(r, "(") ? read_list(r) : (tuple){};
    check_alike(r, leaves, starts);
    r->b->place = at;
    r->scope = outside->scope;
    if (leaves.count) {
        needs(r, ":");
        read_types(r);
        needs(r, ")");
        starts = read_reduction(r, &n, leaves, starts, outside->in_parallel);
    } else {
        build_loops(r, &n, outside->in_parallel);
    }
    skip_trimmings(r);
    needs(r, "}");
    read_mapping(r, &n);
    outside->at = r->at;
    return starts;
}
