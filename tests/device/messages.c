/* Messages and accumulators in device memory. */
#include <math.h>

#include "device/device.h"

#include "devices.h"
#include "suites.h"

enum { LONG_COUNT = 100003 };

static allfold_call create_message(allfold_kind kind, void *buffer, size_t count, int peer,
                                   const allfold_stream *stream) {
    return *CALL(.kind = kind, .type = ALLFOLD_I32, .in = kind == ALLFOLD_SEND ? buffer : nullptr,
                 .out = kind == ALLFOLD_SEND ? nullptr : buffer, .count = count, .peer = peer,
                 .streams = stream, .stream_count = stream != nullptr);
}

/* Message i is on the sender's device if bit 0 of i is clear, and on the receiver's if bit 1 is.
 * All have one tag, so a send from the host must not overtake one from the device. */
static void send_around_ring(allfold_comm *comm) {
    enum { MESSAGES = 12 };
    const size_t counts[] = {LONG_COUNT, 3, 0}, bytes = (LONG_COUNT + 1) * sizeof(int32_t);
    const allfold_stream stream = create_rank_stream(comm);
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    const int source = (rank + size - 1) % size;
    allfold_request *sends[MESSAGES];
    int32_t *sent[MESSAGES], *received = allocate(bytes);
    for (int i = 0; i < MESSAGES; i++) {
        void *buffer = sent[i] = allocate(bytes);
        for (int k = 0; k < LONG_COUNT; k++)
            sent[i][k] = (k * size + rank) * MESSAGES + i;
        if (i % 2 == 0) {
            OK(allfold_device_alloc(stream.device, bytes, &buffer));
            OK(af_stream_copy(stream, buffer, sent[i], bytes));
        }
        const allfold_call call = create_message(ALLFOLD_SEND, buffer, counts[i / 4],
                                                 (rank + 1) % size, i % 2 ? nullptr : &stream);
        OK(allfold_start(comm, &call, &sends[i]));
    }
    for (int i = 0; i < MESSAGES; i++) {
        const bool is_on_device = !(i & 2);
        allfold_receipt receipt;
        memset(received, 0xff, bytes);
        void *buffer = is_on_device ? upload(stream, received, bytes) : received;
        allfold_call call = create_message(ALLFOLD_RECEIVE, buffer, LONG_COUNT + 1, ALLFOLD_ANY,
                                           is_on_device ? &stream : nullptr);
        call.receipt = &receipt;
        OK(allfold_run(comm, &call));
        OK(allfold_device_copy((allfold_stream){stream.device, nullptr}, received, buffer, bytes));
        CHECK(receipt.source == source && receipt.count == counts[i / 4]);
        for (int k = 0; k <= LONG_COUNT; k++)
            CHECK(received[k] ==
                  ((size_t)k < receipt.count ? (k * size + source) * MESSAGES + i : -1));
    }
    for (int i = 0; i < MESSAGES; i++) {
        OK(allfold_wait(&sends[i]));
        free(sent[i]);
    }
    free(received);
}

TEST(messages_between_host_and_device_keep_order) {
    on_ranks(3, send_around_ring);
    job j = job_on_hosts("ab");
    job_launch(&j, send_around_ring);
    job_finish(&j, -1);
}

static void accumulate_inputs(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const allfold_type types[] = {ALLFOLD_BF16, ALLFOLD_F32, ALLFOLD_I8, ALLFOLD_I64};
    for (size_t i = 0; i < AF_LENGTH(types); i++)
        for (int inputs = 1; inputs <= 8; inputs += 3)
            run_scenario_on(comm, &stream,
                            (scenario){inputs, ALLFOLD_ALLREDUCE + i % 3, types[i],
                                       .op = i ? ALLFOLD_AVG : ALLFOLD_SUM, .count = 1021,
                                       .inputs = inputs, .accumulates = true});
}

TEST(accumulator_matches_reference) {
    on_threads(1, accumulate_inputs);
    on_processes(2, accumulate_inputs);
    extra_flags = ALLFOLD_STREAM_ORDERED;
    on_threads(2, accumulate_inputs);
    extra_flags = 0;
}

static void use_empty_accumulator(allfold_comm *comm) {
    enum { COUNT = 37 };
    const allfold_stream stream = create_rank_stream(comm);
    float values[COUNT] = {};
    allfold_accumulator *accumulator;
    OK(allfold_accumulator_create(&accumulator, COUNT, ALLFOLD_F32, ALLFOLD_MAX));
    allfold_call call = *CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_MAX,
                              .count = COUNT, .out = upload(stream, values, sizeof values),
                              .accumulator = accumulator, .streams = &stream, .stream_count = 1);
    OK(allfold_accumulator_add_on_stream(accumulator, call.out, stream));
    OK(allfold_accumulator_reset(accumulator));
    OK(allfold_run(comm, &call));
    OK(allfold_device_copy(stream, values, call.out, sizeof values));
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == -INFINITY);

    FAILS(ARGUMENT, "is in a device's memory", allfold_accumulator_add(accumulator, values));
    OK(allfold_accumulator_destroy(accumulator));
    OK(allfold_accumulator_create(&call.accumulator, COUNT, ALLFOLD_F32, ALLFOLD_MAX));
    OK(allfold_accumulator_add(call.accumulator, values));
    FAILS(ARGUMENT, "is in the memory of the host", allfold_run(comm, &call));
    OK(allfold_accumulator_destroy(call.accumulator));
}

TEST(empty_accumulator_gives_identity_and_stays_on_its_device) {
    on_processes(2, use_empty_accumulator);
}

RUN_TESTS(T(messages_between_host_and_device_keep_order), T(accumulator_matches_reference),
          T(empty_accumulator_gives_identity_and_stays_on_its_device))
