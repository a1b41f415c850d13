/* Test cases for error handlers, error classes and fault tolerance (ULFM). */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

static float input[8], output[8];
static int handler_call_count;

static void count_error(MPI_Comm *, int *, ...) {
    handler_call_count++;
}

static void set_counting_handler(MPI_Comm comm) {
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
}

/* The call must have failed with `expected_class`, and invoked the handler exactly once. */
#define CHECK_ERROR(call, expected_class)                                                          \
    (handler_call_count = 0,                                                                       \
     CHECK(get_error_class(call) == (expected_class) && handler_call_count == 1))

static void check_invalid_buffers(MPI_Comm comm) {
    const int counts[] = {2, 1};
    void *const invalid_buffers[] = {MPI_IN_PLACE, nullptr};
    for (int i = 0; i < 4; i++) {
        const void *sendbuf = i % 2 ? MPI_IN_PLACE : input;
        void *recvbuf = invalid_buffers[i / 2];
        CHECK_ERROR(MPI_Allreduce(sendbuf, recvbuf, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
        CHECK_ERROR(MPI_Reduce(sendbuf, recvbuf, 1, MPI_FLOAT, MPI_SUM, world_rank, comm),
                    MPI_ERR_BUFFER);
        CHECK_ERROR(MPI_Reduce_scatter_block(sendbuf, recvbuf, 1, MPI_FLOAT, MPI_SUM, comm),
                    MPI_ERR_BUFFER);
        CHECK_ERROR(MPI_Reduce_scatter(sendbuf, recvbuf, counts, MPI_FLOAT, MPI_SUM, comm),
                    MPI_ERR_BUFFER);
    }
    CHECK_ERROR(MPI_Allreduce(nullptr, output, 1, MPI_FLOAT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Reduce(MPI_IN_PLACE, output, 1, MPI_FLOAT, MPI_SUM, 1 - world_rank, comm),
                MPI_ERR_BUFFER);
    check_rank_sum(comm);
    CHECK_ERROR(MPI_Allreduce(input, input + 1, 4, MPI_FLOAT, MPI_SUM, comm), MPI_ERR_BUFFER);
}

static void test_invalid_arguments(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    set_counting_handler(comm);
    check_invalid_buffers(comm); /* before the communicator's first valid call */
    check_invalid_buffers(comm);
#ifdef OPEN_MPI /* some MPICH builds do not check their arguments */
    CHECK_ERROR(MPI_Reduce(input, output, 1, MPI_FLOAT, MPI_SUM, world_size, comm), MPI_ERR_ROOT);
    CHECK_ERROR(MPI_Allreduce(input, output, -1, MPI_FLOAT, MPI_SUM, comm), MPI_ERR_COUNT);
#endif
    /* recvbuf is not significant on a rank that is not the root. */
    CHECK(MPI_Reduce(input, world_rank ? MPI_IN_PLACE : output, 1, MPI_FLOAT, MPI_SUM, 0, comm) ==
          MPI_SUCCESS);
    check_rank_sum(comm);
}

/* Ranks 2 and 1 of 3 form a communicator, and its third call has a mismatch. Prints the error. */
static void test_returned_mismatch(void) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, world_rank == 0, -world_rank, &comm);
    MPI_Comm_set_name(comm, "solver");
    set_counting_handler(comm);
    check_rank_sum(comm);
    MPI_Barrier(comm);
    if (world_rank > 0) {
        char text[MPI_MAX_ERROR_STRING];
        MPI_Datatype datatype = world_rank == 1 ? MPI_FLOAT : MPI_INT;
        MPI_Error_string(MPI_Allreduce(input, output, 1, datatype, MPI_SUM, comm), text, &(int){});
        CHECK(handler_call_count == 1);
        fprintf(stderr, "error string: %s\n", text);
    }
    check_rank_sum(MPI_COMM_WORLD);
}

static void test_fatal_mismatch(void) {
    MPI_Allreduce(input, output, 1, MPI_FLOAT, world_rank ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
}

#ifdef OMPI_HAVE_MPI_EXT_FTMPI

static void shrink_and_reduce(MPI_Comm comm, int expected_size) {
    MPI_Comm shrunk_comm;
    int size;
    CHECK(MPIX_Comm_shrink(comm, &shrunk_comm) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
    MPI_Comm_size(shrunk_comm, &size);
    CHECK(size == expected_size);
    check_rank_sum(shrunk_comm);
    MPI_Comm_free(&shrunk_comm);
}

/* Rank 0 revokes while its peers wait, in the communicator's first call or in a later one. */
static void test_revoke(void) {
    for (int has_earlier_call = 0; has_earlier_call < 2; has_earlier_call++) {
        MPI_Comm comm;
        int is_revoked;
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        set_counting_handler(comm);
        if (has_earlier_call)
            check_rank_sum(comm);
        MPI_Barrier(MPI_COMM_WORLD);
        if (world_rank == 0) {
            usleep(100000);
            MPIX_Comm_revoke(comm);
        } else {
            CHECK_ERROR(MPI_Allreduce(input, output, 1, MPI_FLOAT, MPI_SUM, comm),
                        MPIX_ERR_REVOKED);
        }
        MPIX_Comm_is_revoked(comm, &is_revoked);
        CHECK(is_revoked);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK_ERROR(MPI_Allreduce(input, output, 1, MPI_FLOAT, MPI_SUM, comm), MPIX_ERR_REVOKED);
        CHECK_ERROR(MPI_Barrier(comm), MPIX_ERR_REVOKED);
        shrink_and_reduce(comm, world_size);
    }
}

static void test_process_failure(void) {
    MPI_Comm comm;
    MPI_Group failed_group;
    int failed_count;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    set_counting_handler(comm);
    check_rank_sum(comm);
    if (world_rank == world_size - 1)
        raise(SIGKILL);
    CHECK_ERROR(MPI_Allreduce(input, output, 1, MPI_FLOAT, MPI_SUM, comm), MPIX_ERR_PROC_FAILED);
    MPIX_Comm_get_failed(comm, &failed_group);
    MPI_Group_size(failed_group, &failed_count);
    MPI_Group_free(&failed_group);
    CHECK(failed_count == 1);
    shrink_and_reduce(comm, world_size - 1);
}

#endif

const test_case error_cases[] = {{.name = "invalid_arguments", .run = test_invalid_arguments},
                                 {.name = "returned_mismatch", .run = test_returned_mismatch},
                                 {.name = "fatal_mismatch", .run = test_fatal_mismatch},
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
                                 {.name = "revoke", .run = test_revoke},
                                 {.name = "process_failure", .run = test_process_failure},
#endif
                                 {}};
