/* The language's text as tokens. */
#pragma once

#include "compiler/ir/context.h"

typedef enum token_kind { END, NAME, INTEGER, REAL, SIGN } token_kind;

typedef struct token {
    token_kind kind;
    int length;
    const char *start;
    place place; /* 0 in the prelude */
} token;

/* The last is END. */
const token *tokenize(context *c, const char *source, bool has_places);

bool is(const token *t, const char *spelling);

/* A number as C writes it, whatever the locale. */
double read_real(context *c, const char *start, char **end);
