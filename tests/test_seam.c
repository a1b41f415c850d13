/* Fails the Nth allocation or system call, for every N: each rank gets an error or a right result,
 * and keeps no descriptor or mapping. LeakSanitizer watches the heap. */
#include <errno.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "base/sys.h"
#include "harness.h"
#include "join/door.h"

static _Atomic int *operations_left;
static int victim;

/* A rank that waits repeats a system call thousands of times, with EAGAIN. Those count as one. */
static bool fail_at_last(void) {
    static thread_local const void *previous_call_site;
    const void *call_site = __builtin_return_address(0);
    const bool is_retry = errno == EAGAIN && call_site == previous_call_site;
    previous_call_site = call_site;
    if (errno == EAGAIN)
        errno = 0;
    if (is_retry || atomic_fetch_sub(operations_left, 1) != 0)
        return false;
    errno = ENOMEM;
    return true;
}

static allfold_status use(allfold_comm *comm, allfold_comm **copy) {
    enum { COUNT = 100000 };
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    int32_t *values, word = 5;
    allfold_request *request;
    AF_TRY(allfold_alloc(comm, COUNT * sizeof *values, (void **)&values));
    AF_TRY(allfold_duplicate(comm, copy));
    AF_TRY(allfold_set_threads(*copy, 2, ALLFOLD_OWN_THREADS));
    values[COUNT - 1] = 21;
    AF_TRY(allfold_start(*copy,
                         CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_SUM,
                              .in = values, .out = values, .count = COUNT),
                         &request));
    AF_TRY(allfold_wait(&request));
    CHECK(values[COUNT - 1] == 21 * size);
    for (int tag = 0; tag < 2; tag++)
        AF_TRY(allfold_send(comm, &word, 1, ALLFOLD_I32, (rank + 1) % size, tag));
    for (int tag = 1; tag >= 0; tag--)
        AF_TRY(allfold_receive(comm, &values[tag], 1, ALLFOLD_I32, (rank + size - 1) % size, tag,
                               nullptr));
    CHECK(values[0] == 5 && values[1] == 5);
    return ALLFOLD_OK;
}

static allfold_status use_and_clean_up(allfold_comm *comm, void *unused) {
    allfold_comm *copy = unused;
    allfold_status status = use(comm, &copy);
    allfold_destroy(copy);
    return status;
}

static void attempt(const job *j, int rank) {
    const int descriptors = count_entries("/proc/self/fd");
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm = nullptr;
    af_seam.fails = rank == victim ? fail_at_last : nullptr;
    allfold_status status = j->size == 1
                                ? allfold_run_threads(2, nullptr, use_and_clean_up, nullptr)
                                : allfold_init(&comm, &config);
    if (comm)
        status = use_and_clean_up(comm, nullptr);
    allfold_destroy(comm);
    CHECK(status == ALLFOLD_OK ||
          (status != ALLFOLD_ERROR_TIMEOUT && atomic_load(operations_left) < 0));
    if (status != ALLFOLD_OK &&
        !strstr(allfold_last_error(), rank == victim && !j->board ? "cannot" : "rank") &&
        !strstr(allfold_last_error(), "cannot"))
        rank_fails(__FILE__, __LINE__, "%s", allfold_last_error());
    CHECK(count_entries("/proc/self/fd") == descriptors);
    CHECK(count_lines("/proc/self/maps", "memfd:allfold") == 0);
}

static void fail_each_in_turn(int processes, const char *hosts) {
    operations_left = shared_memory(sizeof *operations_left);
    int n = 0;
    do {
        job j = hosts ? job_on_hosts(hosts) : job_named(processes);
        af_descriptor mark = {};
        int status;
        atomic_store(operations_left, n++);
        for (int rank = 0; rank < processes; rank++, sleep_ms(3))
            job_fork(&j, rank, attempt);
        waitpid(j.pids[victim], &status, 0);
        j.pids[victim] = 0;
        OK(af_exit_mark_set(&mark, j.name, victim));
        job_finish(&j, -1);
        af_descriptor_close(&mark);
        assert_int_equal(status, 0);
    } while (atomic_load(operations_left) < 0);
    assert_true(n > 25);
}

TEST(between_processes) {
    const int size = spans_hosts() ? 3 : 2;
    for (victim = 0; victim < size; victim++)
        fail_each_in_turn(size, spans_hosts() ? "aba" : nullptr);
}

TEST(between_threads) {
    victim = 0;
    fail_each_in_turn(1, nullptr);
}

RUN_TESTS(T(between_processes), T(between_threads))
