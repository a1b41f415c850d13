/* Allfold: all-reduce and its family, with the same bits everywhere.
 *
 * Every reduction is this tree over its inputs in rank order, whatever the message size, the
 * algorithm or the instruction set:
 *
 *     fold(x[0..1)) = x[0]
 *     fold(x[0..n)) = fold(x[0..k)) op fold(x[k..n))      k = the largest power of two below n
 *
 * Each call is explained below by the serial loop that it equals, where in(r) and out(r) are the
 * buffers of rank r. All ranks of a communicator make the same collective calls in the same order.
 * If they do not, or if a rank dies, every rank gets an error that names the rank.
 *
 * A communicator belongs to one thread at a time. Different communicators are independent.
 */
#ifndef ALLFOLD_H
#define ALLFOLD_H

#include <stddef.h>

#define ALLFOLD_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Results ------------------------------------------------------------------------------- */

typedef enum allfold_status {
    ALLFOLD_OK,
    ALLFOLD_ERROR_ARGUMENT,    /* a bad argument or setting */
    ALLFOLD_ERROR_UNSUPPORTED, /* this build or this machine cannot do it */
    ALLFOLD_ERROR_MEMORY,
    ALLFOLD_ERROR_SYSTEM,   /* a system call failed */
    ALLFOLD_ERROR_MISMATCH, /* ranks made different calls */
    ALLFOLD_ERROR_PEER,     /* a rank died, exited or destroyed its communicator */
    ALLFOLD_ERROR_TIMEOUT,
    ALLFOLD_ERROR_DEADLOCK, /* every rank waits for another */
    ALLFOLD_ERROR_ABORTED,  /* a rank aborted, called allfold_shrink or was interrupted */
    ALLFOLD_ERROR_DEVICE    /* a GPU or its driver failed */
} allfold_status;

/* The message of the last error on this thread. */
const char *allfold_last_error(void);

/* The version of the library that is loaded. */
const char *allfold_version(void);

/* ---- Types and operators ------------------------------------------------------------------- */

/* F16 and BF16 accumulate in f32 and round once. Integer sums and products wrap. BOOL is one byte.
 */
typedef enum allfold_type {
    ALLFOLD_F64 = 1,
    ALLFOLD_F32,
    ALLFOLD_F16,
    ALLFOLD_BF16,
    ALLFOLD_I8,
    ALLFOLD_I16,
    ALLFOLD_I32,
    ALLFOLD_I64,
    ALLFOLD_U8,
    ALLFOLD_U16,
    ALLFOLD_U32,
    ALLFOLD_U64,
    ALLFOLD_BOOL
} allfold_type;

/* Floats have no AND, OR and XOR, and BOOL has no AVG. The AVG of integers is exact: their true sum
 * divided by their number, truncated towards zero. */
typedef enum allfold_op {
    ALLFOLD_SUM = 1,
    ALLFOLD_PROD,
    ALLFOLD_MIN,
    ALLFOLD_MAX,
    ALLFOLD_AVG,
    ALLFOLD_AND,
    ALLFOLD_OR,
    ALLFOLD_XOR,
    ALLFOLD_CUSTOM /* see allfold_call.combine */
} allfold_op;

/* The bytes of one element, or 0 if `type` is none of the above. */
size_t allfold_type_size(allfold_type type);

/* ---- Communicators ------------------------------------------------------------------------- */

typedef struct allfold_comm allfold_comm;

#define ALLFOLD_NO_TIMEOUT (-1.0)

/* An all-gather of the caller's own, such as MPI's: `all` gets each rank's `bytes` at `own`, in
 * rank order. It returns 0 if it succeeded. The job's key passes through it. */
typedef int allfold_exchange(const void *own, void *all, size_t bytes, void *context);

/* Zero means the default in every field but the first. */
typedef struct allfold_config {
    size_t struct_size; /* sizeof(allfold_config) */

    /* Seconds that a call, or start-up, may wait without progress, or ALLFOLD_NO_TIMEOUT.
     * The default is the variable ALLFOLD_TIMEOUT, or else 30 minutes. */
    double timeout;

    /* For programs that start their own processes: those of one user and host that pass the same
     * `job` (up to 64 bytes) form a communicator of `size` ranks. NULL asks the launcher. */
    const char *job;
    int rank, size;

    /* In place of `job`, for ranks on any hosts: allfold_init calls this twice. */
    allfold_exchange *exchange;
    void *context;

    /* For a communicator that is one group of a larger job. Errors then start with `name` (cut to
     * 63 bytes) and call rank r global_ranks[r]. Both are copied, and communicators that are made
     * from this one inherit them. Arguments such as `root` are not affected. */
    const char *name;
    const int *global_ranks;
} allfold_config;

/* Collective. With a NULL config, rank and size come from the launcher, else there is one rank. */
allfold_status allfold_init(allfold_comm **comm, const allfold_config *config);

/* Makes `size` ranks for the caller's own threads: give comms[r] to thread r. */
allfold_status allfold_init_threads(allfold_comm **comms, int size, const allfold_config *config);

/* Runs `body` as `size` ranks, rank 0 on this thread, and returns the first error that a body
 * returned. A body does not destroy its communicator. With ALLFOLD_SEED set, the ranks run
 * one at a time in a simulation, and must not wait for each other outside Allfold. */
allfold_status allfold_run_threads(int size, const allfold_config *config,
                                   allfold_status (*body)(allfold_comm *comm, void *context),
                                   void *context);

#define ALLFOLD_NO_COLOR (-1)

/* Collective. Ranks of one color form a new communicator, ordered by key and then by rank.
 * ALLFOLD_NO_COLOR gives NULL. */
allfold_status allfold_split(allfold_comm *comm, int color, int key, allfold_comm **part);

/* Collective. The same ranks, with a sequence of calls of their own. */
allfold_status allfold_duplicate(allfold_comm *comm, allfold_comm **copy);

/* Local, and never waits for a peer's call. Frees the communicator's requests and allfold_alloc
 * buffers too. It waits for the stream-ordered calls that have been queued, but not for replays of
 * graphs. NULL is allowed. */
allfold_status allfold_destroy(allfold_comm *comm);

/* Does all that allfold_destroy does, but keeps the allfold_alloc buffers. Only allfold_free and
 * allfold_destroy may follow. */
allfold_status allfold_leave(allfold_comm *comm);

/* Local, and for any thread at any time until allfold_destroy. Fails the communicator on every
 * rank, so that calls which wait on it return. */
allfold_status allfold_abort(allfold_comm *comm);

/* For all ranks that are left of a communicator, which fails if it has not yet. They agree on who
 * they are, and form a new one in their old order. Ranks that have died, have destroyed `comm`, or
 * do not call this within its timeout are left out. `comm` is still to be destroyed. */
allfold_status allfold_shrink(allfold_comm *comm, allfold_comm **survivors);

/* Local, and never waits. ALLFOLD_OK, or the error that has failed the communicator. Call it after
 * waiting for a stream, to learn whether its ALLFOLD_STREAM_ORDERED calls succeeded. */
allfold_status allfold_get_status(allfold_comm *comm);

/* Local. The same, after waiting for the collectives that have been started, and for the device
 * work of the stream-ordered ones. It does not wait for replays of graphs. */
allfold_status allfold_synchronize(allfold_comm *comm);

/* Both give -1 for NULL. */
int allfold_rank(const allfold_comm *comm);
int allfold_size(const allfold_comm *comm);

/* Local. Seconds, or ALLFOLD_NO_TIMEOUT. */
allfold_status allfold_set_timeout(allfold_comm *comm, double seconds);

typedef enum allfold_team {
    ALLFOLD_CALLER_THREADS = 1, /* the caller's threads join in: see allfold_call.thread */
    ALLFOLD_OWN_THREADS         /* Allfold starts threads - 1 helpers for blocking calls */
} allfold_team;

/* Collective. Lets this rank spread large calls over up to `threads` threads (at most 256).
 * Ranks may pass different numbers. */
allfold_status allfold_set_threads(allfold_comm *comm, int threads, allfold_team team);

/* Collective, though the sizes may differ. Gives zeroed, page-aligned memory that peers on the host
 * reach directly, so that calls on it, or on any part of it, copy nothing. Writes by a forked child
 * are private to the child. */
allfold_status allfold_alloc(allfold_comm *comm, size_t bytes, void **buffer);

/* Local. NULL is allowed. */
allfold_status allfold_free(allfold_comm *comm, void *buffer);

/* ---- Collectives --------------------------------------------------------------------------- *
 * `count` is in elements. Buffers may have any alignment, and may be NULL if they are empty or if
 * this rank does not use them. Buffers overlap only as "in place" says. Below, i < count, and r
 * and s run over the ranks. */

/* out(r)[i] = fold over s of in(s)[i].  In place: in == out. */
allfold_status allfold_allreduce(allfold_comm *comm, const void *in, void *out, size_t count,
                                 allfold_type type, allfold_op op);

/* out(root)[i] = fold over s of in(s)[i].  In place: in == out. */
allfold_status allfold_reduce(allfold_comm *comm, const void *in, void *out, size_t count,
                              allfold_type type, allfold_op op, int root);

/* out(r)[i] = fold over s of in(s)[r * count + i].  In place: out is part r of in, or out == in. */
allfold_status allfold_reduce_scatter(allfold_comm *comm, const void *in, void *out, size_t count,
                                      allfold_type type, allfold_op op);

/* out(r)[s * count + i] = in(s)[i].  In place: in is part r of out. */
allfold_status allfold_allgather(allfold_comm *comm, const void *in, void *out, size_t count,
                                 allfold_type type);

/* buffer(r)[i] = buffer(root)[i] */
allfold_status allfold_broadcast(allfold_comm *comm, void *buffer, size_t count, allfold_type type,
                                 int root);

/* out(root)[s * count + i] = in(s)[i].  In place: the root's in is its part of out. */
allfold_status allfold_gather(allfold_comm *comm, const void *in, void *out, size_t count,
                              allfold_type type, int root);

/* out(r)[i] = in(root)[r * count + i].  In place: the root's out is its part of in. */
allfold_status allfold_scatter(allfold_comm *comm, const void *in, void *out, size_t count,
                               allfold_type type, int root);

/* out(r)[s * count + i] = in(s)[r * count + i].  In place: in == out. */
allfold_status allfold_alltoall(allfold_comm *comm, const void *in, void *out, size_t count,
                                allfold_type type);

/* Returns once every rank has called it. */
allfold_status allfold_barrier(allfold_comm *comm);

/* ---- Messages ------------------------------------------------------------------------------ */

#define ALLFOLD_ANY (-1)

typedef struct allfold_receipt {
    int source, tag;
    size_t count;
} allfold_receipt;

/* Returns when `in` may be reused, which can be as late as the matching receive. Tags are not
 * negative. Messages from one rank match receives in the order of sending. */
allfold_status allfold_send(allfold_comm *comm, const void *in, size_t count, allfold_type type,
                            int peer, int tag);

/* Takes a message of this type and up to `count` elements. `peer` and `tag` may be ALLFOLD_ANY,
 * and `receipt` may be NULL. */
allfold_status allfold_receive(allfold_comm *comm, void *out, size_t count, allfold_type type,
                               int peer, int tag, allfold_receipt *receipt);

/* ---- Devices ------------------------------------------------------------------------------- *
 * CUDA and OpenCL are loaded when they are first asked for. A buffer on a device is an address:
 * CUDA's own, or one of OpenCL's shared virtual memory. No call changes the current device. */

typedef struct allfold_device allfold_device;

/* A CUstream or cudaStream_t, or a cl_command_queue that runs in order. NULL is CUDA's default
 * stream, or the one queue that Allfold keeps for an OpenCL device. */
typedef struct allfold_stream {
    allfold_device *device;
    void *handle;
} allfold_stream;

/* "cuda:1" or "opencl:0"; without a number, the first. A device stays until the process ends. */
allfold_status allfold_device_open(allfold_device **device, const char *name);

/* For a program that has its own OpenCL context: the device of one of its cl_command_queues. */
allfold_status allfold_device_of_queue(allfold_device **device, void *queue);

/* Such as "cuda:0 (NVIDIA H100)", or NULL for NULL. */
const char *allfold_device_name(const allfold_device *device);

/* Calls take any buffers of a device, not only these. Free one when no queued work needs it. */
allfold_status allfold_device_alloc(allfold_device *device, size_t bytes, void **buffer);
allfold_status allfold_device_free(allfold_device *device, void *buffer);

/* To, from or within the device, after the stream's earlier work. Returns when all that is done. */
allfold_status allfold_device_copy(allfold_stream stream, void *to, const void *from, size_t bytes);

/* ---- The general call ---------------------------------------------------------------------- */

typedef enum allfold_kind {
    ALLFOLD_ALLREDUCE = 1,
    ALLFOLD_REDUCE,
    ALLFOLD_REDUCE_SCATTER,
    ALLFOLD_ALLGATHER,
    ALLFOLD_BROADCAST, /* from the root's `in` to every `out`; the root's `out` may be NULL */
    ALLFOLD_GATHER,
    ALLFOLD_SCATTER,
    ALLFOLD_ALLTOALL,
    ALLFOLD_BARRIER,
    ALLFOLD_SEND,
    ALLFOLD_RECEIVE
} allfold_kind;

/* Bits of allfold_call.flags. */
enum {
    ALLFOLD_UNEVEN = 1,              /* parts differ in length: see in_counts */
    ALLFOLD_RESIDUAL_ROW = 2,        /* the residual is one row, for all rows */
    ALLFOLD_ROUND_BEFORE_WEIGHT = 4, /* y = round(round(h * inv) * weight), as in Llama */
    ALLFOLD_EQUAL_ON_ALL_RANKS = 8,  /* all ranks have the same residual and weight; on host
                                        buffers a sampled checksum checks that */
    ALLFOLD_STREAM_ORDERED = 16      /* see allfold_call.streams */
};

/* Element i of a buffer lies at (i / columns) * row + (i % columns) * column, in elements.
 * Zero means dense. */
typedef struct allfold_strides {
    size_t row, column;
} allfold_strides;

/* out[i] = left[i] op right[i] for i < count, where `left` comes from the lower ranks. `out`
 * overlaps neither. It may run on any thread, and must not call Allfold. */
typedef void allfold_combine(const void *left, const void *right, void *out, size_t count,
                             void *context);

typedef struct allfold_accumulator allfold_accumulator;

/* Any call, with every option. Leave zero what you do not use:
 *
 *     allfold_call call = {.struct_size = sizeof call, .kind = ALLFOLD_ALLREDUCE,
 *                          .in = x, .out = x, .count = rows * columns, .columns = columns,
 *                          .type = ALLFOLD_BF16, .op = ALLFOLD_SUM,
 *                          .residual = residual, .weight = weight, .eps = 1e-6, .normed = y};
 *     allfold_run(comm, &call);
 */
typedef struct allfold_call {
    size_t struct_size; /* sizeof(allfold_call) */

    /* As in the short forms. */
    allfold_kind kind;
    allfold_type type;
    allfold_op op;
    int root;
    const void *in;
    void *out;
    size_t count;
    int peer, tag;
    allfold_receipt *receipt;

    unsigned flags;

    /* Reductions: a narrower result, F32 to F16 or BF16, or F64 to F32. */
    allfold_type out_type;

    /* Reductions: up to 256 buffers in place of `in`, which fold first, unrounded, and up to 256
     * in place of `out`, which each get the result. An output may be one of the inputs. */
    int inputs, outputs;
    const void *const *ins;
    void *const *outs;

    /* Reductions: the inputs are those that were added to this. */
    allfold_accumulator *accumulator;

    /* With ALLFOLD_CUSTOM: an operator that need not commute, on elements of `element_size` bytes
     * (up to 256), or else of `type`. */
    allfold_combine *combine;
    void *context;
    size_t element_size;

    /* With ALLFOLD_UNEVEN, a buffer that has one part for each rank gets the parts' lengths, and
     * optionally their starts; else they lie end to end. `count` is then the length of the buffer
     * that has no parts. Give the counts only for buffers that this rank uses. */
    const size_t *in_counts, *in_offsets;
    const size_t *out_counts, *out_offsets;

    /* The length of a row, for strides and for the epilogue. */
    size_t columns;
    allfold_strides in_strides, out_strides;

    /* All-reduce of floats: the epilogue, with `round` to the output's type.
     *
     *     h = round(round(fold) + residual)                                  to `out`
     *     y = round((h * inv) * weight)                                      to `normed`
     *     inv = 1 / sqrt(fold(h * h over the row) / columns + eps)
     *
     * Either half may be left out. `out` may be the input or the residual, and so may `normed`. */
    const void *residual;
    size_t residual_stride; /* from row to row */
    const void *weight;     /* one row, of the output's type or of weight_type = ALLFOLD_F32 */
    allfold_type weight_type;
    double eps;
    void *normed;
    size_t normed_stride;

    /* allfold_run only, after allfold_set_threads: the caller is thread `thread` of `threads`,
     * which all make this call. Thread 0's other fields count. Work starts when all have come, and
     * all return when it is done. */
    int thread, threads;

    /* Device buffers, which in a collective all ranks or none must use. The call starts after the
     * work that the streams hold now, and has ended on the devices too when it ends. With one
     * stream, all buffers lie on its device. With more, ins[i] and outs[i] lie on that of
     * streams[i], and the rest on the first's. There may be up to 32 of each.
     *
     * With ALLFOLD_STREAM_ORDERED, a collective ends once all ranks have made it and its work is
     * queued on the stream, and can be captured in a CUDA graph. If that work fails, the outputs
     * that it could not compute have all bits set, and the communicator fails. */
    const allfold_stream *streams;
    int stream_count;
} allfold_call;

allfold_status allfold_run(allfold_comm *comm, const allfold_call *call);

/* An all-reduce without a communicator: folds the call's own inputs and applies its epilogue.
 * `kind` and, for a single input, `op` may be left zero. It takes at most one stream, and then
 * only adds its work to that. */
allfold_status allfold_apply(const allfold_call *call);

/* ---- Non-blocking calls -------------------------------------------------------------------- */

typedef struct allfold_request allfold_request;

/* Starts a call, which then advances on its own. The struct and its arrays are copied; leave the
 * buffers, the accumulator and the receipt alone until the request ends. */
allfold_status allfold_start(allfold_comm *comm, const allfold_call *call,
                             allfold_request **request);

/* These three end a request: they return its status, free it and set it to NULL. A NULL request
 * has ended. They may be called from any thread, but from only one for each request. */
allfold_status allfold_test(allfold_request **request, int *ended);
allfold_status allfold_wait(allfold_request **request);

/* `index` tells which request ended, or is -1 if all were NULL. */
allfold_status allfold_wait_any(allfold_request **requests, int count, int *index);

/* ---- Accumulator --------------------------------------------------------------------------- *
 * Takes a rank's inputs one at a time, and keeps at most log2(n) + 1 partial results of them. A
 * reduction of it gives the bits of the same inputs passed as `ins`, and does not change it.
 * With no inputs the result is the operator's identity. */

allfold_status allfold_accumulator_create(allfold_accumulator **accumulator, size_t count,
                                          allfold_type type, allfold_op op);
allfold_status allfold_accumulator_add(allfold_accumulator *accumulator, const void *in);

/* The same for a device buffer, as work on the stream. An accumulator stays in the memory of its
 * first use. Order its uses on different streams as those of any buffer, and destroy it when no
 * queued work needs it. */
allfold_status allfold_accumulator_add_on_stream(allfold_accumulator *accumulator, const void *in,
                                                 allfold_stream stream);

/* Forgets the inputs and keeps the memory. */
allfold_status allfold_accumulator_reset(allfold_accumulator *accumulator);
allfold_status allfold_accumulator_destroy(allfold_accumulator *accumulator);

/* ---- For bindings and runtimes ------------------------------------------------------------- */

/* What a thread does while its call waits for other ranks. Either function may be NULL. Neither
 * may use the communicator of that call. */
typedef struct allfold_idle {
    /* Called over and over after the first microseconds, in place of sleeping. */
    void (*poll)(void *context);

    /* Called about every 50 ms, and more often at first. A result other than 0 ends the call with
     * ALLFOLD_ERROR_ABORTED, and fails the communicator. */
    int (*interrupted)(void *context);

    void *context;
} allfold_idle;

/* For this thread, until the next call of this. `idle` is not copied, and may be NULL. Returns the
 * one that was set before. */
const allfold_idle *allfold_set_idle(const allfold_idle *idle);

/* Takes the place of a collective whose arguments the caller has found bad, so that the other ranks
 * get `reason` in their error. It does not wait, and returns ALLFOLD_ERROR_ARGUMENT. */
allfold_status allfold_refuse(allfold_comm *comm, const char *reason);

/* Calls `callback` once a started call has succeeded: at once if it already has, and else on the
 * thread that completes it, before the request ends and before any later collective does. The
 * callback must not call Allfold. Set at most one for each request. */
allfold_status allfold_on_success(allfold_request *request, void (*callback)(void *context),
                                  void *context);

/* The cores that this process may use: its affinity mask, capped by its cgroup's quota. */
int allfold_cores(void);

/* The name of the instruction set in use, or NULL if ALLFOLD_ISA is wrong. */
const char *allfold_isa(void);

enum { ALLFOLD_MOST_THREADS = 256 };

typedef struct allfold_crew allfold_crew;
typedef void allfold_crew_work(allfold_crew *crew, int thread, int threads, void *context);

/* Runs `work` on `threads` threads at once, with the caller as thread 0. The process has one crew,
 * which stays. While it is busy, other callers work alone, so heed the count that `work` gets. */
allfold_status allfold_crew_run(int threads, allfold_crew_work *work, void *context);

/* Returns once all threads of the work have called it. */
void allfold_crew_barrier(allfold_crew *crew);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
