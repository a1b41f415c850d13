/* Folds: their operators, indexes and bodies. */
#include "compiler/front/parser.h"

static allfold_op parse_operator(parser *p, const helper **custom) {
    static const char *const signs[AF_OPS] = {[ALLFOLD_SUM] = "+",
                                              [ALLFOLD_PROD] = "*",
                                              [ALLFOLD_AND] = "&",
                                              [ALLFOLD_OR] = "|",
                                              [ALLFOLD_XOR] = "^"};
    const symbol *s = find(p, p->scope, p->at);
    if (s && s->helper && !s->helper->external) {
        *custom = s->helper;
        p->at++;
        return ALLFOLD_CUSTOM;
    }
    for (allfold_op op = ALLFOLD_SUM; op < ALLFOLD_CUSTOM; op++)
        if ((signs[op] && accept(p, signs[op])) || accept(p, af_ops[op].name))
            return op;
    FAIL(p, here(p),
         "a fold's operator is one of + * min max avg & | ^, or a helper that is defined above");
}

void need_ranks(parser *p) {
    function *f = p->b->function;
    if (!f->rank) {
        f->rank = new_variable(p->context, "rank", ALLFOLD_I64, RANK);
        f->ranks = new_variable(p->context, "ranks", ALLFOLD_I64, RANKS);
    }
}

static void parse_fold_indexes(parser *p, fold *f) {
    const token *names[MOST_AXES];
    if (accept(p, "ranks")) {
        need_ranks(p);
        return;
    }
    do {
        if (f->index_count == MOST_AXES)
            FAIL(p, here(p), "a fold has at most %d indexes", MOST_AXES);
        f->indexes[f->index_count] = parse_index(p, &names[f->index_count]);
        f->index_count++;
    } while (accept(p, ","));
    for (int i = 0; i < f->index_count; i++)
        define(p, names[i], typed(f->indexes[i]->use, names[i]->place));
}

static tuple finish_custom_fold(parser *p, stmt *s, const helper *h, tuple leaves) {
    tuple operands[2], empty = {};
    value arguments[2 * MOST_ITEMS];
    allfold_type types[MOST_ITEMS];
    build_operands(p->b, s, leaves, &operands[0], &operands[1]);
    for (int i = 0; i < 2 * leaves.count; i++) {
        arguments[i] = typed(operands[i / leaves.count].items[i % leaves.count], s->place);
        types[i % leaves.count] = arguments[i].expr->type;
    }
    stmt **outer = build_into(p->b, &s->otherwise);
    const values given = inline_helper(p, h, arguments, 2 * leaves.count, s->place);
    const tuple combined = as_tuple(p, given, types, leaves.count, "the operator's result");
    build_back(p->b, outer);
    if (accept(p, "else")) {
        expect(p, "{", "after else");
        empty = as_tuple(p, parse_values(p), types, leaves.count, "the result for an empty fold");
        expect(p, "}", "after the value");
    }
    for (int i = 0; i < empty.count; i++)
        empty.items[i] = build_let(p->b, "empty", empty.items[i]);
    p->b->place = s->place;
    return build_custom_fold(p->b, s, leaves, combined, empty);
}

/* fold = "fold" "(" operator ")" ("ranks" | index {"," index}) "{" {statement} values "}"
 *        ["else" "{" values "}"] */
values parse_fold_value(parser *p, place at) {
    const parser outside = *p;
    const helper *custom = nullptr;
    expect(p, "(", "after fold");
    const allfold_op op = parse_operator(p, &custom);
    expect(p, ")", "after the operator");
    stmt *s = new_stmt(p->context, FOLD, at, 0, nullptr);
    p->block_start = p->scope;
    parse_fold_indexes(p, s->fold = NEW(p->context, fold));
    if (custom && is_over_ranks(s))
        FAIL(p, at, "a fold over the ranks takes only + * min max avg & | ^");
    expect(p, "{", "after the fold's indexes");
    p->region = ++p->context->ids;
    stmt **outer = build_into(p->b, &s->body);
    parse_statements(p, true);
    const values given = parse_values(p);
    const tuple leaves =
        as_tuple(p, given, nullptr, given.count ? given.count : 1, "a fold's value");
    expect(p, "}", "after the fold's value, which takes no semicolon");
    build_back(p->b, outer);
    p->scope = outside.scope, p->block_start = outside.block_start, p->region = outside.region;
    if (custom)
        return values_of_tuple(finish_custom_fold(p, s, custom, leaves), at);
    allfold_op ops[MOST_ITEMS];
    for (int i = 0; i < leaves.count; i++)
        if (!af_has_op(leaves.items[i]->type, ops[i] = op))
            FAIL(p, at, "%s has no fold by %s", say_type(leaves.items[i]->type), af_ops[op].name);
    p->b->place = at;
    return values_of_tuple(
        op == ALLFOLD_AVG ? build_average(p->b, s, leaves) : build_fold(p->b, s, leaves, ops), at);
}
