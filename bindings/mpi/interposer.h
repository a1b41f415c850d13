/* Declarations that the files of the MPI interposer share. */
#pragma once

#include <allfold.h>

#include "symbols.h"

/* Returned in place of an MPI error code, none of which is negative. */
enum { FORWARD_TO_MPI = -1 };

/* ---- types.c ------------------------------------------------------------------------------- */

typedef struct reduction_spec {
    allfold_type type;
    allfold_op op;
    unsigned component_count; /* elements of `type` in one MPI element: 2 if it is complex */
    unsigned element_bytes;   /* of one MPI element */
    bool is_order_independent;
} reduction_spec;

/* Returns false if Allfold does not cover the pair. */
bool translate_reduction(MPI_Datatype datatype, MPI_Op op, reduction_spec *result);

/* ---- shadow_comm.c ------------------------------------------------------------------------- */

typedef enum shadow_mode { NOT_BOOTSTRAPPED, USES_ALLFOLD, USES_MPI } shadow_mode;

/* The interposer's state for one MPI communicator. */
typedef struct shadow_comm {
    MPI_Comm handle;
    int rank, size;
    bool is_intercomm;
    shadow_mode mode;
    unsigned call_count;
    allfold_comm *_Atomic comm; /* atomic, since any thread may revoke the communicator */

    /* A duplicate of `comm` for the GPU buffer check, which must not advance the call numbers in
     * error messages. nullptr if no rank has a GPU driver. */
    allfold_comm *buffer_check_comm;
    size_t *receive_counts; /* scratch for a reduce-scatter, with `size` entries */
} shadow_comm;

/* Local. Creates the shadow on first use. Returns nullptr if `handle` can have none. */
shadow_comm *get_shadow_comm(MPI_Comm handle);

/* These two enclose MPI's own call that frees `handle`. */
void begin_comm_free(MPI_Comm handle);
void end_comm_free(MPI_Comm handle, bool has_succeeded);

/* For any thread. Fails the Allfold communicator of `handle`, if there is one, on all ranks. */
void abort_shadow_comm(MPI_Comm handle);

/* Call after a finalization. Once MPI has shut down, it has dropped the remaining communicators
 * without deleting their attributes, and a later session reuses their handles. */
void destroy_finalized_shadow_comms(bool has_open_session);

/* ---- bootstrap.c --------------------------------------------------------------------------- */

/* Collective. Sets shadow->mode to USES_ALLFOLD or USES_MPI, the same on all ranks. Returns the
 * code of an MPI call that failed, for which MPI has already invoked the error handler. */
int bootstrap_shadow_comm(shadow_comm *shadow);

/* Whether MPI_COMM_WORLD is valid. In a program that uses only sessions it is not. */
bool is_world_initialized(void);

/* ---- progress.c ---------------------------------------------------------------------------- */

/* Within this scope, a waiting Allfold call drives MPI's progress and detects revocation. */
typedef struct progress_scope {
    allfold_idle idle;
    const allfold_idle *outer_idle;
    MPI_Comm comm;
    bool has_request;
    MPI_Request request;
} progress_scope;

void begin_progress_scope(progress_scope *scope, MPI_Comm comm);
void poll_mpi(void *scope);
void end_progress_scope(progress_scope *scope);

double get_monotonic_seconds(void);

/* ---- errors.c ------------------------------------------------------------------------------ *
 * Both raise_ functions invoke the error handler of `comm`, and return the error code. */

int raise_error(MPI_Comm comm, int error_code, const char *message);
int raise_allfold_error(MPI_Comm comm, allfold_status status);

/* Call after a finalization, which may invalidate the error codes that were added. */
void reset_error_code(void);

bool is_comm_revoked(MPI_Comm comm);

/* ---- gpu_buffers.c ------------------------------------------------------------------------- */

/* Whether a driver is loaded whose buffers MPI may accept and the CPU cannot read. */
bool has_gpu_driver(void);
bool is_cpu_readable(const void *buffer);
