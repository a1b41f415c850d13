/* Non-blocking collectives. */
#include <stdatomic.h>

#include "scenario.h"

static int32_t *numbers(const allfold_comm *comm, size_t count) {
    int32_t *values = allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)i + allfold_rank(comm);
    return values;
}

static allfold_request *start_sum(allfold_comm *comm, int32_t *values, size_t count) {
    allfold_request *request;
    OK(allfold_start(comm,
                     CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_SUM,
                          .in = values, .out = values, .count = count),
                     &request));
    return request;
}

static void check_sum(const allfold_comm *comm, int32_t *values, size_t count) {
    const int size = allfold_size(comm);
    for (size_t i = 0; i < count; i++)
        CHECK(values[i] == (int32_t)i * size + size * (size - 1) / 2);
    free(values);
}

static size_t count_of(int i) {
    return 1 + ref_random(9, i) % (i % 3 ? 100 : 200000);
}

/* Each rank ends them in its own way, and a blocking call takes its place in the order. */
static void many_in_flight(allfold_comm *comm) {
    enum { CALLS = 24 };
    allfold_comm *copy;
    allfold_request *requests[CALLS];
    int32_t *values[CALLS];
    OK(allfold_duplicate(comm, &copy));
    for (int i = 0; i < CALLS; i++) {
        values[i] = numbers(comm, count_of(i));
        requests[i] = start_sum(i % 4 ? comm : copy, values[i], count_of(i));
        if (i == CALLS / 2)
            scenario_run(comm, (scenario){1, ALLFOLD_ALLGATHER, ALLFOLD_F16, .count = 30000});
    }
    for (int left = CALLS - 1; left >= 0; left--) {
        int index = left, ended = 0;
        if (allfold_rank(comm) == 0)
            OK(allfold_wait_any(requests, CALLS, &index));
        else if (allfold_rank(comm) == 1)
            OK(allfold_wait(&requests[index]));
        else
            for (; !ended; sleep_ms(!ended))
                OK(allfold_test(&requests[index], &ended));
        CHECK(requests[index] == nullptr);
        check_sum(comm, values[index], count_of(index));
    }
    int index, ended;
    OK(allfold_wait_any(requests, CALLS, &index));
    OK(allfold_test(&requests[0], &ended));
    CHECK(index == -1 && ended);
    OK(allfold_destroy(copy));
}

TEST(many_requests_on_two_communicators) {
    for (int size = 1; size <= 3; size++)
        on_ranks(size, many_in_flight);
}

static _Atomic int *peer_is_done;

/* Rank 0 makes no call until its peer has the result, which takes rank 0's share of the work. */
static void busy_caller(allfold_comm *comm) {
    enum { COUNT = 3000000 };
    int32_t *values = numbers(comm, COUNT);
    if (allfold_rank(comm) == 0)
        atomic_store(peer_is_done, 0);
    allfold_request *request = start_sum(comm, values, COUNT);
    while (allfold_rank(comm) == 0 && !atomic_load(peer_is_done))
        sleep_ms(1);
    OK(allfold_wait(&request));
    atomic_store(peer_is_done, 1);
    check_sum(comm, values, COUNT);
}

TEST(requests_advance_while_the_caller_computes) {
    peer_is_done = shared_memory(sizeof *peer_is_done);
    on_ranks(2, busy_caller);
}

static void crossed(allfold_comm *comm) {
    enum { COUNT = 500000 };
    allfold_comm *comms[2] = {comm};
    OK(allfold_duplicate(comm, &comms[1]));
    int32_t *first = numbers(comm, COUNT), *second = numbers(comm, COUNT);
    allfold_request *request = start_sum(comms[allfold_rank(comm)], first, COUNT);
    OK(allfold_allreduce(comms[1 - allfold_rank(comm)], second, second, COUNT, ALLFOLD_I32,
                         ALLFOLD_SUM));
    OK(allfold_wait(&request));
    check_sum(comm, first, COUNT);
    check_sum(comm, second, COUNT);
    OK(allfold_destroy(comms[1]));
}

TEST(a_request_advances_during_a_blocking_call_elsewhere) {
    on_ranks(2, crossed);
}

static void no_thread_until_needed(allfold_comm *comm) {
    const int before = count_entries("/proc/self/task");
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    scenario_run(copy,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 99999});
    CHECK(count_entries("/proc/self/task") == before);
    scenario_run(copy,
                 (scenario){.kind = ALLFOLD_BARRIER, .type = ALLFOLD_F32, .nonblocking = true});
    const int during = count_entries("/proc/self/task");
    CHECK(during > before);
    OK(allfold_destroy(copy));
    while (count_entries("/proc/self/task") !=
           during - 1) /* the entry outlives the join a little */
        sleep_ms(1);
}

TEST(the_service_thread_exists_only_for_requests) {
    on_processes(2, no_thread_until_needed);
}

/* The buffer is freed at once, so a sanitizer would see a peer that still used it. */
static void abandon(allfold_comm *comm) {
    enum { COUNT = 2000000 };
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    int32_t *values = numbers(comm, COUNT);
    if (allfold_rank(comm) == 1) {
        start_sum(copy, values, COUNT);
        OK(allfold_destroy(copy));
        free(values);
        OK(allfold_barrier(comm));
        return;
    }
    OK(allfold_barrier(comm));
    FAILS(PEER, "rank 1 destroyed its communicator with a call in flight",
          allfold_allreduce(copy, values, values, COUNT, ALLFOLD_I32, ALLFOLD_SUM));
    OK(allfold_destroy(copy));
    free(values);
}

TEST(destroying_with_a_request_in_flight) {
    on_ranks(3, abandon);
}

static void nobody_comes(allfold_comm *comm) {
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    if (allfold_rank(comm) == 0) {
        allfold_request *request;
        allfold_status status = ALLFOLD_OK;
        OK(allfold_set_timeout(copy, 0.1));
        OK(allfold_start(copy, CALL(.kind = ALLFOLD_BARRIER), &request));
        for (int ended = 0; !ended; sleep_ms(1))
            status = allfold_test(&request, &ended);
        FAILS(TIMEOUT, "waiting for rank 1 to make the call", status);
    }
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
}

TEST(a_request_that_is_only_tested_times_out) {
    on_ranks(2, nobody_comes);
}

typedef struct success_record {
    const int32_t *values;
    int32_t observed_value;
    int call_count;
} success_record;

static void record_success(void *context) {
    success_record *record = context;
    record->observed_value = record->values[0];
    record->call_count++;
}

/* Rank 0 sets its callback before the call can end, and rank 1 after it has ended. */
static void check_success_callbacks(allfold_comm *comm) {
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    int32_t value = allfold_rank(comm) + 1;
    success_record record = {.values = &value};
    if (allfold_rank(comm) == 1)
        OK(allfold_barrier(comm));
    allfold_request *request = start_sum(copy, &value, 1);
    if (allfold_rank(comm) == 0) {
        OK(allfold_on_success(request, record_success, &record));
        CHECK(record.call_count == 0);
        OK(allfold_barrier(comm));
    }
    OK(allfold_barrier(copy));
    if (allfold_rank(comm) == 1)
        OK(allfold_on_success(request, record_success, &record));
    CHECK(record.call_count == 1 && record.observed_value == 3);
    OK(allfold_wait(&request));

    int32_t values[2] = {};
    request = start_sum(copy, values, allfold_rank(comm) + 1);
    OK(allfold_on_success(request, record_success, &record));
    FAILS(MISMATCH, "count", allfold_wait(&request));
    CHECK(record.call_count == 1);
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
}

TEST(success_callback_runs_once_before_a_later_collective_ends_and_not_on_failure) {
    on_ranks(2, check_success_callbacks);
}

RUN_TESTS(T(many_requests_on_two_communicators), T(requests_advance_while_the_caller_computes),
          T(a_request_advances_during_a_blocking_call_elsewhere),
          T(the_service_thread_exists_only_for_requests), T(destroying_with_a_request_in_flight),
          T(a_request_that_is_only_tested_times_out),
          T(success_callback_runs_once_before_a_later_collective_ends_and_not_on_failure))
