/* Counts past 2^31 and 2^32. This needs 9 GiB of memory. */
#include <sys/stat.h>

#include "exec/comm.h"
#include "harness.h"

enum { PERIOD = 251 * 1024 };
static size_t count;
static bool lends;

static void sum_bytes(allfold_comm *comm, uint8_t *bytes, size_t length) {
    static uint8_t own[PERIOD], right[PERIOD];
    for (size_t i = 0; i < PERIOD; i++) {
        own[i] = i % 251 * (allfold_rank(comm) + 1);
        right[i] = i % 251 * 3;
    }
    for (size_t at = 0; at < length; at += PERIOD)
        memcpy(bytes + at, own, af_min(PERIOD, length - at));
    bytes[length] = 77;
    OK(allfold_allreduce(comm, bytes, bytes, length, ALLFOLD_U8, ALLFOLD_SUM));
    for (size_t at = 0; at < length; at += PERIOD)
        CHECK(memcmp(bytes + at, right, af_min(PERIOD, length - at)) == 0);
    CHECK(bytes[length] == 77);
}

static blkcnt_t shared_blocks(allfold_comm *comm) {
    struct stat file;
    OK(allfold_barrier(comm));
    CHECK(fstat(comm->roster.arena->file.fd, &file) == 0);
    OK(allfold_barrier(comm));
    return file.st_blocks;
}

static void huge_sum(allfold_comm *comm) {
    uint8_t *bytes = lends ? nullptr : allocate(count + 1);
    if (lends)
        OK(allfold_alloc(comm, count + 1, (void **)&bytes));
    sum_bytes(comm, bytes, 1 << 20);
    const blkcnt_t for_a_mebibyte = shared_blocks(comm);
    sum_bytes(comm, bytes, count);
    CHECK(shared_blocks(comm) <= for_a_mebibyte + 128); /* a long wait reads a few more flags */
    if (!lends)
        free(bytes);
}

TEST(with_no_more_scratch_memory_than_for_a_mebibyte) {
    for (int i = 0; i < 3; i++) {
        count = ((size_t)1 << (i ? 32 : 31)) + 5;
        lends = i == 2;
        on_processes(2, huge_sum);
    }
}

RUN_TESTS(T(with_no_more_scratch_memory_than_for_a_mebibyte))
