/* The interposed collectives.
 *
 * Each has both its MPI_ and its PMPI_ name, since Fortran layers call the second. Whether a valid
 * call goes to Allfold depends only on what MPI requires to be the same on all ranks. */
#include <stdlib.h>
#include <string.h>

#include "interposer.h"

#define ALWAYS_INLINE [[gnu::always_inline]] static inline

/* Libraries create a communicator for a few barriers, as in opening a file, and bootstrapping would
 * cost more than it saves. So the first calls go to MPI while they are small and order-independent.
 */
enum { WARMUP_CALL_COUNT = 100, WARMUP_MAX_BYTES = 16 << 10 };

/* A call that never waits does not poll MPI, yet a program may rely on a loop of such calls to
 * advance its pending transfers. */
enum { CALLS_PER_FORCED_POLL = 256 };

/* The counts of a reduce-scatter. At most one of the two is set. */
typedef struct count_array {
    const int *int_counts;
    const MPI_Count *large_counts;
} count_array;

/* One call, with counts in MPI's elements. */
typedef struct collective {
    allfold_kind kind;
    reduction_spec reduction;
    const void *sendbuf;
    void *recvbuf;
    size_t input_count, output_count;
    int root;
    const count_array *uneven_counts; /* nullptr if all parts have output_count elements */
} collective;

static bool is_in_place(const void *buffer) {
    return buffer == MPI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr) */
}

static MPI_Count get_count(const count_array *counts, int rank) {
    return counts->int_counts ? counts->int_counts[rank] : counts->large_counts[rank];
}

/* ---- Execution ----------------------------------------------------------------------------- */

/* In place, MPI puts the result at the start of the buffer and leaves the rest unchanged. Allfold
 * would overwrite this rank's part, so the result goes through a temporary buffer. */
static allfold_status reduce_scatter_unevenly(const shadow_comm *shadow, reduction_spec reduction,
                                              const count_array *counts, const void *input,
                                              void *output) {
    size_t input_offset = 0;
    for (int rank = 0; rank < shadow->size; rank++) {
        shadow->receive_counts[rank] = get_count(counts, rank) * reduction.component_count;
        input_offset += rank < shadow->rank ? shadow->receive_counts[rank] : 0;
    }
    const size_t output_bytes = get_count(counts, shadow->rank) * reduction.element_bytes;
    const bool needs_temporary = output && input == output && input_offset > 0 && output_bytes > 0;
    void *temporary = needs_temporary ? malloc(output_bytes) : nullptr;
    if (needs_temporary && !temporary) {
        allfold_refuse(shadow->comm, "out of memory for an in-place MPI_Reduce_scatter");
        return ALLFOLD_ERROR_MEMORY;
    }
    const allfold_call call = {.struct_size = sizeof call,
                               .kind = ALLFOLD_REDUCE_SCATTER,
                               .type = reduction.type,
                               .op = reduction.op,
                               .in = input,
                               .out = temporary ? temporary : output,
                               .count = shadow->receive_counts[shadow->rank],
                               .flags = ALLFOLD_UNEVEN,
                               .in_counts = shadow->receive_counts};
    const allfold_status status = allfold_run(shadow->comm, &call);
    if (status == ALLFOLD_OK && temporary)
        memcpy(output, temporary, output_bytes);
    free(temporary);
    return status;
}

ALWAYS_INLINE allfold_status call_allfold(const shadow_comm *shadow, collective call,
                                          const void *input, void *output) {
    allfold_comm *comm = shadow->comm;
    const allfold_type type = call.reduction.type;
    const allfold_op op = call.reduction.op;
    const size_t components = call.reduction.component_count;
    if (call.kind == ALLFOLD_ALLREDUCE)
        return allfold_allreduce(comm, input, output, call.input_count * components, type, op);
    if (call.kind == ALLFOLD_REDUCE)
        return allfold_reduce(comm, input, output, call.input_count * components, type, op,
                              call.root);
    if (call.kind == ALLFOLD_BARRIER)
        return allfold_barrier(comm);
    if (call.uneven_counts)
        return reduce_scatter_unevenly(shadow, call.reduction, call.uneven_counts, input, output);
    return allfold_reduce_scatter(comm, input, output, call.output_count * components, type, op);
}

/* Runs before every call, even one without buffers, so that both communicators stay in step and
 * mismatched calls still give an error. */
static allfold_status agree_on_buffers(const shadow_comm *shadow, const void *input,
                                       const void *output, bool *are_readable) {
    *are_readable = (!input || is_cpu_readable(input)) && (!output || is_cpu_readable(output));
    return allfold_allreduce(shadow->buffer_check_comm, are_readable, are_readable, 1, ALLFOLD_BOOL,
                             ALLFOLD_AND);
}

/* Returns the description of an invalid buffer, or nullptr. Some MPI builds do not check these. */
ALWAYS_INLINE const char *validate_buffers(collective call, const void *input, const void *output) {
    if (is_in_place(output))
        return "recvbuf is MPI_IN_PLACE";
    if (call.output_count > 0 && !output)
        return "recvbuf is NULL";
    if (call.input_count == 0 || input)
        return nullptr;
    if (!is_in_place(call.sendbuf))
        return "sendbuf is NULL";
    return call.kind == ALLFOLD_REDUCE ? "sendbuf is MPI_IN_PLACE on a rank that is not the root"
                                       : "recvbuf is NULL";
}

/* Returns MPI_SUCCESS if this call and all later ones go to Allfold. */
[[gnu::cold]] static int activate_shadow_comm(shadow_comm *shadow, bool allows_warmup) {
    if (shadow->mode == USES_MPI || (allows_warmup && shadow->handle != MPI_COMM_WORLD &&
                                     shadow->call_count++ < WARMUP_CALL_COUNT))
        return FORWARD_TO_MPI;
    const int error_code = bootstrap_shadow_comm(shadow);
    return error_code == MPI_SUCCESS && shadow->mode == USES_MPI ? FORWARD_TO_MPI : error_code;
}

/* Returns an MPI error code, or FORWARD_TO_MPI. */
ALWAYS_INLINE int run_collective(shadow_comm *shadow, collective call) {
    void *output = call.output_count > 0 ? call.recvbuf : nullptr;
    const void *input = call.input_count > 0 ? call.sendbuf : nullptr;
    if (is_in_place(input))
        input = output = call.kind == ALLFOLD_REDUCE ? output : call.recvbuf;
    const char *buffer_error = validate_buffers(call, input, output);
    if (buffer_error)
        return raise_error(shadow->handle, MPI_ERR_BUFFER, buffer_error);

    if (shadow->mode != USES_ALLFOLD) {
        const bool allows_warmup =
            call.kind == ALLFOLD_BARRIER ||
            (call.reduction.is_order_independent &&
             call.input_count * call.reduction.element_bytes <= WARMUP_MAX_BYTES);
        const int error_code = activate_shadow_comm(shadow, allows_warmup);
        if (error_code != MPI_SUCCESS)
            return error_code;
    }

    allfold_status status = ALLFOLD_OK;
    bool are_readable = true;
    progress_scope progress;
    begin_progress_scope(&progress, shadow->handle);
    if (++shadow->call_count % CALLS_PER_FORCED_POLL == 0)
        poll_mpi(&progress);
    if (shadow->buffer_check_comm)
        status = agree_on_buffers(shadow, input, output, &are_readable);
    if (status == ALLFOLD_OK && are_readable)
        status = call_allfold(shadow, call, input, output);
    end_progress_scope(&progress);
    if (status != ALLFOLD_OK)
        return raise_allfold_error(shadow->handle, status);
    return are_readable ? MPI_SUCCESS : FORWARD_TO_MPI;
}

/* ---- Arguments ----------------------------------------------------------------------------- *
 * An invalid communicator, count, datatype, operator or root is forwarded, for MPI to report. */

ALWAYS_INLINE shadow_comm *get_intracomm_shadow(MPI_Comm comm) {
    shadow_comm *shadow = get_shadow_comm(comm);
    return shadow && !shadow->is_intercomm ? shadow : nullptr;
}

ALWAYS_INLINE int try_reduction(allfold_kind kind, const void *sendbuf, void *recvbuf,
                                MPI_Count count, MPI_Datatype datatype, MPI_Op op, int root,
                                MPI_Comm comm) {
    reduction_spec reduction;
    if (count < 0 || !translate_reduction(datatype, op, &reduction))
        return FORWARD_TO_MPI;
    shadow_comm *shadow = get_intracomm_shadow(comm);
    if (!shadow || (kind == ALLFOLD_REDUCE && (root < 0 || root >= shadow->size)))
        return FORWARD_TO_MPI;
    const collective call = {
        .kind = kind,
        .reduction = reduction,
        .sendbuf = sendbuf,
        .recvbuf = recvbuf,
        .input_count = (size_t)count * (kind == ALLFOLD_REDUCE_SCATTER ? shadow->size : 1),
        .output_count = kind == ALLFOLD_REDUCE && shadow->rank != root ? 0 : count,
        .root = root};
    return run_collective(shadow, call);
}

static int try_reduce_scatter(const void *sendbuf, void *recvbuf, count_array counts,
                              MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    collective call = {.kind = ALLFOLD_REDUCE_SCATTER, .sendbuf = sendbuf, .recvbuf = recvbuf};
    if ((!counts.int_counts && !counts.large_counts) ||
        !translate_reduction(datatype, op, &call.reduction))
        return FORWARD_TO_MPI;
    shadow_comm *shadow = get_intracomm_shadow(comm);
    if (!shadow)
        return FORWARD_TO_MPI;
    call.output_count = get_count(&counts, shadow->rank);
    for (int rank = 0; rank < shadow->size; rank++) {
        const MPI_Count count = get_count(&counts, rank);
        if (count < 0)
            return FORWARD_TO_MPI;
        if ((size_t)count != call.output_count)
            call.uneven_counts = &counts;
        call.input_count += count;
    }
    return run_collective(shadow, call);
}

/* ---- MPI's names --------------------------------------------------------------------------- */

#define DEFINE_ALIAS(name) extern typeof(P##name)(name) __attribute__((alias("P" #name)))

int PMPI_Barrier(MPI_Comm comm) {
    shadow_comm *shadow = get_intracomm_shadow(comm);
    const int code =
        shadow ? run_collective(shadow, (collective){.kind = ALLFOLD_BARRIER}) : FORWARD_TO_MPI;
    return code != FORWARD_TO_MPI ? code : NEXT(PMPI_Barrier)(comm);
}
DEFINE_ALIAS(MPI_Barrier);

int PMPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_ALLREDUCE, sendbuf, recvbuf, count, datatype, op, 0, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Allreduce)(sendbuf, recvbuf, count, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Allreduce);

int PMPI_Reduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                int root, MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_REDUCE, sendbuf, recvbuf, count, datatype, op, root, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce)(sendbuf, recvbuf, count, datatype, op, root, comm);
}
DEFINE_ALIAS(MPI_Reduce);

int PMPI_Reduce_scatter_block(const void *sendbuf, void *recvbuf, int recvcount,
                              MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_REDUCE_SCATTER, sendbuf, recvbuf, recvcount, datatype, op, 0, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce_scatter_block)(sendbuf, recvbuf, recvcount, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Reduce_scatter_block);

int PMPI_Reduce_scatter(const void *sendbuf, void *recvbuf, const int recvcounts[],
                        MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    const int code = try_reduce_scatter(sendbuf, recvbuf, (count_array){.int_counts = recvcounts},
                                        datatype, op, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce_scatter)(sendbuf, recvbuf, recvcounts, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Reduce_scatter);

#if MPI_VERSION >= 4 /* the forms with large counts, which mpi4py and mpi_f08 prefer */

int PMPI_Allreduce_c(const void *sendbuf, void *recvbuf, MPI_Count count, MPI_Datatype datatype,
                     MPI_Op op, MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_ALLREDUCE, sendbuf, recvbuf, count, datatype, op, 0, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Allreduce_c)(sendbuf, recvbuf, count, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Allreduce_c);

int PMPI_Reduce_c(const void *sendbuf, void *recvbuf, MPI_Count count, MPI_Datatype datatype,
                  MPI_Op op, int root, MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_REDUCE, sendbuf, recvbuf, count, datatype, op, root, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce_c)(sendbuf, recvbuf, count, datatype, op, root, comm);
}
DEFINE_ALIAS(MPI_Reduce_c);

int PMPI_Reduce_scatter_block_c(const void *sendbuf, void *recvbuf, MPI_Count recvcount,
                                MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    const int code =
        try_reduction(ALLFOLD_REDUCE_SCATTER, sendbuf, recvbuf, recvcount, datatype, op, 0, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce_scatter_block_c)(sendbuf, recvbuf, recvcount, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Reduce_scatter_block_c);

int PMPI_Reduce_scatter_c(const void *sendbuf, void *recvbuf, const MPI_Count recvcounts[],
                          MPI_Datatype datatype, MPI_Op op, MPI_Comm comm) {
    const int code = try_reduce_scatter(sendbuf, recvbuf, (count_array){.large_counts = recvcounts},
                                        datatype, op, comm);
    return code != FORWARD_TO_MPI
               ? code
               : NEXT(PMPI_Reduce_scatter_c)(sendbuf, recvbuf, recvcounts, datatype, op, comm);
}
DEFINE_ALIAS(MPI_Reduce_scatter_c);

#endif
