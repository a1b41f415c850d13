/* What /proc tells about another process. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/* Strings that each end with a zero byte. The caller frees `data`. */
typedef struct af_process_strings {
    char *data;
    size_t bytes;
} af_process_strings;

/* `file_name` is "environ" or "cmdline". There are no strings if it cannot be read. */
af_process_strings af_read_process_strings(pid_t pid, const char *file_name);

/* The value in "name=value", and the argument after `option`. Each is nullptr if there is none. */
const char *af_find_variable(const af_process_strings *environment, const char *name);
const char *af_find_option(const af_process_strings *arguments, const char *option);

/* 0 if it has none, or is not visible. */
pid_t af_get_parent_pid(pid_t pid);
