/* Aborting a communicator, and going on with the ranks that are left. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "scenario.h"

static void *abort_soon(void *comm) {
    sleep_ms(100);
    OK(allfold_abort(comm));
    return nullptr;
}

static int way_of_waiting;

/* Rank 2 is late, and rank 1 is aborted by another thread while it waits. */
static void aborted_from_outside(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    static const size_t counts[] = {1, 3000000};
    char *bytes = allocate(counts[1]);
    allfold_comm *copy;
    allfold_request *request;
    pthread_t thread;
    OK(allfold_duplicate(comm, &copy));
    if (way_of_waiting == 3 && rank == 1)
        OK(allfold_start(copy, CALL(.kind = ALLFOLD_BARRIER), &request));
    if (rank == 1)
        CHECK(pthread_create(&thread, nullptr, abort_soon, copy) == 0);
    if (rank == 2)
        OK(allfold_barrier(comm));
    if (rank == 2 && way_of_waiting == 0) /* this has all that it needs, so it may succeed */
        allfold_allreduce(copy, bytes, bytes, 1, ALLFOLD_U8, ALLFOLD_SUM);
    FAILS(ABORTED, "rank 1 has aborted the communicator",
          way_of_waiting < 2 ? allfold_allreduce(copy, bytes, bytes, counts[way_of_waiting],
                                                 ALLFOLD_U8, ALLFOLD_SUM)
          : way_of_waiting == 3 && rank == 1
              ? allfold_wait(&request)
              : allfold_receive(copy, bytes, 1, ALLFOLD_U8, rank ? 0 : 2, 0, nullptr));
    if (rank != 2)
        OK(allfold_barrier(comm));
    if (rank == 1)
        pthread_join(thread, nullptr);
    OK(allfold_abort(copy));
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
    free(bytes);
}

TEST(any_thread_can_abort) {
    for (way_of_waiting = 0; way_of_waiting < 4; way_of_waiting++)
        on_ranks(3, aborted_from_outside);
}

/* Checks that the survivors are the ranks with these digits, and that their communicator works. */
static void shrink_to(allfold_comm *comm, const char *wanted, char own) {
    allfold_comm *survivors, *again;
    char names[16] = "";
    OK(allfold_shrink(comm, &survivors));
    OK(allfold_set_timeout(survivors, 120));
    FAILS(ARGUMENT, "shrunk before", allfold_shrink(comm, &again));
    OK(allfold_allgather(survivors, &own, names, 1, ALLFOLD_U8));
    CHECK(strcmp(names, wanted) == 0 && names[allfold_rank(survivors)] == own);
    for (int i = 0; i < 10; i++)
        scenario_run(survivors, scenario_random(survivors, 500 + i, 100 << 10, nullptr));
    OK(allfold_destroy(survivors));
}

static char name_of(const allfold_comm *comm) {
    return (char)('0' + allfold_rank(comm));
}

static void after_a_mismatch(allfold_comm *comm) {
    float x[2] = {};
    CHECK(allfold_allreduce(comm, x, x, 1 + allfold_rank(comm) % 2, ALLFOLD_F32, ALLFOLD_SUM));
    if (allfold_rank(comm) != 3) /* which destroys it */
        shrink_to(comm, "0124", name_of(comm));
}

TEST(ranks_go_on_after_a_mismatch) {
    for (int layout = 0; layout < (spans_hosts() ? 4 : 1); layout++)
        on_ranks(5, after_a_mismatch);
}

static const char *living;

static void some_die(allfold_comm *comm) {
    OK(allfold_barrier(comm));
    if (!strchr(living, name_of(comm)))
        _exit(0);
    CHECK(allfold_barrier(comm) != ALLFOLD_OK);
    shrink_to(comm, living, name_of(comm));
}

TEST(ranks_go_on_after_deaths) {
    const char *const outcomes[] = {"123456", "023456", "246", "01", "5", "012345"};
    for (size_t i = 0; i < AF_LENGTH(outcomes); i++) {
        living = outcomes[i];
        on_processes(7, some_die);
    }
}

static int laggard;
static _Atomic int *finished;

static void one_is_too_late(allfold_comm *comm) {
    allfold_comm *survivors;
    OK(allfold_barrier(comm));
    OK(allfold_set_timeout(comm, 1));
    if (allfold_rank(comm) != laggard) {
        shrink_to(comm, laggard ? "013" : "123", name_of(comm));
        ++*finished;
    }
    while (*finished < 3)
        sleep_ms(1);
    if (allfold_rank(comm) == laggard)
        FAILS(PEER, "have gone on without rank", allfold_shrink(comm, &survivors));
}

static void one_is_stopped(allfold_comm *comm) {
    OK(allfold_barrier(comm));
    OK(allfold_set_timeout(comm, 1));
    if (allfold_rank(comm) == laggard)
        raise(SIGSTOP);
    shrink_to(comm, laggard ? "013" : "123", name_of(comm));
}

TEST(a_rank_that_does_not_come_is_left_out) {
    for (laggard = 0; laggard <= 2; laggard += 2) {
        finished = shared_memory(sizeof *finished);
        on_processes(4, one_is_too_late);
        job j = job_start(4, one_is_stopped);
        job_finish(&j, laggard);
    }
}

static void timeout_tells_last_calls(allfold_comm *comm) {
    char byte = 0;
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    OK(allfold_broadcast(copy, &byte, 1, ALLFOLD_U8, 0));
    OK(allfold_set_timeout(copy, 0.3));
    if (allfold_rank(comm) % 2 == 0)
        FAILS(TIMEOUT,
              "barrier (call 2): timed out after 0.3 s waiting for ranks 1, 3 to make the call; "
              "rank 1 last called broadcast (call 1); rank 3 last called broadcast (call 1)",
              allfold_barrier(copy));
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
}

TEST(a_timeout_names_the_absent_and_their_last_calls) {
    on_ranks(4, timeout_tells_last_calls);
}

static void both_calls_show(allfold_comm *comm) {
    float x[8] = {};
    FAILS(MISMATCH,
          "; rank 0 called allreduce(type=f32, op=sum, count=8); "
          "rank 1 called reduce(type=bf16, op=max, count=3, root=1)",
          allfold_rank(comm) ? allfold_reduce(comm, x, x, 3, ALLFOLD_BF16, ALLFOLD_MAX, 1)
                             : allfold_allreduce(comm, x, x, 8, ALLFOLD_F32, ALLFOLD_SUM));
}

TEST(a_mismatch_shows_both_calls) {
    on_ranks(2, both_calls_show);
}

static void make_setup_calls_and_time_out(allfold_comm *comm) {
    enum { COUNT = 1 << 20 };
    allfold_comm *copy;
    allfold_request *request;
    void *buffer;
    OK(allfold_set_threads(comm, 2, ALLFOLD_OWN_THREADS));
    OK(allfold_alloc(comm, COUNT * sizeof(float), &buffer));
    OK(allfold_barrier(comm));
    OK(allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), &request));
    OK(allfold_wait(&request));
    OK(allfold_allreduce(comm, buffer, buffer, COUNT, ALLFOLD_F32, ALLFOLD_SUM));
    OK(allfold_duplicate(comm, &copy));
    OK(allfold_set_timeout(comm, 0.2));
    if (allfold_rank(comm) == 0)
        FAILS(TIMEOUT,
              "barrier (call 4): timed out after 0.2 s waiting for rank 1 to make the call; "
              "rank 1 last called allreduce (call 3)",
              allfold_barrier(comm));
    OK(allfold_barrier(copy));
    OK(allfold_destroy(copy));
}

TEST(call_numbers_exclude_setup_calls) {
    on_ranks(2, make_setup_calls_and_time_out);
}

typedef enum fault_kind { LEAVE, MISMATCH, TIMEOUT, ABORT, LONG_MESSAGE, FAULT_KINDS } fault_kind;

static fault_kind current_fault;

/* Causes `current_fault` on rank 1 of `group`, whose ranks have the global numbers 2 and 3. */
static void check_group_error(allfold_comm *group, const char *expected_prefix) {
    const bool is_faulty = allfold_rank(group) == 1;
    char bytes[2] = {};
    if (current_fault == MISMATCH) {
        FAILS(MISMATCH, "broadcast (call 1): count is 1 on rank 2 but 2 on rank 3; rank 2 called",
              allfold_broadcast(group, bytes, 1 + is_faulty, ALLFOLD_U8, 0));
    } else if (is_faulty) {
        OK(current_fault == LEAVE          ? allfold_leave(group)
           : current_fault == ABORT        ? allfold_abort(group)
           : current_fault == LONG_MESSAGE ? allfold_send(group, bytes, 2, ALLFOLD_U8, 0, 0)
                                           : ALLFOLD_OK);
        return;
    } else if (current_fault == LEAVE) {
        FAILS(PEER, "barrier (call 1): rank 3 has ", allfold_barrier(group));
    } else if (current_fault == ABORT) {
        FAILS(ABORTED, "rank 3 has aborted", allfold_barrier(group));
    } else if (current_fault == LONG_MESSAGE) {
        FAILS(MISMATCH, "rank 3 sent a count of 2 and type u8, but rank 2 takes",
              allfold_receive(group, bytes, 1, ALLFOLD_U8, 1, 0, nullptr));
    } else {
        OK(allfold_set_timeout(group, 0.1));
        FAILS(TIMEOUT, "for rank 3 to make the call; rank 3 last called nothing",
              allfold_barrier(group));
    }
    CHECK(strstr(allfold_last_error(), expected_prefix) == allfold_last_error());
    CHECK(!strstr(allfold_last_error() + 1, "group"));
}

static void fail_in_split(allfold_comm *comm) {
    for (fault_kind fault = 0; fault < FAULT_KINDS; fault++) {
        allfold_comm *group;
        current_fault = fault;
        OK(allfold_split(comm, allfold_rank(comm) / 2, 0, &group));
        if (allfold_rank(comm) >= 2)
            check_group_error(group, "group of ranks [2, 3]: ");
        OK(allfold_barrier(comm));
        OK(allfold_destroy(group));
    }
}

TEST(errors_of_a_split_name_global_ranks) {
    on_processes(4, fail_in_split);
}

static void fail_in_named_group(const job *j, int rank) {
    allfold_config config = job_config(j, rank);
    config.name = "tp";
    config.global_ranks = (int[]){2, 3};
    allfold_comm *comm, *copy;
    OK(allfold_init(&comm, &config));
    for (current_fault = 0; current_fault < FAULT_KINDS; current_fault++) {
        OK(allfold_duplicate(comm, &copy));
        check_group_error(copy, "group \"tp\" of ranks [2, 3]: ");
        OK(allfold_barrier(comm));
        OK(allfold_destroy(copy));
    }
    if (rank == 1)
        _exit(0);
    FAILS(PEER, "group \"tp\" of ranks [2, 3]: barrier (call 6): rank 3 has died or exited",
          allfold_barrier(comm));
    OK(allfold_destroy(comm));
}

TEST(errors_use_the_name_and_global_ranks_of_the_config) {
    job j = job_named(2);
    job_fork(&j, 0, fail_in_named_group);
    job_fork(&j, 1, fail_in_named_group);
    job_finish(&j, -1);
}

RUN_TESTS(T(any_thread_can_abort), T(ranks_go_on_after_a_mismatch), T(ranks_go_on_after_deaths),
          T(a_rank_that_does_not_come_is_left_out),
          T(a_timeout_names_the_absent_and_their_last_calls), T(a_mismatch_shows_both_calls),
          T(call_numbers_exclude_setup_calls), T(errors_of_a_split_name_global_ranks),
          T(errors_use_the_name_and_global_ranks_of_the_config))
