#include "base/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

af_process_strings af_read_process_strings(pid_t pid, const char *file_name) {
    char path[64], block[4096];
    af_process_strings strings = {};
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file_name);
    FILE *file = fopen(path, "re");
    if (!file)
        return strings;
    FILE *copy = open_memstream(&strings.data, &strings.bytes); /* it appends a zero byte */
    while (copy && !feof(file) && !ferror(file))
        fwrite(block, 1, fread(block, 1, sizeof block, file), copy);
    if (copy)
        fclose(copy);
    fclose(file);
    return strings;
}

/* What follows the first string that starts with `prefix` and `separator`. */
static const char *find_suffix(const af_process_strings *strings, const char *prefix,
                               char separator) {
    const size_t length = strlen(prefix);
    for (size_t offset = 0; offset + length < strings->bytes;
         offset += strlen(strings->data + offset) + 1)
        if (strncmp(strings->data + offset, prefix, length) == 0 &&
            strings->data[offset + length] == separator)
            return strings->data + offset + length + 1;
    return nullptr;
}

const char *af_find_variable(const af_process_strings *environment, const char *name) {
    return find_suffix(environment, name, '=');
}

const char *af_find_option(const af_process_strings *arguments, const char *option) {
    return find_suffix(arguments, option, '\0');
}

pid_t af_get_parent_pid(pid_t pid) {
    af_process_strings status = af_read_process_strings(pid, "stat");
    const char *name_end = status.data ? strrchr(status.data, ')') : nullptr;
    /* pid (name) state parent ... */
    const long parent = name_end && strlen(name_end) > 4 ? strtol(name_end + 4, nullptr, 10) : 0;
    free(status.data);
    return (pid_t)parent;
}
