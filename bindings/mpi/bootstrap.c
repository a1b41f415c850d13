/* Creates the Allfold communicator of an MPI communicator, or leaves it to MPI on all ranks. */
#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "interposer.h"

constexpr double late_rank_warning_seconds = 30;

/* The program continues, but its sums may no longer be reproducible, and its user must know. */
static void warn_once(const char *reason) {
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&has_warned))
        fprintf(stderr, "allfold: a communicator's calls are left to MPI, in MPI's order: %s\n",
                reason);
}

/* ---- World ranks --------------------------------------------------------------------------- */

bool is_world_initialized(void) {
    int is_initialized = false, is_finalized = false;
    NEXT(PMPI_Initialized)(&is_initialized);
    NEXT(PMPI_Finalized)(&is_finalized);
    return is_initialized && !is_finalized;
}

/* Returns false if a rank of `shadow` is not in `world_group`, which this frees. */
static bool translate_ranks(const shadow_comm *shadow, MPI_Group world_group, int *world_ranks) {
    MPI_Group group;
    int *ranks = world_ranks + shadow->size;
    for (int rank = 0; rank < shadow->size; rank++)
        ranks[rank] = rank;
    NEXT(PMPI_Comm_group)(shadow->handle, &group);
    NEXT(PMPI_Group_translate_ranks)(group, shadow->size, ranks, world_group, world_ranks);
    NEXT(PMPI_Group_free)(&group);
    NEXT(PMPI_Group_free)(&world_group);
    for (int rank = 0; rank < shadow->size; rank++)
        if (world_ranks[rank] == MPI_UNDEFINED)
            return false;
    return true;
}

/* Local. `world_ranks` has capacity for twice the size of `shadow`. Returns false if the ranks come
 * from several jobs, and then does so on all of them. */
static bool find_world_ranks(const shadow_comm *shadow, int *world_ranks) {
    MPI_Group world_group;
#ifdef MPI_SESSION_NULL
    if (!is_world_initialized()) {
        MPI_Session session;
        NEXT(PMPI_Session_init)(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        NEXT(PMPI_Group_from_session_pset)(session, "mpi://WORLD", &world_group);
        const bool is_one_job = translate_ranks(shadow, world_group, world_ranks);
        NEXT(PMPI_Session_finalize)(&session);
        return is_one_job;
    }
#endif
    NEXT(PMPI_Comm_group)(MPI_COMM_WORLD, &world_group);
    return translate_ranks(shadow, world_group, world_ranks);
}

/* ---- Agreement ----------------------------------------------------------------------------- *
 * A rank may fail at any step. So each step begins with an agreement, and all ranks stop at the
 * first one that fails. */

typedef struct bootstrap_state {
    MPI_Comm handle;
    int world_rank;
    int error_code; /* of the MPI call that failed, after which there is no other */
    bool has_failed;
} bootstrap_state;

/* Returns whether `condition` is true on every rank. A non-blocking collective never matches a
 * blocking one, so a rank without the interposer cannot mistake this for the program's call. */
static bool is_true_on_all_ranks(bootstrap_state *state, bool condition) {
    double warning_time = get_monotonic_seconds() + late_rank_warning_seconds;
    const int input = condition;
    int result = false, is_complete = false;
    MPI_Request request;
    if (state->error_code == MPI_SUCCESS)
        state->error_code =
            NEXT(PMPI_Iallreduce)(&input, &result, 1, MPI_INT, MPI_MIN, state->handle, &request);
    while (state->error_code == MPI_SUCCESS && !is_complete) {
        state->error_code = NEXT(PMPI_Test)(&request, &is_complete, MPI_STATUS_IGNORE);
        sched_yield();
        if (!is_complete && get_monotonic_seconds() > warning_time) {
            fprintf(stderr,
                    "allfold: rank %d has waited %g s for a communicator's first call: another "
                    "rank is late, or was started without LD_PRELOAD\n",
                    state->world_rank, late_rank_warning_seconds);
            warning_time = INFINITY;
        }
    }
    return state->error_code == MPI_SUCCESS && result;
}

static bool agree_to_continue(bootstrap_state *state, bool can_continue) {
    state->has_failed = state->has_failed || !is_true_on_all_ranks(state, can_continue);
    return !state->has_failed;
}

static int allgather_bytes(const void *input, void *output, size_t bytes, void *context) {
    bootstrap_state *state = context;
    if (!agree_to_continue(state, true))
        return -1;
    state->error_code = NEXT(PMPI_Allgather)(input, (int)bytes, MPI_BYTE, output, (int)bytes,
                                             MPI_BYTE, state->handle);
    return state->error_code;
}

/* ---- The Allfold communicator -------------------------------------------------------------- */

/* Half of the limit is reserved for the program, however many communicators it creates. */
static bool has_spare_descriptors(void) {
    struct rlimit limit;
    rlim_t open_count = 0;
    DIR *directory = opendir("/proc/self/fd");
    if (!directory)
        return errno == ENOENT;
    while (readdir(directory))
        open_count++;
    closedir(directory);
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && open_count < limit.rlim_cur / 2;
}

/* Returns whether all ranks have succeeded. `status` is the result of this rank's last step. */
static bool agree_on_status(bootstrap_state *state, allfold_status status) {
    if (status != ALLFOLD_OK && !state->has_failed && state->error_code == MPI_SUCCESS &&
        !is_comm_revoked(state->handle))
        warn_once(allfold_last_error());
    return agree_to_continue(state, status == ALLFOLD_OK);
}

static bool create_comms(bootstrap_state *state, shadow_comm *shadow, const int *world_ranks,
                         allfold_comm **comm) {
    if (!has_spare_descriptors()) {
        warn_once("half of the file descriptors are in use");
        return agree_to_continue(state, false);
    }
    char name[MPI_MAX_OBJECT_NAME] = "";
    if (shadow->handle != MPI_COMM_WORLD)
        NEXT(PMPI_Comm_get_name)(shadow->handle, name, &(int){});
    const char *timeout = getenv("ALLFOLD_TIMEOUT");
    const allfold_config config = {.struct_size = sizeof config,
                                   .timeout = timeout && *timeout ? 0 : ALLFOLD_NO_TIMEOUT,
                                   .rank = shadow->rank,
                                   .size = shadow->size,
                                   .exchange = allgather_bytes,
                                   .context = state,
                                   .name = *name ? name : nullptr,
                                   .global_ranks = world_ranks};
    if (!agree_on_status(state, allfold_init(comm, &config)))
        return false;
    return is_true_on_all_ranks(state, !has_gpu_driver()) ||
           (state->error_code == MPI_SUCCESS &&
            agree_on_status(state, allfold_duplicate(*comm, &shadow->buffer_check_comm)));
}

static int bootstrap_within_job(shadow_comm *shadow, const int *world_ranks) {
    bootstrap_state state = {.handle = shadow->handle, .world_rank = world_ranks[shadow->rank]};
    allfold_comm *comm = nullptr;
    progress_scope progress;
    begin_progress_scope(&progress, shadow->handle);
    const bool is_created = create_comms(&state, shadow, world_ranks, &comm);
    end_progress_scope(&progress);
    if (!is_created) {
        allfold_destroy(shadow->buffer_check_comm);
        shadow->buffer_check_comm = nullptr;
        allfold_destroy(comm);
        return state.error_code;
    }
    shadow->comm = comm;
    shadow->mode = USES_ALLFOLD;
    if (is_comm_revoked(shadow->handle)) /* by another thread, before shadow->comm was set */
        abort_shadow_comm(shadow->handle);
    return MPI_SUCCESS;
}

int bootstrap_shadow_comm(shadow_comm *shadow) {
    int error_code = MPI_SUCCESS;
    int *world_ranks = calloc(2 * (size_t)shadow->size, sizeof *world_ranks);
    shadow->receive_counts = calloc(shadow->size, sizeof *shadow->receive_counts);
    shadow->mode = USES_MPI;
    if (!world_ranks || !shadow->receive_counts) /* the other ranks could not be notified */
        error_code = NEXT(PMPI_Abort)(shadow->handle, MPI_ERR_NO_MEM);
    else if (find_world_ranks(shadow, world_ranks))
        error_code = bootstrap_within_job(shadow, world_ranks);
    else /* another job may lack the interposer, and cannot be asked without a collective */
        warn_once("it has ranks from more than one MPI_COMM_WORLD");
    free(world_ranks);
    return error_code;
}
