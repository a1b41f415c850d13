/* allfold_alloc under resource limits, without hole punching, and across fork. */
#include <errno.h>
#include <linux/falloc.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec/comm.h"
#include "harness.h"

constexpr size_t mib = 1 << 20;

/* Sums the first MiB of `values`, which peers then read in place. */
static void check_sum(allfold_comm *comm, int32_t *values) {
    const size_t count = mib / sizeof *values;
    const int size = allfold_size(comm);
    for (size_t i = 0; i < count; i++)
        values[i] = (int32_t)i + allfold_rank(comm);
    OK(allfold_allreduce(comm, values, values, count, ALLFOLD_I32, ALLFOLD_SUM));
    for (size_t i = 0; i < count; i++)
        CHECK(values[i] == (int32_t)i * size + size * (size - 1) / 2);
}

/* ---- ulimit -v ----------------------------------------------------------------------------- */

static size_t read_address_space_bytes(void) {
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    CHECK(file && fgets(line, sizeof line, file));
    fclose(file);
    return strtoull(line, nullptr, 10) * af_page_size();
}

/* 65 MiB fit on each rank, but not the 4 x 128 MiB that map the ranges of all. */
static void allocate_under_address_limit(allfold_comm *comm) {
    allfold_comm *copies[8];
    void *buffer;
    for (size_t i = 0; i < AF_LENGTH(copies); i++)
        OK(allfold_duplicate(comm, &copies[i]));
    const size_t limit = read_address_space_bytes() + 256 * mib;
    if (allfold_rank(comm) == 2)
        CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit}) == 0);
    FAILS(MEMORY, "ulimit -v", allfold_alloc(comm, 65 * mib, &buffer));
    FAILS(MEMORY, "rank 2: cannot map", allfold_alloc(comm, 300 * mib, &buffer));
    OK(allfold_alloc(comm, 9 * mib, &buffer));
    for (size_t i = 0; i < AF_LENGTH(copies); i++) {
        check_sum(copies[i], buffer);
        OK(allfold_destroy(copies[i]));
    }
}

TEST(alloc_past_the_address_limit_is_refused_and_smaller_ones_work) {
    on_processes(4, allocate_under_address_limit);
}

/* ---- No hole punching ---------------------------------------------------------------------- */

/* Makes fallocate fail with FALLOC_FL_PUNCH_HOLE, as it does under gVisor. */
static void disable_hole_punching(void) {
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, FALLOC_FL_PUNCH_HOLE, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                &(struct sock_fprog){AF_LENGTH(filter), filter}) == 0);
}

/* More small buffers than the table of spare ranges holds, a large one, and a communicator. */
static void allocate_and_free(allfold_comm *comm) {
    enum { BUFFER_COUNT = 300 };
    char *buffers[BUFFER_COUNT];
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    for (int i = 0; i < BUFFER_COUNT; i++) {
        const size_t bytes = i ? 5000 : 3 * mib;
        OK(allfold_alloc(copy, bytes, (void **)&buffers[i]));
        for (size_t offset = 0; offset < bytes; offset++)
            CHECK(buffers[i][offset] == 0);
        memset(buffers[i], 1, bytes);
    }
    check_sum(copy, (int32_t *)buffers[0]);
    OK(allfold_barrier(copy));
    for (int i = 0; i < BUFFER_COUNT; i++)
        OK(allfold_free(copy, buffers[i]));
    OK(allfold_destroy(copy));
    OK(allfold_barrier(comm));
}

static void reuse_without_hole_punching(allfold_comm *comm) {
    disable_hole_punching();
    allocate_and_free(comm);
    const af_place first_end = comm->roster.arena->head->end;
    for (int round = 0; round < 3; round++)
        allocate_and_free(comm);
    CHECK(comm->roster.arena->head->end == first_end);
}

TEST(freed_memory_is_zeroed_and_reused_without_hole_punching) {
    on_processes(2, reuse_without_hole_punching);
}

/* ---- Forks --------------------------------------------------------------------------------- */

static void write_in_forked_child(allfold_comm *comm) {
    char *freed, *buffer;
    int status;
    OK(allfold_alloc(comm, mib, (void **)&freed));
    OK(allfold_alloc(comm, mib, (void **)&buffer));
    OK(allfold_free(comm, freed));
    memset(buffer, 7, mib);
    const pid_t child = fork();
    if (child == 0) {
        CHECK(buffer[0] == 7 && buffer[mib - 1] == 7);
        memset(buffer, 9, mib);
        _exit(buffer[mib / 2] != 9);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    for (size_t i = 0; i < mib; i++)
        CHECK(buffer[i] == 7);
    check_sum(comm, (int32_t *)buffer);
}

TEST(writes_of_a_forked_child_stay_in_the_child) {
    on_processes(2, write_in_forked_child);
}

RUN_TESTS(T(alloc_past_the_address_limit_is_refused_and_smaller_ones_work),
          T(freed_memory_is_zeroed_and_reused_without_hole_punching),
          T(writes_of_a_forked_child_stay_in_the_child))
