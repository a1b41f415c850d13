#include "compiler/front/lexer.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/limits.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool is(const token *t, const char *spelling) {
    return t->start[0] == spelling[0] && !strncmp(t->start, spelling, t->length) &&
           !spelling[t->length];
}

double read_real(context *c, const char *start, char **end) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    if (!plain)
        fail_with(c, ALLFOLD_ERROR_MEMORY, "cannot make a locale");
    const double value = strtod_l(start, end, plain);
    freelocale(plain);
    return value;
}

static const char *skip_blanks(context *c, const char *source, const char *at) {
    for (;;) {
        at += strspn(at, " \t\n\f\v");
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            if (!end)
                fail_at(c, (place)(at - source + 1), "this comment never ends: close it with */");
            at = end + 2;
        } else {
            return at;
        }
    }
}

static void scan_number(context *c, token *t) {
    const bool is_hex = t->start[0] == '0' && (t->start[1] | ' ') == 'x';
    char *end;
    read_real(c, t->start, &end);
    t->length = (int)(end - t->start);
    const int digits = is_hex ? 2 + (int)strspn(t->start + 2, DIGITS "abcdefABCDEF")
                              : (int)strspn(t->start, DIGITS);
    t->kind = digits >= t->length ? INTEGER : REAL;
    if (*end && strchr(LETTERS "_.", *end))
        fail_at(c, t->place + t->length, "a number takes no suffix: write a cast, such as f32(1)");
}

static void scan(context *c, token *t) {
    static const char pairs[][3] = {"->", "==", "!=", "<=", ">=", "<<", ">>",
                                    "&&", "||", "+=", "-=", "*=", "/="};
    const char first = t->start[0];
    if (!first) {
        t->kind = END;
    } else if (strchr(LETTERS, first)) {
        t->kind = NAME;
        if ((t->length = (int)strspn(t->start, LETTERS DIGITS "_")) > MOST_NAME)
            fail_at(c, t->place, "a name may have at most %d characters", MOST_NAME);
    } else if (strchr(DIGITS, first) ||
               (first == '.' && t->start[1] && strchr(DIGITS, t->start[1]))) {
        scan_number(c, t);
    } else if (strchr("(){}[],;:=<>+-*/%&|^~!?", first)) {
        t->kind = SIGN;
        t->length = 1;
        for (size_t i = 0; i < AF_LENGTH(pairs); i++)
            t->length += first == pairs[i][0] && t->start[1] == pairs[i][1];
    } else if (first & 0x80) {
        fail_at(c, t->place,
                "this character is not ASCII, which only comments may be: if it looks "
                "like a space, a dash or a quote, type it again");
    } else {
        fail_at(c, t->place,
                first == '#'   ? "a comment starts with //"
                : first == '_' ? "a name starts with a letter"
                               : "this character is no part of the language");
    }
}

const token *tokenize(context *c, const char *source, bool has_places) {
    token *tokens = nullptr, t = {.kind = SIGN, .start = source};
    for (int count = 0; t.kind != END; APPEND(c, tokens, count, t)) {
        t = (token){.start = skip_blanks(c, source, t.start + t.length)};
        t.place = has_places ? (place)(t.start - source + 1) : 0;
        scan(c, &t);
    }
    return tokens;
}
