/* Test cases for child processes and for communicators that span jobs. */
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

static void test_child_processes(void) {
    check_rank_sum(MPI_COMM_WORLD);
    /* NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor) */
    CHECK(system("grep -q liballfold_mpi /proc/self/maps && ! grep -q /libmpi /proc/self/maps") ==
          0);
    const pid_t child = fork();
    if (child == 0)
        _exit(7);
    int status;
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    check_rank_sum(MPI_COMM_WORLD);
}

/* Returns the part of `merged_comm` that has only this job's ranks. */
static MPI_Comm reduce_across_jobs(MPI_Comm intercomm, bool is_child) {
    MPI_Comm merged_comm, duplicate, job_comm;
    MPI_Intercomm_merge(intercomm, is_child, &merged_comm);
    MPI_Comm_dup(merged_comm, &duplicate);
    check_rank_sum(merged_comm);
    check_rank_sum(duplicate);
    for (int i = 0; i < 110; i++)
        MPI_Barrier(merged_comm);
    MPI_Comm_split(merged_comm, is_child, 0, &job_comm);
    MPI_Comm_free(&duplicate);
    MPI_Comm_free(&merged_comm);
    return job_comm;
}

/* The child runs this case too, without the interposer. */
static void test_spawn(void) {
    MPI_Comm intercomm;
    MPI_Comm_get_parent(&intercomm);
    const bool is_child = intercomm != MPI_COMM_NULL;
    char *arguments[] = {"-u", "LD_PRELOAD", program_path, "spawn", nullptr};
    if (!is_child)
        MPI_Comm_spawn("/usr/bin/env", arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &intercomm,
                       MPI_ERRCODES_IGNORE);
    MPI_Comm job_comm = reduce_across_jobs(intercomm, is_child);
    check_rank_sum(job_comm);
    MPI_Comm_free(&job_comm);
    MPI_Comm_disconnect(&intercomm);
}

static void test_one_sum(void) {
    check_rank_sum(MPI_COMM_WORLD);
}

const test_case process_cases[] = {{.name = "child_processes", .run = test_child_processes},
                                   {.name = "spawn", .run = test_spawn},
                                   {.name = "one_sum", .run = test_one_sum},
                                   {}};
