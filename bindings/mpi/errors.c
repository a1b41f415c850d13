/* Maps failures to MPI error codes, including those of the fault tolerance extension (ULFM). */
#include <sched.h>
#include <stdio.h>

#include "interposer.h"

/* ---- ULFM ---------------------------------------------------------------------------------- */

#ifdef OMPI_HAVE_MPI_EXT_FTMPI

constexpr double fault_detection_timeout_seconds = 5;

bool is_comm_revoked(MPI_Comm comm) {
    auto query_revoked = NEXT_OR_NULL(PMPIX_Comm_is_revoked);
    int is_revoked = false;
    return query_revoked && query_revoked(comm, &is_revoked) == MPI_SUCCESS && is_revoked;
}

static bool has_failed_process(MPI_Comm comm) {
    auto get_failed = NEXT_OR_NULL(PMPIX_Comm_get_failed);
    MPI_Group failed_group;
    int failed_count = 0;
    if (get_failed && get_failed(comm, &failed_group) == MPI_SUCCESS) {
        NEXT(PMPI_Group_size)(failed_group, &failed_count);
        NEXT(PMPI_Group_free)(&failed_group);
    }
    return failed_count > 0;
}

/* Allfold can detect a fault before MPI does, and the program's recovery code will query MPI. So
 * this waits for MPI to detect it too. Returns the error class, or MPI_SUCCESS on timeout. */
static int wait_for_fault_class(MPI_Comm comm, allfold_status status) {
    const double deadline = get_monotonic_seconds() + fault_detection_timeout_seconds;
    int error_class = MPI_SUCCESS;
    progress_scope progress;
    begin_progress_scope(&progress, comm);
    while (error_class == MPI_SUCCESS && get_monotonic_seconds() < deadline) {
        poll_mpi(&progress);
        if (is_comm_revoked(comm))
            error_class = MPIX_ERR_REVOKED;
        else if (status == ALLFOLD_ERROR_PEER && has_failed_process(comm))
            error_class = MPIX_ERR_PROC_FAILED;
        else
            sched_yield();
    }
    end_progress_scope(&progress);
    return error_class;
}

#else

bool is_comm_revoked(MPI_Comm) {
    return false;
}

static int wait_for_fault_class(MPI_Comm, allfold_status) {
    return MPI_SUCCESS;
}

#endif

/* ---- Error handlers ------------------------------------------------------------------------ */

static _Atomic int dynamic_error_code = MPI_SUCCESS; /* MPI_SUCCESS until it is added */

void reset_error_code(void) {
    dynamic_error_code = MPI_SUCCESS;
}

/* One code is reused, since MPICH has a fixed number of them. Its string is the latest message. */
static int register_error_message(const char *message) {
    int error_code = dynamic_error_code, error_class;
    if (error_code == MPI_SUCCESS &&
        (NEXT(PMPI_Add_error_class)(&error_class) != MPI_SUCCESS ||
         NEXT(PMPI_Add_error_code)(error_class, &error_code) != MPI_SUCCESS))
        return MPI_ERR_OTHER;
    dynamic_error_code = error_code;
    char text[MPI_MAX_ERROR_STRING - 1];
    snprintf(text, sizeof text, "allfold: %s", message);
    NEXT(PMPI_Add_error_string)(error_code, text);
    return error_code;
}

static bool has_fatal_handler(MPI_Comm comm) {
    MPI_Errhandler handler;
    NEXT(PMPI_Comm_get_errhandler)(comm, &handler);
    bool is_fatal = handler == MPI_ERRORS_ARE_FATAL;
#ifdef MPI_ERRORS_ABORT /* new with sessions, so the loaded library may be older than <mpi.h> */
    is_fatal = is_fatal || (NEXT_OR_NULL(PMPI_Session_init) && handler == MPI_ERRORS_ABORT);
#endif
    NEXT(PMPI_Errhandler_free)(&handler);
    return is_fatal;
}

int raise_error(MPI_Comm comm, int error_code, const char *message) {
    if (has_fatal_handler(comm)) /* MPI would truncate the message, or lose it */
        fprintf(stderr, "allfold: %s\n", message);
    NEXT(PMPI_Comm_call_errhandler)(comm, error_code);
    return error_code;
}

int raise_allfold_error(MPI_Comm comm, allfold_status status) {
    int error_code = MPI_SUCCESS;
    if (status == ALLFOLD_ERROR_ARGUMENT) /* all other arguments were validated before the call */
        error_code = MPI_ERR_BUFFER;
    else if (is_comm_revoked(comm) || status == ALLFOLD_ERROR_ABORTED ||
             (status == ALLFOLD_ERROR_PEER && !has_fatal_handler(comm)))
        error_code = wait_for_fault_class(comm, status);
    if (error_code == MPI_SUCCESS)
        error_code = register_error_message(allfold_last_error());
    return raise_error(comm, error_code, allfold_last_error());
}
