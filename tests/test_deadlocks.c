/* True deadlocks are reported long before the timeout, and nothing else is taken for one. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "harness.h"

static allfold_status receive_from(allfold_comm *comm, int peer) {
    int32_t word;
    return allfold_receive(comm, &word, 1, ALLFOLD_I32, peer, 5, nullptr);
}

static void send_to(allfold_comm *comm, int peer) {
    OK(allfold_send(comm, &(int32_t){}, 1, ALLFOLD_I32, peer, 5));
}

static void all_receive(allfold_comm *comm) {
    FAILS(DEADLOCK, "rank 2 waits in receive with tag 5 for rank 0",
          receive_from(comm, (allfold_rank(comm) + 1) % 3));
    CHECK(strstr(allfold_last_error(), "rank 0 waits in receive with tag 5 for rank 1"));
    FAILS(DEADLOCK, "deadlock: rank", allfold_barrier(comm));
}

TEST(a_ring_of_receives) {
    on_ranks(3, all_receive);
}

static void both_send(allfold_comm *comm) {
    static char bytes[1 << 20];
    FAILS(DEADLOCK, "rank 1 waits in send with tag 3 for rank 0",
          allfold_send(comm, bytes, sizeof bytes, ALLFOLD_U8, !allfold_rank(comm), 3));
}

TEST(two_long_sends) {
    on_ranks(2, both_send);
}

/* Rank 1 waits for a request, and its data is more than the links can hold. */
static void crossed(allfold_comm *comm) {
    enum { COUNT = 30 << 20 };
    allfold_comm *copy;
    allfold_request *request;
    char *bytes = allocate(COUNT);
    OK(allfold_duplicate(comm, &copy));
    if (allfold_rank(comm) == 1)
        OK(allfold_start(copy,
                         CALL(.kind = ALLFOLD_BROADCAST, .in = bytes, .count = COUNT,
                              .type = ALLFOLD_U8, .root = 1),
                         &request));
    FAILS(DEADLOCK, "rank 1 waits in broadcast (call 1) for rank",
          allfold_rank(comm) == 1 ? allfold_wait(&request) : allfold_barrier(comm));
    CHECK(strstr(allfold_last_error(), "rank 0 waits in barrier (call 1) for rank"));
    OK(allfold_destroy(copy));
    free(bytes);
}

TEST(collectives_in_crossed_order) {
    on_ranks(2, crossed);
    on_ranks(3, crossed);
}

static void among_the_rest(allfold_comm *comm) {
    if (allfold_rank(comm) > 0)
        FAILS(DEADLOCK, "rank 1 waits in receive with tag 5 for any rank",
              receive_from(comm, ALLFOLD_ANY));
}

TEST(a_deadlock_after_rank_0_has_left) {
    on_processes(3, among_the_rest);
}

static void *idle(void *unused) {
    pause();
    return unused;
}

static void with_an_idle_thread(allfold_comm *comm) {
    pthread_t thread;
    CHECK(pthread_create(&thread, nullptr, idle, nullptr) == 0 && pthread_detach(thread) == 0);
    all_receive(comm);
}

TEST(other_threads_have_no_communicator_to_use) {
    on_processes(3, with_an_idle_thread);
}

/* ---- No deadlocks. Each lasts twice as long as finding one takes. -------------------------- */

enum { LONG_MS = 3500 };

static void one_is_slow(allfold_comm *comm) {
    if (allfold_rank(comm) == 2)
        sleep_ms(LONG_MS);
    else
        OK(receive_from(comm, allfold_rank(comm) + 1));
    if (allfold_rank(comm) > 0)
        send_to(comm, allfold_rank(comm) - 1);
}

TEST(a_slow_rank) {
    on_ranks(3, one_is_slow);
}

static void *checkpoint(void *comm) {
    sleep_ms(LONG_MS);
    OK(allfold_barrier(comm));
    return nullptr;
}

static void background_checkpoint(allfold_comm *comm) {
    allfold_comm *copy;
    pthread_t thread;
    OK(allfold_duplicate(comm, &copy));
    if (allfold_rank(comm) == 0) {
        CHECK(pthread_create(&thread, nullptr, checkpoint, copy) == 0);
        OK(allfold_barrier(comm));
        pthread_join(thread, nullptr);
    } else {
        OK(allfold_barrier(copy));
        OK(allfold_barrier(comm));
    }
    OK(allfold_destroy(copy));
}

TEST(another_thread_will_make_the_call) {
    on_ranks(2, background_checkpoint);
}

static void slow_combine(const void *left, const void *, void *out, size_t count, void *slow) {
    sleep_ms(slow ? LONG_MS : 0);
    memcpy(out, left, count);
}

/* Rank 0 sleeps in a receive while its service thread is busy with what rank 1 waits for. */
static void slow_in_the_background(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    allfold_comm *copy;
    allfold_request *requests[2];
    char byte = 0;
    OK(allfold_duplicate(comm, &copy));
    sleep_ms(200 * rank);
    OK(allfold_start(copy,
                     CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_U8, .op = ALLFOLD_CUSTOM,
                          .combine = slow_combine, .context = rank ? nullptr : copy, .in = &byte,
                          .out = &byte, .count = 1),
                     &requests[0]));
    OK(allfold_start(copy, CALL(.kind = ALLFOLD_BARRIER), &requests[1]));
    if (rank == 0)
        OK(receive_from(comm, 1));
    OK(allfold_wait(&requests[1]));
    OK(allfold_wait(&requests[0]));
    if (rank == 1)
        send_to(comm, 0);
    OK(allfold_destroy(copy));
}

TEST(the_service_thread_is_at_work) {
    on_processes(2, slow_in_the_background);
}

static pid_t *sleeper;

/* Rank 1 has reported that it is stuck, and is stopped before its message comes. */
static void stopped_with_mail(allfold_comm *comm) {
    if (allfold_rank(comm) == 1) {
        *sleeper = getpid();
        OK(allfold_barrier(comm));
        OK(receive_from(comm, 0));
        send_to(comm, 0);
        return;
    }
    OK(allfold_barrier(comm));
    sleep_ms(1200);
    kill(*sleeper, SIGSTOP);
    if (fork() == 0) {
        sleep_ms(LONG_MS);
        _exit(kill(*sleeper, SIGCONT));
    }
    send_to(comm, 1);
    OK(receive_from(comm, 1));
}

TEST(a_stopped_rank_has_a_message_to_read) {
    sleeper = shared_memory(sizeof *sleeper);
    on_processes(2, stopped_with_mail);
}

RUN_TESTS(T(a_ring_of_receives), T(two_long_sends), T(collectives_in_crossed_order),
          T(a_deadlock_after_rank_0_has_left), T(other_threads_have_no_communicator_to_use),
          T(a_slow_rank), T(another_thread_will_make_the_call), T(the_service_thread_is_at_work),
          T(a_stopped_rank_has_a_message_to_read))
