#include "exec/service.h"

#include <sched.h>

#include "base/simulation.h"
#include "exec/request.h"

LIST_HEAD(comms, allfold_comm);

static struct service {
    pthread_mutex_t lifecycle; /* held to start or stop the thread */
    pthread_t thread;
    af_bell bell;
    _Atomic bool requested; /* since the thread last looked */
    _Atomic uint64_t moves;
    _Atomic int64_t looked; /* before its last whole sweep that did nothing; 0 without a thread */

    pthread_mutex_t lock; /* guards the rest; held while asleep on a communicator's bell */
    _Atomic int callers;  /* that want the lock */
    struct comms comms;
} service = {.lifecycle = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct sweep {
    bool moved, pending, crowded;
    af_bell *bell;
} sweep;

static sweep serve_all(const struct comms *comms, bool slept) {
    sweep r = {};
    for (allfold_comm *comm = LIST_FIRST(comms); comm; comm = LIST_NEXT(comm, service_link)) {
        if (!af_peek(&comm->pending))
            continue;
        r.pending = true;
        if (af_peek(&comm->drivers) || pthread_mutex_trylock(&comm->lock) != 0)
            continue;
        r.moved |= af_request_serve(comm, slept, &r.bell);
        r.crowded |= comm->settings.crowded;
        pthread_mutex_unlock(&comm->lock);
    }
    if (r.moved)
        atomic_fetch_add_explicit(&service.moves, 1, memory_order_relaxed);
    return r;
}

af_background af_service_state(void) {
    const int64_t looked = af_observe(&service.looked);
    return (af_background){af_peek(&service.moves), looked && !af_own_actor ? looked : AF_FOREVER};
}

static thread_local struct comms own_comms; /* of a simulated rank */

static bool serve_own(void) {
    return serve_all(&own_comms, true).moved;
}

/* Waking this thread would cost a caller that goes on to wait for its request more than most calls
 * take. So while requests are being made it looks by itself, and only later sleeps on its bell. */
static void rest(af_waiter *waiter, int *naps_left, bool pending) {
    enum { NAPS = 100 };
    if (pending || (af_peek(&service.requested) && atomic_exchange(&service.requested, false)))
        *naps_left = NAPS;
    if (*naps_left > 0) {
        --*naps_left;
        *waiter = af_waiter_make(false);
        af_pause(500 * AF_MICROSECOND);
    } else {
        af_doze(waiter, &service.bell);
    }
}

/* It shares a core with the caller. Yielding would cost it a whole time slice, so it sleeps. */
static void *serve(void *unused) {
    af_waiter waiter = af_waiter_make(false);
    int naps_left = 0;
    int64_t woke = af_now();
    for (bool slept = false;;) {
        while (atomic_load(&service.callers))
            sched_yield();
        pthread_mutex_lock(&service.lock);
        if (LIST_EMPTY(&service.comms))
            break;
        sweep r = serve_all(&service.comms, slept);
        if (!r.moved && (slept || !r.bell)) {
            af_publish(&service.looked, woke);
            woke = af_now();
        }
        slept = false;
        if (r.moved) {
            waiter = af_waiter_make(false);
        } else if (r.bell) {
            waiter.longest_slice = AF_MILLISECOND;
            slept =
                waiter.spins && !r.crowded ? af_wait(&waiter, r.bell) : af_doze(&waiter, r.bell);
        }
        pthread_mutex_unlock(&service.lock);
        if (!r.moved && !r.bell)
            rest(&waiter, &naps_left, r.pending);
    }
    af_publish(&service.looked, 0);
    pthread_mutex_unlock(&service.lock);
    return unused;
}

void af_service_wake(void) {
    if (af_own_actor)
        return;
    if (!af_peek(&service.requested))
        af_publish(&service.requested, true);
    af_bell_ring(&service.bell);
}

/* Returns whether the list was, or has become, empty. */
static bool change_list(allfold_comm *comm, bool served) {
    atomic_fetch_add(&service.callers, 1);
    pthread_mutex_lock(&service.lock);
    bool empty = LIST_EMPTY(&service.comms);
    if (served)
        LIST_INSERT_HEAD(&service.comms, comm, service_link);
    else
        LIST_REMOVE(comm, service_link);
    comm->served = served;
    empty |= LIST_EMPTY(&service.comms);
    pthread_mutex_unlock(&service.lock);
    atomic_fetch_sub(&service.callers, 1);
    return empty;
}

static void forget_parent(void) {
    service =
        (struct service){.lifecycle = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
}

static void watch_forks(void) {
    pthread_atfork(nullptr, nullptr, forget_parent);
}

allfold_status af_service_add(allfold_comm *comm) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (comm->served)
        return ALLFOLD_OK;
    if (comm->settings.simulated) {
        LIST_INSERT_HEAD(&own_comms, comm, service_link);
        comm->served = true;
        af_idle_hook = serve_own;
        return ALLFOLD_OK;
    }
    pthread_once(&once, watch_forks);
    allfold_status status = ALLFOLD_OK;
    pthread_mutex_lock(&service.lifecycle);
    if (change_list(comm, true)) {
        status = af_thread_start(&service.thread, AF_THREAD_PREFIX "service", serve, nullptr);
        atomic_compare_exchange_strong(&service.looked, &(int64_t){}, status == ALLFOLD_OK);
    }
    if (status != ALLFOLD_OK)
        change_list(comm, false);
    pthread_mutex_unlock(&service.lifecycle);
    return status;
}

void af_service_remove(allfold_comm *comm) {
    if (!comm->served)
        return;
    if (comm->settings.simulated) {
        LIST_REMOVE(comm, service_link);
        af_idle_hook = LIST_EMPTY(&own_comms) ? nullptr : serve_own;
        return;
    }
    pthread_mutex_lock(&service.lifecycle);
    if (change_list(comm, false)) {
        af_service_wake();
        pthread_join(service.thread, nullptr);
    }
    pthread_mutex_unlock(&service.lifecycle);
}
