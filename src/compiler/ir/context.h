/* What one compilation owns: its memory, its source, and the way out on an error.
 *
 * Nothing is freed on its own, and an error jumps straight to whoever set `escape`. So no function
 * of the compiler returns a status. */
#pragma once

#include <allfold.h>
#include <setjmp.h>
#include <stdarg.h>

#include "base/common.h"

/* An offset into the source, plus one. Zero is nowhere. */
typedef int place;

typedef struct context {
    struct chunk *chunks;
    size_t bytes;
    const char *name, *source;
    int length;
    int *line_starts, lines;
    long steps; /* of analysis, which is bounded */
    int ids;

    jmp_buf escape;
    allfold_status status;
    char message[2048];
} context;

void context_free(context *c);

/* Copies the source, less any byte order mark. */
void context_read(context *c, const char *name, const char *source, size_t length);

/* Zeroed. */
void *reserve(context *c, size_t count, size_t size);
#define NEW(c, type) ((type *)reserve(c, 1, sizeof(type)))

/* Makes room for one more item in an array that only ever grows by this. */
void *grow(context *c, void *items, int count, size_t size);
#define APPEND(c, items, count, ...)                                                               \
    ((items) = grow(c, items, count, sizeof(typeof(*(items)))), (items)[(count)++] = (__VA_ARGS__))

/* A loop over such an array, which is nullptr while it is empty. */
#define EACH(item, items, count)                                                                   \
    for (const typeof(*(items)) *(item) = (items); (item) && (item) < (items) + (count); (item)++)

/* The message shows the place's line, with a caret. */
[[noreturn]] AF_PRINTF(3) void fail_at(context *c, place at, const char *format, ...);
[[noreturn]] AF_PRINTF(3) void fail_with(context *c, allfold_status status, const char *format,
                                         ...);

/* Counts towards the limit on a compilation's time. */
void spend(context *c, place at, long steps);

typedef struct position {
    int line, column;
} position;

position position_of(const context *c, place at);

/* ---- Text ---------------------------------------------------------------------------------- */

AF_PRINTF(2) const char *say(context *c, const char *format, ...);

/* "file:line:column" */
const char *say_place(context *c, place at);

/* In double quotes, for C or for JSON. */
const char *say_quoted(context *c, const char *raw, bool for_json);

typedef struct text {
    context *context;
    char *data;
    size_t length, capacity;
    int indent;
} text;

AF_PRINTF(2) void put(text *t, const char *format, ...);

/* A line of code. One that starts with } or ends with { moves the indentation. */
AF_PRINTF(2) void line(text *t, const char *format, ...);

static inline const char *text_of(const text *t) {
    return t->data ? t->data : "";
}
