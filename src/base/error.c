#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static thread_local char last_message[AF_MESSAGE_BYTES];

const char *allfold_last_error(void) {
    return last_message;
}

void af_set_message(const char *format, ...) {
    char message[AF_MESSAGE_BYTES]; /* the arguments may quote the last message */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    memcpy(last_message, message, strlen(message) + 1);
}

void af_name_rank(int rank) {
    af_set_message("rank %d: %s", rank, last_message);
}

const char *af_get_error_text(int error) {
    return error == EBADF ? "the program has closed a file descriptor that belongs to Allfold"
                          : strerror(error);
}

bool af_describe_errno(const char *action) {
    bool out_of_memory = errno == ENOMEM || errno == ENOSPC;
    af_set_message("cannot %s: %s", action, af_get_error_text(errno));
    return out_of_memory;
}

void af_error_save(af_error *error, allfold_status status) {
    error->status = status;
    if (status != ALLFOLD_OK)
        memcpy(error->message, last_message, sizeof error->message);
}

allfold_status af_error_raise(const af_error *error) {
    if (error->status != ALLFOLD_OK)
        af_set_message("%.*s", AF_MESSAGE_BYTES - 1, error->message);
    return error->status;
}

void af_rank_list_add(af_rank_list *list, int rank) {
    if (list->count < (int)AF_LENGTH(list->first))
        list->first[list->count] = rank;
    list->count++;
}

const char *af_rank_list_text(af_rank_list *list) {
    char *at = stpcpy(list->text, list->count == 1 ? "rank" : "ranks");
    const char *end = list->text + sizeof list->text;
    int shown = af_rank_list_shown(list);
    for (int i = 0; i < shown; i++)
        at += snprintf(at, end - at, "%s %d", i ? "," : "", list->first[i]);
    if (shown < list->count)
        snprintf(at, end - at, " and %d more", list->count - shown);
    return list->text;
}
