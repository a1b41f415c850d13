#include "team/team.h"

#include <sched.h>
#include <string.h>

/* A follower sits down, the leader sets it to work, it reports, the leader dismisses it, and it
 * leaves. Only while SEATED may both sides change the state. */
enum { EMPTY, SEATED, WORKING, REPORTED, DISMISSED };

typedef struct seat {
    alignas(AF_APART) _Atomic int state;
    af_bell bell;
    af_error result;
    af_team *team;
    pthread_t helper;
} seat;

struct af_team {
    int size, helpers;
    bool crowded;
    _Atomic bool disbanded;
    _Atomic int awaited; /* the thread that holds the others up */
    af_team_work *work;
    void *context;
    int threads;
    seat seats[]; /* seat 0 stays empty */
};

int af_team_size(const af_team *team) {
    return team->size;
}

bool af_team_has_helpers(const af_team *team) {
    return team->helpers > 0;
}

void af_team_disband(af_team *team) {
    atomic_store(&team->disbanded, true);
    for (int thread = 1; thread < team->size; thread++)
        af_bell_ring(&team->seats[thread].bell);
}

static void set_state(seat *s, int state) {
    af_publish(&s->state, state);
    af_bell_ring(&s->bell);
}

static bool change_state(seat *s, int from, int to) {
    bool changed = atomic_compare_exchange_strong(&s->state, &from, to);
    af_bell_ring(&s->bell);
    return changed;
}

/* For the end of work, which has its own deadlines. */
static void await_state(seat *s, int state) {
    af_waiter waiter = af_waiter_make(s->team->crowded);
    while (af_observe(&s->state) != state)
        af_wait(&waiter, &s->bell);
}

/* For a thread that may never come. */
static allfold_status await_thread(seat *s, int state, int64_t timeout) {
    af_waiter waiter = af_waiter_make(s->team->crowded);
    for (bool slept = false; af_observe(&s->state) != state; slept = af_wait(&waiter, &s->bell)) {
        if (af_peek(&s->team->disbanded))
            return af_fail(ALLFOLD_ERROR_PEER, "another thread gave up on the call");
        if (slept && af_waited(&waiter) >= timeout) {
            return af_fail(ALLFOLD_ERROR_TIMEOUT,
                           "timed out after %g s waiting for thread %d to join the call",
                           af_seconds(timeout), atomic_load(&s->team->awaited));
        }
    }
    return ALLFOLD_OK;
}

allfold_status af_team_lead(af_team *team, int threads, af_team_work *work, void *context,
                            int64_t timeout) {
    for (int thread = 1; thread < threads; thread++) {
        af_publish(&team->awaited, thread);
        AF_TRY(await_thread(&team->seats[thread], SEATED, timeout));
    }
    af_publish(&team->awaited, 0);
    team->work = work;
    team->context = context;
    team->threads = threads;
    int started = 1;
    while (started < threads && change_state(&team->seats[started], SEATED, WORKING))
        started++;

    af_error *result = &team->seats[0].result;
    af_error_save(result, started < threads ? af_fail(ALLFOLD_ERROR_PEER,
                                                      "thread %d gave up on the call", started)
                                            : work(context, 0, threads));
    for (int thread = 1; thread < started; thread++) {
        await_state(&team->seats[thread], REPORTED);
        if (result->status == ALLFOLD_OK && team->seats[thread].result.status != ALLFOLD_OK)
            *result = team->seats[thread].result;
    }
    for (int thread = 1; thread < started; thread++) {
        if (result->status != ALLFOLD_OK)
            team->seats[thread].result = *result;
        set_state(&team->seats[thread], DISMISSED);
    }
    return af_error_raise(result);
}

allfold_status af_team_follow(af_team *team, int thread, int64_t timeout) {
    seat *s = &team->seats[thread];
    if (!change_state(s, EMPTY, SEATED))
        return af_fail(ALLFOLD_ERROR_MISMATCH, "two threads joined the call as thread %d", thread);
    allfold_status status = await_thread(s, WORKING, timeout);
    if (status != ALLFOLD_OK && change_state(s, SEATED, EMPTY))
        return status;
    af_error_save(&s->result, team->work(team->context, thread, team->threads));
    set_state(s, REPORTED);
    await_state(s, DISMISSED);
    status = af_error_raise(&s->result);
    af_publish(&s->state, EMPTY); /* after this the team may be gone */
    return status;
}

static void *help(void *argument) {
    seat *s = argument;
    while (!atomic_load(&s->team->disbanded))
        af_team_follow(s->team, (int)(s - s->team->seats), AF_FOREVER);
    return nullptr;
}

allfold_status af_team_create(af_team **team, int threads, bool with_helpers, bool crowded) {
    const size_t bytes = sizeof(af_team) + threads * sizeof(seat);
    af_team *made = af_allocate_lines(bytes);
    if (!made)
        return ALLFOLD_ERROR_MEMORY;
    memset(made, 0, bytes);
    made->size = threads;
    made->crowded = crowded;
    for (int thread = 0; thread < threads; thread++)
        made->seats[thread].team = made;
    for (; with_helpers && made->helpers < threads - 1; made->helpers++) {
        seat *s = &made->seats[made->helpers + 1];
        allfold_status status = af_thread_start(&s->helper, AF_THREAD_PREFIX "helper", help, s);
        if (status != ALLFOLD_OK) {
            af_team_destroy(made);
            return status;
        }
    }
    *team = made;
    return ALLFOLD_OK;
}

void af_team_destroy(af_team *team) {
    if (!team)
        return;
    af_team_disband(team);
    for (int thread = 1; thread <= team->helpers; thread++)
        pthread_join(team->seats[thread].helper, nullptr);
    for (int thread = 1; thread < team->size; thread++)
        while (af_observe(&team->seats[thread].state) == DISMISSED)
            sched_yield();
    free(team);
}
