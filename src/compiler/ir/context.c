#include "compiler/ir/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/ir/limits.h"

/* ---- Memory -------------------------------------------------------------------------------- */

typedef struct chunk {
    struct chunk *next;
    size_t used, size;
    max_align_t data[];
} chunk;

void context_free(context *c) {
    for (chunk *each = c->chunks, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    c->chunks = nullptr;
}

void *reserve(context *c, size_t count, size_t size) {
    const size_t bytes = af_round_up(count * size, sizeof(max_align_t));
    if (!c->chunks || c->chunks->size - c->chunks->used < bytes) {
        const size_t room = af_max(bytes, 32 * AF_KIB);
        if ((c->bytes += room) > (size_t)MOST_MIB << 20)
            fail_at(c, 0, "compiling this takes more than %d MiB: split the file", MOST_MIB);
        chunk *made = malloc(sizeof *made + room);
        if (!made)
            fail_with(c, ALLFOLD_ERROR_MEMORY, "cannot allocate %zu bytes", room);
        *made = (chunk){c->chunks, 0, room};
        c->chunks = made;
    }
    c->chunks->used += bytes;
    return memset((char *)c->chunks->data + c->chunks->used - bytes, 0, bytes);
}

void *grow(context *c, void *items, int count, size_t size) {
    if (count & (count - 1))
        return items;
    void *larger = reserve(c, count ? 2 * count : 1, size);
    return count ? memcpy(larger, items, count * size) : larger;
}

/* ---- The source ---------------------------------------------------------------------------- */

void context_read(context *c, const char *name, const char *source, size_t length) {
    c->name = say(c, "%s", name);
    if (length > (size_t)MOST_SOURCE_KIB * AF_KIB)
        fail_at(c, 0, "the source is longer than %d KiB: split it", MOST_SOURCE_KIB);
    if (length >= 2 && (!memcmp(source, "\xff\xfe", 2) || !memcmp(source, "\xfe\xff", 2)))
        fail_at(c, 0, "this is UTF-16: save it as UTF-8");
    const size_t mark = length >= 3 && !memcmp(source, "\xef\xbb\xbf", 3) ? 3 : 0;
    char *copy = reserve(c, length + 1, 1);
    c->source = copy;
    APPEND(c, c->line_starts, c->lines, 0);
    for (size_t i = mark; i < length; i++) {
        if (source[i] == '\r' && i + 1 < length && source[i + 1] == '\n')
            continue;
        if ((copy[c->length++] = (char)(source[i] == '\r' ? '\n' : source[i])) == '\n')
            APPEND(c, c->line_starts, c->lines, c->length);
    }
    if ((int)strlen(copy) < c->length)
        fail_at(c, (int)strlen(copy) + 1, "there is a zero byte here: save the file as UTF-8 text");
}

static bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

position position_of(const context *c, place at) {
    int low = 0, column = 1;
    for (int high = c->lines; high - low > 1;)
        *(c->line_starts[(low + high) / 2] < at ? &low : &high) = (low + high) / 2;
    for (int i = c->line_starts[low]; i < at - 1; i++)
        column += starts_character(c->source[i]);
    return (position){low + 1, column};
}

/* ---- Errors -------------------------------------------------------------------------------- */

/* Of a long line, only what lies near the place. Tabs stay, so that the caret lines up. */
static void show_line(const context *c, place at, char *to, size_t room) {
    enum { AROUND = 100 };
    const char *spot = c->source + at - 1, *from = spot, *end = spot;
    while (from > c->source && from[-1] != '\n' &&
           (spot - from < AROUND || !starts_character(*from)) && spot - from < AROUND + 3)
        from--;
    while (*end && *end != '\n' && (end - spot < AROUND || !starts_character(*end)) &&
           end - spot < AROUND + 3)
        end++;
    char shown[2 * AROUND + 8] = "", margin[AROUND + 8] = "";
    for (int i = 0, blanks = 0; from + i < end; i++) {
        shown[i] = (char)((unsigned char)from[i] < ' ' && from[i] != '\t' ? '?' : from[i]);
        if (from + i < spot && starts_character(from[i]))
            margin[blanks++] = from[i] == '\t' ? '\t' : ' ';
    }
    snprintf(to, room, "\n%s\n%s^", shown, margin);
}

void fail_at(context *c, place at, const char *format, ...) {
    char reason[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!at)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "%.500s: error: %s", c->name, reason);
    const position p = position_of(c, at);
    char excerpt[400];
    show_line(c, at, excerpt, sizeof excerpt);
    fail_with(c, ALLFOLD_ERROR_ARGUMENT, "%.500s:%d:%d: error: %s%s", c->name, p.line, p.column,
              reason, excerpt);
}

void fail_with(context *c, allfold_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c->message, sizeof c->message, format, arguments);
    va_end(arguments);
    c->status = status;
    longjmp(c->escape, 1);
}

void spend(context *c, place at, long steps) {
    if ((c->steps += steps) > MOST_STEPS)
        fail_at(c, at,
                "this is too large or too intricate to analyse: split the kernel or the file");
}

/* ---- Text ---------------------------------------------------------------------------------- */

static const char *say_list(context *c, const char *format, va_list arguments) {
    char brief[256];
    va_list again;
    va_copy(again, arguments);
    const size_t bytes = (size_t)vsnprintf(brief, sizeof brief, format, again) + 1;
    va_end(again);
    char *said = reserve(c, bytes, 1);
    if (bytes <= sizeof brief)
        return memcpy(said, brief, bytes);
    vsnprintf(said, bytes, format, arguments);
    return said;
}

#define SAID(c, format)                                                                            \
    __extension__({                                                                                \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        const char *result = say_list(c, format, arguments);                                       \
        va_end(arguments);                                                                         \
        result;                                                                                    \
    })

const char *say(context *c, const char *format, ...) {
    return SAID(c, format);
}

const char *say_place(context *c, place at) {
    const position p = position_of(c, at);
    return say(c, "%s:%d:%d", c->name, p.line, p.column);
}

static void append(text *t, const char *piece) {
    const size_t length = strlen(piece);
    if (t->length + length >= t->capacity) {
        t->capacity = 2 * (t->length + length) + 16;
        t->data = memcpy(reserve(t->context, t->capacity, 1), text_of(t), t->length);
    }
    memcpy(t->data + t->length, piece, length + 1);
    t->length += length;
}

/* A question mark could begin a trigraph. */
const char *say_quoted(context *c, const char *raw, bool for_json) {
    text t = {.context = c};
    for (const unsigned char *at = (const unsigned char *)raw; *at; at++) {
        const bool is_odd = *at < ' ' || *at == '"' || *at == '\\';
        if (is_odd || (!for_json && (*at == '?' || *at > '~')))
            put(&t, for_json ? "\\u%04x" : "\\%03o", *at);
        else
            append(&t, (char[]){(char)*at, 0});
    }
    return say(c, "\"%s\"", text_of(&t));
}

void put(text *t, const char *format, ...) {
    append(t, SAID(t->context, format));
}

void line(text *t, const char *format, ...) {
    const char *said = SAID(t->context, format);
    t->indent -= said[0] == '}';
    for (int i = 0; said[0] && said[0] != '#' && i < t->indent; i++)
        append(t, "    ");
    append(t, said);
    append(t, "\n");
    t->indent += said[0] && said[strlen(said) - 1] == '{';
}
