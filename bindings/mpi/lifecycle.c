/* The interposed functions that initialize and finalize MPI, and free or revoke a communicator. */
#include "interposer.h"

/* Defines both names of a function, since Fortran layers call the P name. Each passes its own next
 * definition to `wrapper`, so a profiling library that is loaded later still receives the call.
 * That library then calls the P name, so a wrapper must tolerate running inside itself. */
#define INTERPOSE(name, wrapper, parameters, ...)                                                  \
    int name parameters {                                                                          \
        return wrapper(NEXT(name) __VA_OPT__(, ) __VA_ARGS__);                                     \
    }                                                                                              \
    int P##name parameters {                                                                       \
        return wrapper(NEXT(P##name) __VA_OPT__(, ) __VA_ARGS__);                                  \
    }

/* ---- Initialization and finalization ------------------------------------------------------- */

/* Resolving `next` checks the ABI, which refuses a mismatched program as it starts. */
#define FORWARD(next, ...) next(__VA_ARGS__)

INTERPOSE(MPI_Init, FORWARD, (int *argc, char ***argv), argc, argv)
INTERPOSE(MPI_Init_thread, FORWARD, (int *argc, char ***argv, int required, int *provided), argc,
          argv, required, provided)

static _Atomic int session_count;

/* Runs after MPI's finalization, whose attribute delete callbacks may still reduce. */
static void release_finalized_state(void) {
    reset_error_code();
    destroy_finalized_shadow_comms(session_count > 0);
}

static int finalize_world(int (*next)(void)) {
    const int error_code = next();
    release_finalized_state();
    return error_code;
}

INTERPOSE(MPI_Finalize, finalize_world, (void))

#ifdef MPI_SESSION_NULL

/* Only the innermost wrapper counts a session: it sets this, and an outer one finds it set. */
static thread_local bool is_session_counted;

static void count_session(int error_code, int increment) {
    if (error_code == MPI_SUCCESS && !is_session_counted)
        session_count += increment;
    is_session_counted = true;
}

static int init_session(int (*next)(MPI_Info, MPI_Errhandler, MPI_Session *), MPI_Info info,
                        MPI_Errhandler errhandler, MPI_Session *session) {
    is_session_counted = false;
    const int error_code = next(info, errhandler, session);
    count_session(error_code, 1);
    return error_code;
}

static int finalize_session(int (*next)(MPI_Session *), MPI_Session *session) {
    is_session_counted = false;
    const int error_code = next(session);
    count_session(error_code, -1);
    release_finalized_state();
    return error_code;
}

INTERPOSE(MPI_Session_init, init_session,
          (MPI_Info info, MPI_Errhandler errhandler, MPI_Session *session), info, errhandler,
          session)
INTERPOSE(MPI_Session_finalize, finalize_session, (MPI_Session * session), session)

#endif

/* ---- Communicators ------------------------------------------------------------------------- */

static int free_comm(int (*next)(MPI_Comm *), MPI_Comm *comm) {
    if (!comm)
        return next(comm);
    MPI_Comm handle = *comm;
    begin_comm_free(handle);
    const int error_code = next(comm);
    end_comm_free(handle, error_code == MPI_SUCCESS);
    return error_code;
}

INTERPOSE(MPI_Comm_free, free_comm, (MPI_Comm * comm), comm)
INTERPOSE(MPI_Comm_disconnect, free_comm, (MPI_Comm * comm), comm)

#ifdef OMPI_HAVE_MPI_EXT_FTMPI

/* Makes every later call fail, including one that all ranks enter without waiting. */
static int revoke_comm(int (*next)(MPI_Comm), MPI_Comm comm) {
    const int error_code = next(comm);
    if (error_code == MPI_SUCCESS && is_comm_revoked(comm))
        abort_shadow_comm(comm);
    return error_code;
}

INTERPOSE(MPIX_Comm_revoke, revoke_comm, (MPI_Comm comm), comm)

#endif
