#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/common.h"

static FILE *open_file(const char *directory, const char *name) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path)
        return nullptr;
    return fopen(path, "re");
}

/* The `index`th word of a one-line file as a number; 0 if it is missing or is "max". */
static long read_number(const char *directory, const char *name, int index) {
    char line[64], *cursor = line;
    FILE *file = open_file(directory, name);
    if (!file)
        return 0;
    long number = 0;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= index; i++)
            number = strtol(cursor, &cursor, 10);
    fclose(file);
    return number;
}

/* Reads one cgroup's limit, or SIZE_MAX if it has none. */
typedef size_t limit_reader(const char *directory, bool is_unified);

static size_t read_cpu_quota(const char *directory, bool is_unified) {
    const long time = read_number(directory, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (time <= 0)
        return SIZE_MAX;
    const long period = is_unified ? read_number(directory, "cpu.max", 1)
                                   : read_number(directory, "cpu.cfs_period_us", 0);
    return period > 0 ? af_divide_up(time, period) : SIZE_MAX;
}

static size_t read_file_cache(const char *directory, bool is_unified) {
    FILE *file = open_file(directory, "memory.stat");
    if (!file)
        return 0;
    size_t bytes = 0;
    for (char line[128]; fgets(line, sizeof line, file);) {
        char *value = line;
        const char *key = strsep(&value, " ");
        if (value && (strcmp(key, is_unified ? "active_file" : "total_active_file") == 0 ||
                      strcmp(key, is_unified ? "inactive_file" : "total_inactive_file") == 0))
            bytes += strtoull(value, nullptr, 10);
    }
    fclose(file);
    return bytes;
}

static size_t read_free_memory(const char *directory, bool is_unified) {
    const long limit =
        read_number(directory, is_unified ? "memory.max" : "memory.limit_in_bytes", 0);
    if (limit <= 0 || limit > LONG_MAX / 2) /* version 1 writes "none" as a huge number */
        return SIZE_MAX;
    const size_t usage =
        read_number(directory, is_unified ? "memory.current" : "memory.usage_in_bytes", 0);
    const size_t capacity = limit + read_file_cache(directory, is_unified);
    return capacity - af_min(usage, capacity);
}

/* Inside a container the deeper directories of `path` may be missing, and the mount point itself is
 * the container's group. `controller` is empty for version 2. */
static size_t read_path_limit(const char *root, const char *controller, const char *path,
                              limit_reader *read_limit) {
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s/%s%s", root, controller, path);
    size_t limit = SIZE_MAX;
    while (strlen(directory) > strlen(root)) {
        limit = af_min(limit, read_limit(directory, !*controller));
        *strrchr(directory, '/') = '\0';
    }
    return limit;
}

static size_t find_lowest_limit(const char *membership, const char *root, const char *controller,
                                limit_reader *read_limit) {
    FILE *file = fopen(membership, "re");
    if (!file)
        return SIZE_MAX;
    size_t limit = SIZE_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* id:controller,controller:path */
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        path[strcspn(path, "\n")] = '\0';
        for (const char *name; (name = strsep(&controllers, ","));)
            if (!*name || strcmp(name, controller) == 0)
                limit = af_min(limit, read_path_limit(root, name, path, read_limit));
    }
    fclose(file);
    return limit;
}

int af_cgroup_quota(const char *membership, const char *root) {
    const size_t quota = find_lowest_limit(membership, root, "cpu", read_cpu_quota);
    return quota > INT_MAX ? 0 : (int)quota;
}

size_t af_get_cgroup_free_memory(const char *membership, const char *root) {
    return find_lowest_limit(membership, root, "memory", read_free_memory);
}
