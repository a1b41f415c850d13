#include "base/sys.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "base/simulation.h"

af_seam_hooks af_seam;

void *af_allocate(size_t count, size_t size) {
    void *memory = AF_SYS_OR(nullptr, calloc(count, size));
    if (!memory)
        af_set_message("cannot allocate %zu x %zu bytes", count, size);
    return memory;
}

static void *explained(void *memory, size_t bytes) {
    if (!memory)
        af_set_message("cannot allocate %zu bytes", bytes);
    return memory;
}

void *af_allocate_raw(size_t bytes) {
    return explained(AF_SYS_OR(nullptr, malloc(bytes)), bytes);
}

void *af_allocate_lines(size_t bytes) {
    return explained(AF_SYS_OR(nullptr, aligned_alloc(AF_APART, af_round_up(bytes, AF_APART))),
                     bytes);
}

int64_t af_now(void) {
    if (AF_UNLIKELY(af_own_actor))
        return af_own_actor->simulation->now;
    if (AF_UNLIKELY(af_seam.now))
        return af_seam.now();
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * AF_SECOND + now.tv_nsec;
}

void af_pause(int64_t nanoseconds) {
    if (af_own_actor)
        af_actor_sleep(nullptr, nanoseconds);
    else
        nanosleep(&(struct timespec){nanoseconds / AF_SECOND, nanoseconds % AF_SECOND}, nullptr);
}

allfold_status af_random(void *bytes, size_t count) {
    return AF_SYS(getentropy(bytes, count)) == 0 ? ALLFOLD_OK : af_system_error("get random bytes");
}

size_t af_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

allfold_status af_thread_start(pthread_t *thread, const char *name, void *(*body)(void *),
                               void *argument) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = AF_SYS_OR(errno, pthread_create(thread, nullptr, body, argument));
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (error) {
        errno = error;
        return af_system_error("start a thread");
    }
    pthread_setname_np(*thread, name);
    return ALLFOLD_OK;
}
