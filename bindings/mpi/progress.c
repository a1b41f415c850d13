/* Drives MPI's progress engine from inside an Allfold call.
 *
 * A peer may need this rank's pending send before it can make the call. Testing a generalized
 * request that never completes advances all transfers, and unlike a probe needs no communicator. */
#include <time.h>

#include "interposer.h"

static int query_request(void *, MPI_Status *) {
    return MPI_SUCCESS;
}

static int free_request(void *) {
    return MPI_SUCCESS;
}

static int cancel_request(void *, int) {
    return MPI_SUCCESS;
}

void poll_mpi(void *scope) {
    progress_scope *progress = scope;
    if (!progress->has_request)
        NEXT(PMPI_Grequest_start)(query_request, free_request, cancel_request, nullptr,
                                  &progress->request);
    progress->has_request = true;
    NEXT(PMPI_Test)(&progress->request, &(int){}, MPI_STATUS_IGNORE);
}

static int is_interrupted(void *scope) {
    return is_comm_revoked(((progress_scope *)scope)->comm);
}

void begin_progress_scope(progress_scope *scope, MPI_Comm comm) {
    scope->idle = (allfold_idle){.poll = poll_mpi, .interrupted = is_interrupted, .context = scope};
    scope->comm = comm;
    scope->has_request = false;
    scope->outer_idle = allfold_set_idle(&scope->idle);
}

[[gnu::cold]] static void complete_request(MPI_Request *request) {
    NEXT(PMPI_Grequest_complete)(*request);
    NEXT(PMPI_Wait)(request, MPI_STATUS_IGNORE);
}

void end_progress_scope(progress_scope *scope) {
    allfold_set_idle(scope->outer_idle);
    if (scope->has_request)
        complete_request(&scope->request);
}

double get_monotonic_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
