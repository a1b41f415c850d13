/* The seam between Allfold and the system. Allocation, the clock and every system call that can
 * fail pass through it, so that tests can fail the Nth of them or own time. A call that is not
 * waiting uses none of them. */
#pragma once

#include <pthread.h>
#include <stdlib.h>

#include "base/error.h"

typedef struct af_seam_hooks {
    bool (*fails)(void); /* sets errno and returns true to fail the next operation */
    int64_t (*now)(void);
    int host; /* processes that differ in this take each other for ranks on other hosts */
} af_seam_hooks;

extern af_seam_hooks af_seam;

/* Makes `call`, whose value on failure is `failed`. */
#define AF_SYS_OR(failed, call) (AF_UNLIKELY(af_seam.fails && af_seam.fails()) ? (failed) : (call))
#define AF_SYS(call) AF_SYS_OR(-1, call)

/* Zeroed memory, for free(). Sets the message when it returns nullptr. */
void *af_allocate(size_t count, size_t size);

/* The same but not zeroed, which is several times quicker; and that on cache lines of its own. */
void *af_allocate_raw(size_t bytes);
void *af_allocate_lines(size_t bytes);

/* Monotonic nanoseconds. */
int64_t af_now(void);

constexpr int64_t AF_MICROSECOND = 1000;
constexpr int64_t AF_MILLISECOND = 1000000;
constexpr int64_t AF_SECOND = 1000000000;
#define AF_FOREVER INT64_MAX

static inline double af_seconds(int64_t nanoseconds) {
    return (double)nanoseconds / (double)AF_SECOND;
}

/* Sleeps, for when nothing can tell that a wait is over. */
void af_pause(int64_t nanoseconds);

size_t af_page_size(void);

/* Up to 256 bytes that nobody can guess. */
allfold_status af_random(void *bytes, size_t count);

/* Starts a thread of Allfold's own, which takes none of the process's signals. Its name must start
 * with the prefix. */
#define AF_THREAD_PREFIX "allfold-"
allfold_status af_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                               void *argument);
