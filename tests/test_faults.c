/* Processes that die, stop, come late or leave early. */
#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "base/sys.h"
#include "scenario.h"

static size_t count;
static bool lends;
static int fatal_signal;

/* The error must come from noticing the death, long before the harness's timeout. */
static allfold_status sum_until_it_fails(allfold_comm *comm, bool is_victim) {
    int32_t *values = nullptr, *plain = allocate(count * sizeof *values);
    OK(allfold_alloc(comm, count * sizeof *values, (void **)&values));
    values = lends ? values : plain;
    if (fatal_signal == SIGSTOP)
        OK(allfold_set_timeout(comm, 1));
    if (is_victim) { /* at whatever point of a call this finds the rank */
        timer_t timer;
        struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = fatal_signal};
        CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
        timer_settime(timer, 0, &(struct itimerspec){.it_value = {0, 20 * AF_MILLISECOND}},
                      nullptr);
    }
    allfold_status status;
    for (int32_t round = 0;; round++) {
        for (size_t i = 0; i < count; i += 61)
            values[i] = round;
        if ((status = allfold_allreduce(comm, values, values, count, ALLFOLD_I32, ALLFOLD_SUM)))
            break;
        for (size_t i = 0; i < count; i += 61)
            CHECK(values[i] == round * allfold_size(comm));
    }
    free(plain);
    return status;
}

static void rank_one_is_hit(allfold_comm *comm) {
    allfold_status status = sum_until_it_fails(comm, allfold_rank(comm) == 1);
    if (fatal_signal == SIGKILL)
        FAILS(PEER, "rank 1 has died or exited", status);
    else
        FAILS(TIMEOUT, "timed out after 1 s waiting for rank 1 to", status);
    CHECK(allfold_barrier(comm) == status);
}

static void hit(int size, size_t elements, bool lent, int signal) {
    count = elements, lends = lent, fatal_signal = signal;
    job j = job_start(size, rank_one_is_hit);
    job_finish(&j, 1);
}

TEST(a_rank_is_killed_in_mid_call) {
    for (int size = 2; size <= 5; size += 3) {
        hit(size, 1, false, SIGKILL);
        hit(size, 2000000, false, SIGKILL);
        hit(size, 2000000, true, SIGKILL);
    }
}

TEST(a_rank_is_stopped_in_mid_call) {
    hit(2, 1, false, SIGSTOP);
    hit(4, 2000000, false, SIGSTOP);
    hit(4, 2000000, true, SIGSTOP);
}

/* The kernel closes a dying process's descriptors one by one, and may be preempted in between. */
static void die_slowly(void) {
    if (_Fork() != 0)
        raise(SIGKILL);
    for (int fd = 100; fd > 2; fd--)
        if (close(fd) == 0)
            sleep_ms(3);
    _exit(0);
}

/* Each survivor exits once it has its error, so some lose a peer that was only a messenger. */
static void one_of_many_dies(allfold_comm *comm) {
    OK(allfold_barrier(comm));
    if (allfold_rank(comm) == 1) {
        sleep_ms(100);
        die_slowly();
    }
    FAILS(PEER, "rank 1 has died or exited", allfold_barrier(comm));
    _exit(0);
}

TEST(every_survivor_names_the_first_death) {
    for (int i = 0; i < 4; i++) {
        job j = job_start(24, one_of_many_dies);
        job_finish(&j, 1);
    }
}

static int culprit;

/* The culprit leaves a child that has all its descriptors and outlives the timeout. */
static void exit_before_first_call(allfold_comm *comm) {
    int32_t word = 0;
    if (allfold_rank(comm) == culprit) {
        if ((spans_hosts() ? fork() : _Fork()) == 0) /* the latter runs no fork handlers */
            sleep_ms(3000);
        _exit(0);
    }
    OK(allfold_set_timeout(comm, 2));
    FAILS(PEER, culprit ? "rank 2 has died or exited" : "rank 0 has died or exited",
          allfold_rank(comm) == 1
              ? allfold_receive(comm, &word, 1, ALLFOLD_I32, culprit, 0, nullptr)
              : allfold_barrier(comm));
}

TEST(a_rank_exits_before_its_first_call) {
    for (culprit = 0; culprit <= 2; culprit += 2)
        on_processes(4, exit_before_first_call);
}

/* The death of a rank that has arrived is noticed while waiting for one that has not. */
static void dies_while_another_is_late(allfold_comm *comm) {
    if (allfold_rank(comm) == 0)
        pause();
    if (allfold_rank(comm) == 2) {
        allfold_request *request;
        OK(allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), &request));
        _exit(0);
    }
    FAILS(PEER, "rank 2 has died", allfold_barrier(comm));
}

TEST(a_death_is_seen_behind_a_late_rank) {
    job j = job_start(3, dies_while_another_is_late);
    job_finish(&j, 0);
}

static allfold_kind kind;

static allfold_status run_and_vanish(allfold_comm *comm, const allfold_call *call) {
    allfold_request *request;
    OK(allfold_start(comm, call, &request));
    if (allfold_rank(comm) == 2)
        sleep_ms(60);
    OK(allfold_wait(&request));
    if (allfold_rank(comm) == 0)
        _exit(0);
    return ALLFOLD_OK;
}

static void last_call(allfold_comm *comm) {
    scenario_run(comm, (scenario){1, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = count,
                                  .run = run_and_vanish});
    FAILS(PEER, "rank 0 has died or exited", allfold_barrier(comm));
}

TEST(a_rank_that_has_finished_may_exit_at_once) {
    for (kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_BARRIER; kind++)
        for (count = 1; count <= 300000; count *= 300000)
            on_processes(3, last_call);
}

enum { LARGE_COUNT = 80000000 }; /* more bytes than a link can buffer */
static _Atomic bool *buffer_was_overwritten;

/* With a context, it reads its operands only after rank 1 has overwritten its buffer. */
static void add_after_overwrite(const void *left, const void *right, void *out, size_t elements,
                                void *context) {
    while (context && !atomic_load(buffer_was_overwritten))
        sleep_ms(1);
    for (size_t i = 0; i < elements; i++)
        ((uint8_t *)out)[i] = ((const uint8_t *)left)[i] + ((const uint8_t *)right)[i];
}

/* Rank 1 overwrites its input as soon as its call returns, while the root is still reducing. In
 * shared memory the root reads that input directly, so both must time out. Over a network rank 1
 * may have sent a short input, and then the root must have the sum of the original inputs. */
static void overwrite_input_early(allfold_comm *comm) {
    const bool is_root = allfold_rank(comm) == 0;
    uint8_t *bytes;
    OK(allfold_alloc(comm, count, (void **)&bytes));
    memset(bytes, is_root ? 3 : 4, count);
    OK(allfold_barrier(comm));
    OK(allfold_set_timeout(comm, is_root ? 60 : 0.3));
    const allfold_status status =
        allfold_run(comm, CALL(.kind = ALLFOLD_REDUCE, .type = ALLFOLD_U8, .op = ALLFOLD_CUSTOM,
                               .combine = add_after_overwrite, .context = is_root ? comm : nullptr,
                               .in = bytes, .out = bytes, .count = count));
    if (status != ALLFOLD_OK || !spans_hosts() || count == LARGE_COUNT)
        FAILS(TIMEOUT, "waiting for rank 0", status);
    for (size_t i = 0; is_root && status == ALLFOLD_OK && i < count; i++)
        CHECK(bytes[i] == 7);
    memset(bytes, 100, count);
    atomic_store(buffer_was_overwritten, true);
}

TEST(an_input_overwritten_after_its_call_is_never_reduced) {
    for (count = 20000; count <= LARGE_COUNT; count *= 4000) {
        buffer_was_overwritten = shared_memory(sizeof *buffer_was_overwritten);
        on_processes(2, overwrite_input_early);
    }
}

/* ---- Timeouts, on a clock that gains a minute at each reading ------------------------------- */

static _Atomic int64_t *fake_time;
static _Atomic bool *timed_out;

static int64_t racing_clock(void) {
    return atomic_fetch_add(fake_time, 60 * AF_SECOND) + 1;
}

static void default_timeout(const job *j, int rank) {
    allfold_config config = job_config(j, rank);
    allfold_comm *comm, *copy;
    config.timeout = 0;
    OK(allfold_init(&comm, &config));
    OK(allfold_duplicate(comm, &copy));
    OK(allfold_set_timeout(copy, ALLFOLD_NO_TIMEOUT));
    if (rank == 0)
        af_seam.now = racing_clock;
    while (rank > 0 && atomic_load(fake_time) < 7200 * AF_SECOND)
        sleep_ms(1);
    OK(allfold_barrier(copy));
    if (rank == 0)
        FAILS(TIMEOUT, "timed out after 1800 s waiting for ranks 1, 2 to make the call",
              allfold_barrier(comm));
    af_seam.now = nullptr;
    if (rank == 0)
        atomic_store(timed_out, true);
    while (!atomic_load(timed_out)) /* outside Allfold, or it would be a deadlock */
        sleep_ms(1);
    OK(allfold_barrier(copy));
    OK(allfold_destroy(copy));
    OK(allfold_destroy(comm));
}

TEST(the_timeout_is_thirty_minutes_or_none) {
    timed_out = shared_memory(sizeof *timed_out);
    fake_time = shared_memory(sizeof *fake_time);
    job j = job_named(3);
    for (int rank = 0; rank < 3; rank++)
        job_fork(&j, rank, default_timeout);
    job_finish(&j, -1);
}

static _Atomic int clock_readings;

static int64_t counting_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    atomic_fetch_add(&clock_readings, 1);
    return now.tv_sec * AF_SECOND + now.tv_nsec;
}

/* Every round of waiting reads the clock. Five seconds of yielding would be millions of rounds; a
 * millisecond of it and then sleeping is some thousands. */
static void one_is_late(allfold_comm *comm) {
    OK(allfold_barrier(comm));
    if (allfold_rank(comm) == 3)
        sleep_ms(5000);
    af_seam.now = counting_clock;
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 1000});
    CHECK(atomic_load(&clock_readings) < 100000);
}

TEST(ranks_sleep_while_one_is_five_seconds_late) {
    on_processes(5, one_is_late);
}

RUN_TESTS(T(every_survivor_names_the_first_death), T(a_rank_is_killed_in_mid_call),
          T(a_rank_is_stopped_in_mid_call), T(a_rank_exits_before_its_first_call),
          T(a_death_is_seen_behind_a_late_rank), T(a_rank_that_has_finished_may_exit_at_once),
          T(an_input_overwritten_after_its_call_is_never_reduced),
          T(the_timeout_is_thirty_minutes_or_none), T(ranks_sleep_while_one_is_five_seconds_late))
