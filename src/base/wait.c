#include "base/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/simulation.h"

/* Waking a sleeper takes some tens of microseconds, which is then a few percent of its wait. */
constexpr int64_t yield_time = AF_MILLISECOND;
constexpr int64_t first_slice = 250 * AF_MICROSECOND;

thread_local bool af_shares_core;
thread_local bool (*af_idle_hook)(void);
static thread_local const allfold_idle *own_idle;

const allfold_idle *allfold_set_idle(const allfold_idle *idle) {
    const allfold_idle *before = own_idle;
    own_idle = idle;
    return before;
}

allfold_status af_check_interrupt(int rank) {
    if (own_idle && own_idle->interrupted && own_idle->interrupted(own_idle->context))
        return af_fail(ALLFOLD_ERROR_ABORTED, "rank %d was interrupted", rank);
    return ALLFOLD_OK;
}

static bool poll_for_caller(void) {
    if (!own_idle || !own_idle->poll)
        return false;
    own_idle->poll(own_idle->context);
    return true;
}

void af_bell_wake(af_bell *bell) {
    uint32_t armed = af_peek(bell) | 1;
    if (af_own_actor) {
        af_publish(bell, armed + 2);
        af_actor_wake(bell);
    } else if (atomic_compare_exchange_strong(bell, &armed, armed + 1)) {
        syscall(SYS_futex, bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    }
}

void af_bell_sound(af_bell *bell) {
    af_bell_wake(bell);
    if (af_own_actor)
        af_actor_yield();
}

static void sleep_on(af_bell *bell, uint32_t ticket, int64_t nanoseconds) {
    const struct timespec slice = {nanoseconds / AF_SECOND, nanoseconds % AF_SECOND};
    const bool polls = poll_for_caller();
    if (af_own_actor)
        af_actor_sleep(bell, af_peek(bell) == ticket ? nanoseconds : 0);
    else if (polls)
        for (const int64_t end = af_now() + nanoseconds; af_peek(bell) == ticket && af_now() < end;
             poll_for_caller())
            sched_yield();
    else
        syscall(SYS_futex, bell, FUTEX_WAIT, ticket, &slice, nullptr, 0);
}

/* Arms the bell in one call and sleeps in the next, so that the caller looks at its condition in
 * between. */
bool af_doze(af_waiter *waiter, af_bell *bell) {
    if (!waiter->started)
        waiter->started = af_now();
    if (waiter->armed != bell) {
        waiter->armed = bell;
        waiter->ticket = atomic_fetch_or(bell, 1) | 1;
        waiter->slice = first_slice;
        return false;
    }
    if (af_idle_hook && af_idle_hook())
        return true;
    sleep_on(bell, waiter->ticket, waiter->slice);
    if (af_peek(bell) != waiter->ticket)
        waiter->armed = nullptr;
    waiter->slice = (int64_t)af_min(waiter->slice * 4, waiter->longest_slice);
    return true;
}

static long context_switches(void) {
    struct rusage usage = {};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

bool af_wait_slowly(af_waiter *waiter, af_bell *bell) {
    int64_t now = af_now();
    if (!waiter->started)
        waiter->started = now;
    if (now - waiter->started >= yield_time || af_own_actor)
        return af_doze(waiter, bell);
    const long switches = waiter->probes ? context_switches() : 0;
    sched_yield();
    if (waiter->probes)
        af_shares_core = context_switches() != switches && af_now() - now < first_slice;
    waiter->probes = false;
    poll_for_caller();
    return false;
}
