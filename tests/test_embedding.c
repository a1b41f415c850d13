/* What bindings need: work and interrupts during a wait, refusals, and leaving. */
#include <stdatomic.h>

#include "scenario.h"

static int at_third_time(void *asked) {
    return ++*(int *)asked >= 3;
}

enum { SMALL, LARGE, RECEIVE, REQUEST, WAYS };
static int way;

static allfold_status wait_in_vain(allfold_comm *comm) {
    const size_t count = way == LARGE ? 3000000 : 1;
    char *bytes = allocate(count);
    allfold_request *request = nullptr;
    if (way == REQUEST)
        OK(allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), &request));
    const allfold_status status =
        way == REQUEST   ? allfold_wait(&request)
        : way == RECEIVE ? allfold_receive(comm, bytes, 1, ALLFOLD_U8, 0, 0, nullptr)
                         : allfold_allreduce(comm, bytes, bytes, count, ALLFOLD_U8, ALLFOLD_SUM);
    free(bytes);
    return status;
}

static void interrupted(allfold_comm *comm) {
    int asked = 0;
    const allfold_idle idle = {.interrupted = at_third_time, .context = &asked};
    allfold_comm *copy, *survivors;
    OK(allfold_duplicate(comm, &copy));
    if (allfold_rank(comm) == 1) {
        CHECK(allfold_set_idle(&idle) == nullptr);
        FAILS(ABORTED, "rank 1 was interrupted", wait_in_vain(copy));
        FAILS(ABORTED, "rank 1 was interrupted", allfold_shrink(copy, &survivors));
        CHECK(allfold_set_idle(nullptr) == &idle);
    }
    OK(allfold_barrier(comm));
    FAILS(ABORTED, "rank 1 was interrupted",
          allfold_receive(copy, &asked, 1, ALLFOLD_I32, 1, 0, nullptr));
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
}

TEST(every_wait_can_be_interrupted) {
    for (way = 0; way < WAYS; way++)
        on_ranks(2, interrupted);
}

static void join_alone(const job *j, int rank) {
    int asked = 0;
    const allfold_config config = {sizeof config, .job = j->name, .rank = rank, .size = 2};
    allfold_comm *comm;
    allfold_set_idle(&(allfold_idle){.interrupted = at_third_time, .context = &asked});
    FAILS(ABORTED, "was interrupted", allfold_init(&comm, &config));
}

static void join_alone_as_second(const job *j, int rank) {
    join_alone(j, rank + 1);
}

TEST(start_up_can_be_interrupted) {
    for (int rank = 0; rank < 2; rank++) {
        job j = job_named(1);
        job_fork(&j, 0, rank ? join_alone_as_second : join_alone);
        job_finish(&j, -1);
    }
}

static _Atomic int *polls;

static void count_poll(void *counter) {
    atomic_fetch_add((_Atomic int *)counter, 1);
}

/* Rank 0 comes only when rank 1 has polled more often than it could between sleeps in an hour. */
static void polled(allfold_comm *comm) {
    const allfold_idle idle = {.poll = count_poll, .context = (void *)polls};
    allfold_set_idle(allfold_rank(comm) ? &idle : nullptr);
    while (allfold_rank(comm) == 0 && atomic_load(polls) < 100000)
        sleep_ms(1);
    OK(allfold_barrier(comm));
    allfold_set_idle(nullptr);
    OK(allfold_barrier(comm));
    if (allfold_rank(comm) == 0)
        atomic_store(polls, 0);
}

TEST(a_waiter_polls_in_place_of_sleeping) {
    polls = shared_memory(sizeof *polls);
    on_ranks(2, polled);
}

static void refusing(allfold_comm *comm) {
    FAILS(ARGUMENT, "x is 100% wrong", allfold_refuse(comm, "x is 100% wrong"));
    OK(allfold_barrier(comm));
    if (allfold_rank(comm) == 1)
        FAILS(ARGUMENT, "x is a string", allfold_refuse(comm, "x is a string"));
    FAILS(MISMATCH, "rank 1 passed a bad argument: x is a string", allfold_barrier(comm));
}

TEST(a_refusal_counts_as_a_call) {
    on_ranks(3, refusing);
}

static void leaving(allfold_comm *comm) {
    allfold_comm *copy, *survivors;
    int32_t *kept, *freed;
    OK(allfold_duplicate(comm, &copy));
    OK(allfold_alloc(copy, 1 << 20, (void **)&kept));
    OK(allfold_alloc(copy, 1, (void **)&freed));
    kept[1000] = 7 + allfold_rank(comm);
    if (allfold_rank(comm) == 1) {
        OK(allfold_leave(copy));
        OK(allfold_leave(copy));
        FAILS(ARGUMENT, "rank 1 has left", allfold_barrier(copy));
        FAILS(ARGUMENT, "rank 1 has left", allfold_run(copy, CALL(.kind = ALLFOLD_BARRIER)));
        FAILS(ARGUMENT, "rank 1 has left", allfold_abort(copy));
        FAILS(ARGUMENT, "rank 1 has left", allfold_shrink(copy, &survivors));
    } else {
        FAILS(PEER, "rank 1 has destroyed", allfold_barrier(copy));
    }
    OK(allfold_allreduce(comm, kept, kept, 1 << 18, ALLFOLD_I32, ALLFOLD_SUM));
    CHECK(kept[1000] == 15);
    OK(allfold_free(copy, freed));
    OK(allfold_destroy(copy));
}

TEST(buffers_outlive_a_rank_that_leaves) {
    on_ranks(2, leaving);
}

RUN_TESTS(T(every_wait_can_be_interrupted), T(start_up_can_be_interrupted),
          T(a_waiter_polls_in_place_of_sleeping), T(a_refusal_counts_as_a_call),
          T(buffers_outlive_a_rank_that_leaves))
