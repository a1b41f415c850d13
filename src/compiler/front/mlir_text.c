/* Words, types and names. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/front/mlir.h"

#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.$"

place spot(reader *r) {
    while (r->at += strspn(r->at, " \t\n"), r->at[0] == '/' && r->at[1] == '/')
        r->at += strcspn(r->at, "\n");
    return (place)(r->at - r->context->source + 1);
}

bool sees(reader *r, const char *spelling) {
    const size_t length = strlen(spelling);
    spend(r->context, spot(r), 3);
    return !strncmp(r->at, spelling, length) &&
           !(strchr(WORD, spelling[length - 1]) && strspn(r->at + length, WORD));
}

bool takes(reader *r, const char *spelling) {
    const bool found = sees(r, spelling);
    r->at += found ? strlen(spelling) : 0;
    return found;
}

void needs(reader *r, const char *spelling) {
    if (!takes(r, spelling))
        fail_at(r->context, spot(r), "expected `%s`: give MLIR as mlir-opt prints it", spelling);
}

static const char *take_span(reader *r, size_t length) {
    r->at += length;
    return say(r->context, "%.*s", (int)length, r->at - length);
}

const char *read_word(reader *r) {
    spot(r);
    return take_span(r, strspn(r->at, WORD));
}

const char *read_sigil_name(reader *r, char sigil) {
    needs(r, (char[]){sigil, 0});
    r->at--;
    return take_span(r, 1 + strspn(r->at + 1, WORD "-"));
}

const char *as_identifier(reader *r, const char *name) {
    const bool has_letter = (name[1] | ' ') >= 'a' && (name[1] | ' ') <= 'z';
    char *made = (char *)say(r->context, "%s%.*s", has_letter ? "" : "v", MOST_NAME, name + 1);
    for (char *each = made; (each = strpbrk(each, ".$-"));)
        *each = '_';
    return made;
}

int64_t read_integer(reader *r) {
    const place at = spot(r);
    char *end;
    errno = 0;
    const bool is_hex = r->at[0] == '0' && r->at[1] == 'x';
    const int64_t value =
        *r->at == '-' ? strtoll(r->at, &end, 10) : (int64_t)strtoull(r->at, &end, is_hex ? 16 : 10);
    if (end == r->at || errno)
        fail_at(r->context, at, "expected an integer of up to 64 bits");
    r->at = end;
    return value;
}

void skip_group(reader *r) {
    const place at = spot(r);
    bool in_string = false;
    for (int depth = 0; depth > 0 || r->at - r->context->source < at; r->at++) {
        if (!*r->at)
            fail_at(r->context, at, "this bracket is never closed");
        in_string ^= *r->at == '"';
        if (in_string ? *r->at == '\\' && r->at[1] : r->at[0] == '-' && r->at[1] == '>')
            r->at++;
        else if (!in_string)
            depth += !!strchr("([{<", *r->at) - !!strchr(")]}>", *r->at);
    }
}

void skip_trimmings(reader *r) {
    takes(r, "exact");
    while (takes(r, "fastmath") || takes(r, "overflow") || takes(r, "loc") || sees(r, "{"))
        skip_group(r);
}

/* ---- Types --------------------------------------------------------------------------------- */

static allfold_type read_element_type(reader *r) {
    const place at = spot(r);
    const char *word = read_word(r);
    for (int type = 1; type <= ALLFOLD_I64; type++)
        if (!strcmp(word, say_type(type)))
            return type;
    if (strcmp(word, "index") != 0 && strcmp(word, "i1") != 0)
        fail_at(r->context, at,
                "the type `%.64s` is not supported: only memrefs and scalars of index, i1 to i64, "
                "and floats of 16 to 64 bits",
                word);
    return word[1] == '1' ? ALLFOLD_BOOL : ALLFOLD_I64;
}

/* type = element | "memref" "<" {(number | "?") "x"} element ["," layout] ">" */
mlir_type read_type(reader *r) {
    mlir_type t = {.is_memref = takes(r, "memref<")};
    for (; t.is_memref && *r->at && strchr("0123456789?", *r->at); t.axes++) {
        char *end = (char *)r->at + 1;
        if (t.axes == MOST_AXES)
            fail_at(r->context, spot(r), "an array has at most %d axes", MOST_AXES);
        t.extents[t.axes] = *r->at == '?' ? -1 : strtoll(r->at, &end, 10);
        if (*end != 'x' || t.extents[t.axes] >= (int64_t)1 << EXTENT_BITS)
            fail_at(r->context, spot(r), "expected an extent below 2^%d, and then x", EXTENT_BITS);
        r->at = end + 1;
    }
    t.element = read_element_type(r);
    while (t.is_memref && takes(r, ",")) {
        t.has_layout = true;
        takes(r, "#");
        read_word(r);
        if (sees(r, "<"))
            skip_group(r);
    }
    if (t.is_memref)
        needs(r, ">");
    return t;
}

mlir_type read_colon_type(reader *r) {
    skip_trimmings(r);
    needs(r, ":");
    return read_type(r);
}

/* ---- Names --------------------------------------------------------------------------------- */

ssa *bind_name(reader *r, const char *name) {
    ssa *made = NEW(r->context, ssa);
    *made = (ssa){name, .outer = r->scope};
    r->scope = made;
    return made;
}

const ssa *read_named(reader *r, char sigil) {
    const place at = spot(r);
    const char *name = read_sigil_name(r, sigil);
    const ssa *found = r->scope;
    for (; found && strcmp(found->name, name) != 0; found = found->outer)
        spend(r->context, at, 1);
    if (!found)
        fail_at(r->context, at, "%.64s is not defined", name);
    return found;
}

const expr *read_operand(reader *r, allfold_type wanted) {
    const place at = spot(r);
    const ssa *s = read_named(r, '%');
    const int64_t number = takes(r, "#") ? read_integer(r) : 0;
    if (number < 0 || number >= s->values.count ||
        (wanted && s->values.items[number]->type != value_type(wanted)))
        fail_at(r->context, at, "this is not a scalar%s%s", wanted ? " of " : "",
                wanted ? say_type(wanted) : "");
    return s->values.items[number];
}

const view *read_view(reader *r) {
    const place at = spot(r);
    const view *v = read_named(r, '%')->view;
    if (!v)
        fail_at(r->context, at, "this is not a memref");
    return v;
}

tuple read_indexes(reader *r, const char *closer, bool *is_literal) {
    tuple t = {};
    for (bool more = !sees(r, closer); more; more = takes(r, ","), t.count++) {
        if (t.count == MOST_ITEMS)
            fail_at(r->context, spot(r), "there are more than %d of these", MOST_ITEMS);
        const bool is_number = is_literal && !sees(r, "%");
        if (is_literal)
            is_literal[t.count] = is_number;
        t.items[t.count] =
            is_number ? whole(r->context, read_integer(r)) : read_operand(r, ALLFOLD_I64);
    }
    needs(r, closer);
    return t;
}
