/* Several threads of one rank in one call. */
#include <pthread.h>

#include "scenario.h"

enum { MOST = 4 };

typedef struct joiner {
    pthread_t thread;
    allfold_comm *comm;
    allfold_call call;
    allfold_status status;
} joiner;

static void *join_in(void *argument) {
    joiner *self = argument;
    self->status = allfold_run(self->comm, &self->call);
    return nullptr;
}

/* All threads must get the same status. */
static allfold_status run_with(allfold_comm *comm, const allfold_call *call, int threads,
                               int present) {
    joiner joiners[MOST] = {};
    for (int i = present - 1; i >= 0; i--) {
        joiners[i] = (joiner){.comm = comm, .call = *call};
        joiners[i].call.thread = i;
        joiners[i].call.threads = threads;
        if (i)
            CHECK(pthread_create(&joiners[i].thread, nullptr, join_in, &joiners[i]) == 0);
    }
    join_in(&joiners[0]);
    for (int i = 1; i < present; i++) {
        pthread_join(joiners[i].thread, nullptr);
        CHECK(joiners[i].status == joiners[0].status);
    }
    return joiners[0].status;
}

static int threads_of(const allfold_comm *comm) {
    return MOST - 2 * allfold_rank(comm) + (allfold_rank(comm) == 2);
}

static allfold_status run_with_any_number(allfold_comm *comm, const allfold_call *call) {
    int threads = 1 + (int)(ref_random(call->count, allfold_rank(comm)) % threads_of(comm));
    return run_with(comm, call, threads, threads);
}

static allfold_team team;

/* The ranks have 4, 2 and 1 threads. */
static void large_calls(allfold_comm *comm) {
    void *lent;
    OK(allfold_alloc(comm, SCENARIO_BYTES, &lent));
    OK(allfold_set_threads(comm, 2, ALLFOLD_OWN_THREADS));
    OK(allfold_set_threads(comm, threads_of(comm), team));
    for (uint64_t seed = 0; seed < scale_count(70); seed++) {
        scenario s = scenario_random(comm, 9000 + seed, 900 << 10, lent);
        s.run = team == ALLFOLD_CALLER_THREADS ? run_with_any_number : nullptr;
        scenario_run(comm, s);
    }
}

TEST(the_callers_threads_join_in) {
    team = ALLFOLD_CALLER_THREADS;
    for (int size = 1; size <= 3; size++)
        on_ranks(size, large_calls);
}

TEST(allfolds_own_threads) {
    team = ALLFOLD_OWN_THREADS;
    for (int size = 1; size <= 3; size++)
        on_ranks(size, large_calls);
}

typedef struct witnesses {
    pthread_mutex_t lock;
    pthread_t threads[MOST + 1];
    int count;
} witnesses;

static void note_thread(const void *left, const void *right, void *out, size_t count,
                        void *context) {
    witnesses *seen = context;
    memcpy(out, count % 2 ? left : right, count);
    pthread_mutex_lock(&seen->lock);
    int i = 0;
    while (i < seen->count && !pthread_equal(seen->threads[i], pthread_self()))
        i++;
    seen->threads[i] = pthread_self();
    seen->count += i == seen->count;
    pthread_mutex_unlock(&seen->lock);
}

static void count_workers(allfold_comm *comm) {
    enum { COUNT = 1 << 20 };
    witnesses seen = {.lock = PTHREAD_MUTEX_INITIALIZER};
    char *bytes = allocate(COUNT);
    const allfold_call *call =
        CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_U8, .op = ALLFOLD_CUSTOM,
             .combine = note_thread, .context = &seen, .in = bytes, .out = bytes, .count = COUNT);
    const bool own = allfold_rank(comm) == 0;
    OK(allfold_set_threads(comm, 3, own ? ALLFOLD_OWN_THREADS : ALLFOLD_CALLER_THREADS));
    OK(own ? allfold_run(comm, call) : run_with(comm, call, 3, 3));
    CHECK(seen.count == (spans_hosts() ? 1 : 3));
    free(bytes);
}

TEST(every_thread_does_a_share) {
    on_ranks(2, count_workers);
}

static void bad_team_calls(allfold_comm *comm) {
    const allfold_call *barrier = CALL(.kind = ALLFOLD_BARRIER);
    OK(allfold_set_threads(comm, 3, ALLFOLD_CALLER_THREADS));
    FAILS(ARGUMENT, "type is 0", run_with(comm, CALL(.kind = ALLFOLD_ALLREDUCE), 3, 3));
    FAILS(ARGUMENT, "threads is 4", run_with(comm, barrier, 4, 4));
    OK(run_with(comm, barrier, 3, 3));
    if (allfold_rank(comm) == 1)
        OK(allfold_set_timeout(comm, 0.2));
    FAILS(TIMEOUT, "rank 1: timed out after 0.2 s waiting for thread 2",
          allfold_rank(comm) == 1 ? run_with(comm, barrier, 3, 2) : run_with(comm, barrier, 3, 3));
}

TEST(bad_arguments_and_missing_threads) {
    on_ranks(2, bad_team_calls);
}

RUN_TESTS(T(the_callers_threads_join_in), T(allfolds_own_threads), T(every_thread_does_a_share),
          T(bad_arguments_and_missing_threads))
