/* The one way to wait: spin briefly, then yield, then sleep on a bell in bounded slices.
 *
 *     af_waiter waiter = af_waiter_make(crowded);
 *     while (!condition)
 *         if (af_wait(&waiter, bell))
 *             look at peers and deadlines;
 */
#pragma once

#include "base/atomic.h"
#include "base/sys.h"

/* A futex word, which may lie in shared memory. Its low bit says that someone may be asleep. */
typedef _Atomic uint32_t af_bell;

void af_bell_wake(af_bell *bell);

/* The same, and in a simulation a chance for another thread to run. There a bell stays armed. */
void af_bell_sound(af_bell *bell);

/* Call after publishing what others may wait for. There is no fence here, so this can miss a waiter
 * that is arming the bell at the same instant. That waiter then loses at most its first, short,
 * slice of sleep, and every call that nobody sleeps on saves the fence. */
static inline void af_bell_ring(af_bell *bell) {
    af_keep_order();
    if (AF_UNLIKELY(af_peek(bell) & 1))
        af_bell_sound(bell);
}

typedef struct af_waiter {
    unsigned spins;        /* left before yielding */
    bool probes;           /* the next yield sets af_shares_core */
    uint32_t ticket;       /* the value of the armed bell */
    af_bell *armed;        /* the bell that was armed before the last look at the condition */
    int64_t started;       /* when spinning ended, or 0 */
    int64_t slice;         /* the length of the next sleep */
    int64_t longest_slice; /* shorten this when other things than the bell can end the wait */
} af_waiter;

enum { AF_SPINS = 512 };

/* Whether this thread's last yield went to another that soon gave the core back: most likely a
 * peer, which the kernel has put on the same core although there are enough. */
extern thread_local bool af_shares_core;

/* What a simulated rank does before each sleep, or nullptr. If it returns true, there is none. */
extern thread_local bool (*af_idle_hook)(void);

/* `crowded`: threads outnumber cores, so spinning would keep a peer from running. */
static inline af_waiter af_waiter_make(bool crowded) {
    return (af_waiter){.spins = crowded || af_shares_core ? 0 : AF_SPINS,
                       .probes = !crowded,
                       .longest_slice = 50 * AF_MILLISECOND};
}

bool af_wait_slowly(af_waiter *waiter, af_bell *bell);

/* Returns false, at once, if the waiter has no spins left. */
static inline bool af_spin(af_waiter *waiter) {
    if (AF_UNLIKELY(waiter->spins == 0))
        return false;
    waiter->spins--;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("isb"); /* `yield` takes no time on most cores */
#endif
    return true;
}

/* Waits a little. Returns true after each sleep. */
static inline bool af_wait(af_waiter *waiter, af_bell *bell) {
    return !af_spin(waiter) && af_wait_slowly(waiter, bell);
}

/* Sleeps on `bell` without spinning or yielding first; otherwise as af_wait. */
bool af_doze(af_waiter *waiter, af_bell *bell);

/* Asks the thread's allfold_idle whether `rank` is to give up. Call after a sleep, with no lock. */
allfold_status af_check_interrupt(int rank);

static inline int64_t af_waited(const af_waiter *waiter) {
    return af_now() - waiter->started;
}
