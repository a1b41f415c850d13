/* A status goes up the stack, and its message waits in a buffer of the calling thread. */
#pragma once

#include <allfold.h>

#include "base/common.h"

enum { AF_MESSAGE_BYTES = 512 };

AF_COLD AF_PRINTF(1) void af_set_message(const char *format, ...);

/* Sets the message and yields `status`. */
#define af_fail(status, ...) (af_set_message(__VA_ARGS__), (allfold_status)(status))
#define af_bad_argument(...) af_fail(ALLFOLD_ERROR_ARGUMENT, __VA_ARGS__)

/* The number by which messages name `rank`. `global_ranks` is as in allfold_config. */
static inline int af_map_rank(const int *global_ranks, int rank) {
    return global_ranks ? global_ranks[rank] : rank;
}

/* Puts "rank 3: " before the message, for an error of this rank that others will report. */
AF_COLD void af_name_rank(int rank);

/* As strerror, but EBADF is explained: it comes from af_get_fd. */
const char *af_get_error_text(int error);

/* Sets the message to "cannot `action`: `errno`'s text", and tells whether memory ran out. */
AF_COLD bool af_describe_errno(const char *action);

static inline allfold_status af_system_error(const char *action) {
    return af_describe_errno(action) ? ALLFOLD_ERROR_MEMORY : ALLFOLD_ERROR_SYSTEM;
}

#define AF_TRY(expression)                                                                         \
    do {                                                                                           \
        allfold_status tried = (expression);                                                       \
        if (AF_UNLIKELY(tried != ALLFOLD_OK))                                                      \
            return tried;                                                                          \
    } while (0)

/* An error on its way to another thread or rank. */
typedef struct af_error {
    allfold_status status;
    char message[AF_MESSAGE_BYTES];
} af_error;

void af_error_save(af_error *error, allfold_status status);
allfold_status af_error_raise(const af_error *error);

/* Ranks for a message: "rank 3", "ranks 1, 4", "ranks 0, 1, 2, 3, 4, 5, 6, 7 and 56 more". */
typedef struct af_rank_list {
    int count;
    int first[8];
    char text[128];
} af_rank_list;

static inline int af_rank_list_shown(const af_rank_list *list) {
    return (int)af_min(list->count, AF_LENGTH(list->first));
}

void af_rank_list_add(af_rank_list *list, int rank);
const char *af_rank_list_text(af_rank_list *list);
