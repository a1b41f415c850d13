/* A peer that exits while UCX's TCP transport connects to it. This program's `connect` replaces the
 * C library's, to time that exit. */
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "harness.h"

static int process_rank;

/* Rank 1 exits after rank 0's connection is established, and before rank 0 first writes to it. */
[[gnu::visibility("default")]] int connect(int fd, __CONST_SOCKADDR_ARG addr, socklen_t len) {
    Dl_info caller;
    const bool is_ucx =
        dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libucs");
    if (is_ucx && process_rank == 1) {
        sleep_ms(100);
        _exit(0);
    }
    const int result = (int)syscall(SYS_connect, fd, addr, len);
    if (is_ucx)
        sleep_ms(300);
    return result;
}

static void join_job(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    process_rank = rank;
    FAILS(PEER, "rank 1", allfold_init(&comm, &config));
}

TEST(peer_exit_during_connect_is_an_error) {
    job j = job_named(2);
    for (int rank = 0; rank < j.size; rank++)
        job_fork(&j, rank, join_job);
    job_finish(&j, -1);
}

RUN_TESTS(T(peer_exit_during_connect_is_an_error))
