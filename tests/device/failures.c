/* Calls on device buffers that go wrong end with an error on every rank. */
#include <stdatomic.h>

#include "base/sys.h"
#include "ferry/harbour.h"

#include "graphs.h"
#include "suites.h"

enum { COUNT = 50000 };

typedef struct cargo {
    allfold_stream stream;
    allfold_call call;
} cargo;

/* An all-reduce of ones, in place. */
static void load(cargo *c, int device) {
    int32_t *ones = allocate(COUNT * sizeof *ones);
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    c->stream = test_stream(device);
    void *buffer = upload(c->stream, ones, COUNT * sizeof *ones);
    c->call = *CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_SUM, .in = buffer,
                    .out = buffer, .count = COUNT, .streams = &c->stream, .stream_count = 1);
    free(ones);
}

static bool all_are(const cargo *c, int32_t value) {
    int32_t *got = allocate(COUNT * sizeof *got);
    bool are = true;
    OK(allfold_device_copy(c->stream, got, c->call.out, COUNT * sizeof *got));
    for (int i = 0; i < COUNT; i++)
        are &= got[i] == value;
    free(got);
    return are;
}

static void bad_arguments(allfold_comm *comm) {
    allfold_device *device;
    cargo c;
    int32_t on_host[4];
    load(&c, 0);
    FAILS(ARGUMENT, "must be cuda or opencl", allfold_device_open(&device, "gpu"));
    FAILS(ARGUMENT, "must be cuda or opencl", allfold_device_open(&device, "cuda:"));
    FAILS(UNSUPPORTED, ":99: the count of",
          allfold_device_open(&device, is_cuda() ? "cuda:99" : "opencl:99"));
    OK(allfold_device_open(&device, is_cuda() ? "CUDA" : "OpenCL:00"));
    CHECK(device == c.stream.device);
    FAILS(MEMORY, "cannot allocate", allfold_device_alloc(device, (size_t)1 << 50, &(void *){}));

    allfold_call call = c.call;
    call.out = (char *)call.out + 2, call.count = 1;
    FAILS(ARGUMENT, "out is not aligned", allfold_run(comm, &call));
    call.out = on_host;
    if (is_cuda())
        FAILS(ARGUMENT, "out is not in the memory of cuda:0", allfold_run(comm, &call));
    call = c.call, call.stream_count = 0;
    FAILS(ARGUMENT, "stream_count from 1 to 32", allfold_run(comm, &call));
    call = c.call, call.streams = &(allfold_stream){};
    FAILS(ARGUMENT, "the device of streams[0] is NULL", allfold_run(comm, &call));
    OK(allfold_run(comm, &c.call));
    CHECK(all_are(&c, allfold_size(comm)));
}

TEST(bad_arguments_leave_the_communicator_alive) {
    on_ranks(2, bad_arguments);
}

static void mismatches(allfold_comm *comm) {
    static int32_t on_host[2][COUNT];
    const int rank = allfold_rank(comm);
    const char *const messages[] = {"count is 50000 on rank 0 but 49999 on rank 1",
                                    "streams is set on rank 0 but NULL on rank 1",
                                    "rank 1 sends 20000 elements to rank 0, which expects 20001"};
    cargo c, other;
    load(&c, 0), load(&other, 0);
    for (int i = 0; i < 3; i++) {
        allfold_comm *copy;
        allfold_call call = c.call;
        const size_t counts[] = {20000, 20001 - rank};
        OK(allfold_duplicate(comm, &copy));
        if (i == 0)
            call.count -= rank;
        if (i == 1 && rank == 1)
            call.streams = nullptr, call.stream_count = 0, call.in = call.out = on_host[rank];
        if (i == 2)
            call.kind = ALLFOLD_ALLGATHER, call.flags = ALLFOLD_UNEVEN, call.count = 20000,
            call.out_counts = counts, call.out = other.call.out;
        FAILS(MISMATCH, messages[i], allfold_run(copy, &call));
        OK(allfold_destroy(copy));
    }
}

TEST(a_mismatch_names_the_whole_call) {
    on_ranks(2, mismatches);
    job j = job_on_hosts("ab");
    job_launch(&j, mismatches);
    job_finish(&j, -1);
}

/* ---- Errors of the device ------------------------------------------------------------------ */

static _Atomic int *operations_left;
static thread_local bool is_victim;

static bool fail_at_last(void) {
    return is_victim && atomic_fetch_sub(operations_left, 1) == 0;
}

static void fail_each_operation(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    af_seam.fails = fail_at_last;
    for (int nth = 0, is_over = 0; !is_over; nth++) {
        cargo c;
        allfold_comm *copy;
        load(&c, rank * (nth % 2) * 2);
        OK(allfold_duplicate(comm, &copy));
        if ((is_victim = rank == 1))
            *operations_left = nth / 2;
        c.call.flags = extra_flags;
        allfold_status status = allfold_run(copy, &c.call);
        is_victim = false;
        status = status ? status : allfold_synchronize(copy);
        CHECK(status ? strstr(allfold_last_error(), "rank 1") != nullptr : all_are(&c, 2));
        if (rank == 1 && status)
            CHECK(allfold_barrier(copy) == status);
        OK(allfold_destroy(copy));
        OK(allfold_device_free(c.stream.device, c.call.out));
        is_over = rank == 0 || (nth % 2 && *operations_left >= 0);
        OK(allfold_allreduce(comm, &is_over, &is_over, 1, ALLFOLD_I32, ALLFOLD_MIN));
        CHECK(!is_over || nth > 20);
    }
}

TEST(any_call_of_the_driver_may_fail) {
    af_slot_bytes = 256 * AF_KIB;
    operations_left = shared_memory(sizeof *operations_left);
    on_ranks(2, fail_each_operation);
    extra_flags = ALLFOLD_STREAM_ORDERED;
    if (is_cuda())
        on_ranks(2, fail_each_operation);
}

static void outlive(allfold_comm *comm) {
    cargo c;
    load(&c, 0);
    OK(allfold_run(comm, &c.call));
    operations_to_live = 5;
    af_seam.fails = allfold_rank(comm) == 2 ? die_at_last : nullptr;
    FAILS(PEER, "rank 2", allfold_run(comm, &c.call));
}

TEST(a_rank_dies_in_mid_call) {
    af_slot_bytes = 64 * AF_KIB;
    job j = job_start(3, outlive);
    job_finish(&j, 2);
}

/* ---- Streams ------------------------------------------------------------------------------- */

static void hold_stream(allfold_comm *comm) {
    cargo c;
    allfold_request *request;
    allfold_comm *copy;
    int ended, *holds = find_driver_symbol("stand_in_holds_events");
    int (*current)(void **context);
    void *symbol = find_driver_symbol("cuCtxGetCurrent"), *context = &c;
    memcpy(&current, &symbol, sizeof symbol);
    load(&c, allfold_rank(comm));
    *holds = 1;
    OK(allfold_start(comm, &c.call, &request));
    sleep_ms(20);
    OK(allfold_test(&request, &ended));
    CHECK(!ended);
    *holds = 0;
    OK(allfold_wait(&request));
    CHECK(all_are(&c, 2) && current(&context) == 0 && !context);

    OK(allfold_duplicate(comm, &copy));
    *holds = 1;
    OK(allfold_start(copy, &c.call, &request));
    OK(allfold_destroy(copy));
    OK(allfold_set_timeout(comm, allfold_rank(comm) ? 0.05 : 60));
    *holds = allfold_rank(comm);
    FAILS(TIMEOUT, "rank 1 timed out after 0.05 s waiting for earlier work on its stream",
          allfold_run(comm, &c.call));
}

static void adopt_queue(allfold_comm *comm) {
    cargo c;
    allfold_device *device;
    load(&c, 1);
    OK(allfold_device_of_queue(&device, c.stream.handle));
    CHECK(device == c.stream.device);
    c.stream.handle = nullptr;
    OK(allfold_run(comm, &c.call));
    CHECK(all_are(&c, 2));
}

TEST(the_callers_streams) {
    on_processes(2, is_cuda() ? hold_stream : adopt_queue);
}

RUN_TESTS(T(bad_arguments_leave_the_communicator_alive), T(a_mismatch_names_the_whole_call),
          T(any_call_of_the_driver_may_fail), T(a_rank_dies_in_mid_call), T(the_callers_streams))
