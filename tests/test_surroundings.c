/* Start-up, forks, and what Allfold takes from the system and gives back. */
#include <glob.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec/comm.h"
#include "join/door.h"
#include "scenario.h"

static void one_sum(allfold_comm *comm) {
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 70001});
}

static void join_and_sum(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    OK(allfold_init(&comm, &config));
    one_sum(comm);
    OK(allfold_destroy(comm));
}

static void run_job(job *j, void (*body)(const job *, int)) {
    for (int rank = j->size - 1; rank >= 0; rank--)
        job_fork(j, rank, body);
    job_finish(j, -1);
}

/* ---- Start-up ------------------------------------------------------------------------------ */

static int victim;

static void join_or_die(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    af_seam.fails = rank == victim ? die_at_last : nullptr;
    allfold_status status = allfold_init(&comm, &config);
    af_seam.fails = nullptr;
    if (status == ALLFOLD_OK)
        status = allfold_barrier(comm);
    if (status != ALLFOLD_OK)
        FAILS(PEER, victim ? "rank 1" : "rank 0", status);
    OK(allfold_destroy(comm));
}

/* The test plays the launcher, which marks the exit. The next job takes the same name. */
TEST(a_rank_is_killed_at_each_stage_of_start_up) {
    for (victim = 0; victim < 2; victim++) {
        int status = SIGKILL, stage = 0;
        for (; status == SIGKILL; stage++) {
            job j = job_named(2);
            af_descriptor mark = {};
            operations_to_live = stage;
            job_fork(&j, 0, join_or_die);
            sleep_ms(5);
            job_fork(&j, 1, join_or_die);
            waitpid(j.pids[victim], &status, 0);
            j.pids[victim] = 0;
            OK(af_exit_mark_set(&mark, j.name, victim));
            job_finish(&j, -1);
            af_descriptor_close(&mark);
            assert_int_equal(count_lines("/proc/net/unix", j.name), 0);
            run_job(&j, join_and_sum);
        }
        assert_true(status == 0 && stage > 5);
    }
    assert_int_equal(glob("/dev/shm/*allfold*", 0, nullptr, &(glob_t){}), GLOB_NOMATCH);
}

static void waits_in_vain(const job *j, int rank) {
    allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    config.timeout = 0.2;
    FAILS(TIMEOUT, rank ? "waiting for rank 0 to join" : "waiting for ranks 1, 2 to join",
          allfold_init(&comm, &config));
    CHECK(comm == nullptr);
}

TEST(start_up_times_out_and_names_the_absent) {
    for (int rank = 0; rank < 2; rank++) {
        job j = job_named(3);
        job_fork(&j, rank, waits_in_vain);
        job_finish(&j, -1);
    }
}

static void sizes_differ(const job *j, int rank) {
    allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    config.size += rank;
    FAILS(MISMATCH, "size is 2 on rank 0 but 3 on rank 1", allfold_init(&comm, &config));
}

static void ranks_coincide(const job *j, int rank) {
    const allfold_config config = job_config(j, rank > 0);
    allfold_comm *comm;
    FAILS(MISMATCH, "two processes claim to be rank 1", allfold_init(&comm, &config));
}

TEST(ranks_that_disagree_at_start_up) {
    job two = job_named(2), three = job_named(3);
    run_job(&two, sizes_differ);
    run_job(&three, ranks_coincide);
}

static void with_a_silent_caller(const job *j, int rank) {
    af_descriptor stray = {};
    for (int fd = -1; rank == 1 && !stray.open && fd < 0; sleep_ms(1))
        OK(af_door_knock(&stray, j->name, &fd));
    join_and_sum(j, rank);
    af_descriptor_close(&stray);
}

TEST(a_stray_connection_does_not_hold_up_start_up) {
    job j = job_named(2);
    run_job(&j, with_a_silent_caller);
}

/* ---- Resources ----------------------------------------------------------------------------- */

static void no_named_memory(allfold_comm *comm) {
    void *buffer;
    OK(allfold_alloc(comm, 1 << 20, &buffer));
    one_sum(comm);
    CHECK(count_lines("/proc/self/maps", "memfd:allfold") > 0);
    CHECK(count_lines("/proc/self/maps", "/dev/shm") == 0);
}

TEST(nothing_lies_in_dev_shm) {
    on_processes(2, no_named_memory);
}

static size_t shared_bytes(const allfold_comm *comm) {
    struct stat file;
    CHECK(fstat(comm->roster.arena->file.fd, &file) == 0);
    return (size_t)file.st_blocks * 512;
}

static void fill_everything(allfold_comm *comm) {
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    const size_t count = (6 << 20) / size;
    char *in = allocate(count * size), *out = allocate(count * size);
    allfold_request *send;
    const size_t heap = mallinfo2().uordblks;
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++)
        OK(allfold_run(comm, CALL(.kind = kind, .type = ALLFOLD_U8, .op = ALLFOLD_SUM, .in = in,
                                  .out = out,
                                  .count = kind == ALLFOLD_ALLREDUCE ? count * size : count)));
    OK(allfold_start(comm,
                     CALL(.kind = ALLFOLD_SEND, .type = ALLFOLD_U8, .in = in, .count = count * size,
                          .peer = (rank + 1) % size),
                     &send));
    OK(allfold_receive(comm, out, count * size, ALLFOLD_U8, ALLFOLD_ANY, 0, nullptr));
    OK(allfold_wait(&send));
    OK(allfold_barrier(comm));
    CHECK(shared_bytes(comm) <= comm->segment.bytes + sizeof(af_arena_head));
    CHECK(comm->segment.bytes / size + mallinfo2().uordblks - heap < 4 << 20);
    free(in), free(out);
}

TEST(a_rank_needs_less_than_4_mib) {
    on_processes(2, fill_everything);
    on_processes(16, fill_everything);
    for (int size = 1; size <= 1024; size++)
        assert_true(af_channel_bytes(size) / size + sizeof(af_inbox) < 3 << 20);
}

typedef struct usage {
    int descriptors, threads, mappings;
    size_t heap, shared, addresses;
} usage;

static usage settled_usage(allfold_comm *comm) {
    sleep_ms(50); /* for threads that were joined to leave /proc */
    OK(allfold_barrier(comm));
    usage now = {count_entries("/proc/self/fd"),
                 count_entries("/proc/self/task"),
                 count_lines("/proc/self/maps", "memfd:allfold"),
                 mallinfo2().uordblks,
                 shared_bytes(comm),
                 comm->roster.arena->head->end};
    OK(allfold_barrier(comm));
    return now;
}

static void make_and_destroy(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *world, *comm;
    usage before = {};
    OK(allfold_init(&world, &config));
    for (int i = 0; i < 1010; i++) {
        void *buffer;
        OK(i % 2 ? allfold_init(&comm, &config) : allfold_duplicate(world, &comm));
        OK(allfold_alloc(comm, 100000, &buffer));
        OK(allfold_allreduce(comm, buffer, buffer, 25000, ALLFOLD_F32, ALLFOLD_SUM));
        if (i % 10 == 0) {
            OK(allfold_set_threads(comm, 2, ALLFOLD_OWN_THREADS));
            scenario_run(
                comm, (scenario){.kind = ALLFOLD_BARRIER, .type = ALLFOLD_U8, .nonblocking = true});
        }
        OK(allfold_destroy(comm));
        if (i == 10)
            before = settled_usage(world);
    }
    const usage after = settled_usage(world);
    CHECK(after.descriptors == before.descriptors && after.threads == before.threads);
    CHECK(after.mappings == before.mappings && after.heap <= before.heap + 16384);
    CHECK(after.shared <= before.shared + 65536 && after.addresses <= 2 * before.addresses);
    OK(allfold_destroy(world));
}

TEST(a_thousand_communicators_leave_nothing) {
    job j = job_named(2);
    run_job(&j, make_and_destroy);
}

static void small_file_limit(allfold_comm *comm) {
    void *buffer;
    CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){32 << 20, 32 << 20}) == 0);
    FAILS(MEMORY, "ulimit -f", allfold_alloc(comm, 64 << 20, &buffer));
    one_sum(comm);
}

TEST(a_file_size_limit_gives_an_error_and_no_signal) {
    on_processes(2, small_file_limit);
}

/* ---- Forks --------------------------------------------------------------------------------- */

static void as_child(allfold_comm *comm, void *buffer, int descriptors) {
    allfold_comm *own;
    FAILS(ARGUMENT, "forked child of rank", allfold_barrier(comm));
    FAILS(ARGUMENT, "forked child",
          allfold_allreduce(comm, buffer, buffer, 1, ALLFOLD_F32, ALLFOLD_SUM));
    FAILS(ARGUMENT, "forked child", allfold_free(comm, buffer));
    OK(allfold_destroy(comm));
    CHECK(count_entries("/proc/self/fd") == descriptors - 1);
    OK(allfold_init(&own, nullptr));
    one_sum(own);
    _exit(0);
}

static void forks(allfold_comm *comm) {
    int32_t *buffer;
    int status;
    OK(allfold_alloc(comm, sizeof *buffer, (void **)&buffer));
    *buffer = 7;
    scenario_run(comm,
                 (scenario){.kind = ALLFOLD_BARRIER, .type = ALLFOLD_U8, .nonblocking = true});
    const int descriptors = count_entries("/proc/self/fd");
    pid_t child = fork();
    if (child == 0)
        as_child(comm, buffer, descriptors);
    CHECK(waitpid(child, &status, 0) == child && status == 0 && *buffer == 7);
    sleep_ms(100 * allfold_rank(comm)); /* long enough for a peer to look whether this rank lives */
    one_sum(comm);
}

TEST(a_forked_child_gets_errors_and_its_parent_goes_on) {
    on_processes(2, forks);
}

RUN_TESTS(T(a_rank_is_killed_at_each_stage_of_start_up), T(start_up_times_out_and_names_the_absent),
          T(ranks_that_disagree_at_start_up), T(a_stray_connection_does_not_hold_up_start_up),
          T(nothing_lies_in_dev_shm), T(a_rank_needs_less_than_4_mib),
          T(a_thousand_communicators_leave_nothing),
          T(a_file_size_limit_gives_an_error_and_no_signal),
          T(a_forked_child_gets_errors_and_its_parent_goes_on))
