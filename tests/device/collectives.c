/* Collectives on device buffers give the reference's bits, by every way between the devices. */

#include "device/fold.h"
#include "ferry/harbour.h"

#include "devices.h"
#include "suites.h"

/* Threads that lend, on one device and on peers; threads that cannot reach each other; processes;
 * and hosts. Slots are small, so that calls have many tiles. */
static void every_way(int size, rank_body *body) {
    const char *const layouts[] = {"0", "01", "20"};
    af_slot_bytes = 64 * AF_KIB;
    for (size_t i = 0; i < AF_LENGTH(layouts) && (size > 1 || i == 0); i++) {
        device_layout = layouts[i];
        on_threads(size, body);
        if (is_cuda() || i == 0)
            on_processes(size, body);
    }
    job j = job_on_hosts(&"abbcadb"[7 - size]);
    job_launch(&j, body);
    job_finish(&j, -1);
}

static void every_pair(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BOOL; type++)
        for (allfold_op op = ALLFOLD_SUM; op <= ALLFOLD_XOR; op++)
            if (has_op(type, op))
                run_scenario_on(
                    comm, &stream,
                    (scenario){op, ALLFOLD_ALLREDUCE, type, .op = op, .count = 1024, .inputs = 3});
}

TEST(every_type_and_operator) {
    on_threads(1, every_pair);
}

TEST(every_collective_by_every_way) {
    every_way(2, check_every_collective);
    const char *const algorithms[] = {"halving", "doubling", "direct"};
    for (size_t i = 0; i < AF_LENGTH(algorithms); i++) {
        setenv("ALLFOLD_ALGORITHM", algorithms[i], 1);
        job j = job_on_hosts("abcde");
        job_launch(&j, check_every_collective);
        job_finish(&j, -1);
    }
    unsetenv("ALLFOLD_ALGORITHM");
    every_way(7, check_every_collective);
}

TEST(the_epilogue) {
    every_way(1, check_epilogues);
    every_way(3, check_epilogues);
}

static void several_devices(allfold_comm *comm) {
    allfold_stream streams[5];
    for (int i = 0; i < 5; i++)
        streams[i] = test_stream((i + allfold_rank(comm)) % TEST_DEVICES);
    for (int i = 0; i < 12; i++)
        scenario_run(comm,
                     (scenario){i, ALLFOLD_ALLREDUCE + i % 3, i % 2 ? ALLFOLD_BF16 : ALLFOLD_F32,
                                .op = i % 4 == 3 ? ALLFOLD_AVG : ALLFOLD_SUM,
                                .count = i < 6 ? 120 : 24000, .columns = 40, .inputs = 5,
                                .outputs = i % 5 == 4 ? 1 : 5, .residual = i % 3 == 0,
                                .norm = i % 3 == 0, .in_place = i % 4 < 2, .streams = streams,
                                .stream_count = 5});
}

TEST(a_ranks_buffers_on_several_devices) {
    every_way(1, several_devices);
    every_way(2, several_devices);
}

/* With several inputs, partial sums of 16 and of 128 bits pass between the ranks. */
static void check_integer_averages(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const allfold_type types[] = {ALLFOLD_U8, ALLFOLD_I64};
    for (int i = 0; i < 8; i++)
        run_scenario_on(comm, &stream,
                        (scenario){i, ALLFOLD_ALLREDUCE + i % 3, types[i % 2], .op = ALLFOLD_AVG,
                                   .count = 5008, .inputs = i < 2 ? 1 : 3, .in_place = i % 4 == 3});
}

TEST(integer_averages_are_exact_on_every_path) {
    every_way(3, check_integer_averages);
}

static void check_extreme_averages(allfold_comm *comm) {
    enum { COUNT = 64, INPUT_COUNT = 4 };
    const allfold_stream stream = create_rank_stream(comm);
    for (allfold_type type = ALLFOLD_I8; type <= ALLFOLD_U64; type++) {
        uint64_t inputs[INPUT_COUNT][COUNT] = {}, columns[COUNT][INPUT_COUNT], result[COUNT] = {};
        for (int k = 0; k < INPUT_COUNT; k++)
            for (size_t i = 0; i < COUNT; i++)
                ref_set(type, inputs[k], i, columns[i][k] = ref_sample_extreme(type, k, i));
        uint64_t *in = upload(stream, inputs, sizeof inputs);
        void *out = upload(stream, result, sizeof result);
        const void *ins[] = {in, in + COUNT, in + 2 * COUNT, in + 3 * COUNT};
        for (int input_count = 2; input_count <= INPUT_COUNT; input_count++) {
            OK(allfold_apply(CALL(.type = type, .op = ALLFOLD_AVG, .count = COUNT, .ins = ins,
                                  .inputs = input_count, .out = out, .streams = &stream,
                                  .stream_count = 1)));
            OK(allfold_device_copy(stream, result, out, sizeof result));
            for (size_t i = 0; i < COUNT; i++)
                CHECK(ref_get(type, result, i) ==
                      ref_fold(type, ALLFOLD_AVG, type, columns[i], 1, input_count));
        }
    }
}

TEST(integer_averages_of_extreme_values_are_exact) {
    on_threads(1, check_extreme_averages);
}

TEST(random_calls_with_every_option) {
    every_way(1, check_random_calls);
    every_way(3, check_random_calls);
}

/* ---- Which way a call takes ---------------------------------------------------------------- */

static bool wants_pinned, wants_slots;

static void check_way(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    run_scenario_on(comm, &stream,
                    (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 70000,
                               .in_place = true});
    CHECK(!comm->harbour->docks->pinned == !wants_pinned);
    CHECK(!comm->harbour->docks->memory == !wants_slots);
}

TEST(neighbours_copy_nothing_to_the_host) {
    af_slot_bytes = 16 * AF_KIB * AF_KIB;
    device_layout = is_cuda() ? "01" : "0";
    on_threads(3, check_way);
    wants_slots = is_cuda(), wants_pinned = !is_cuda();
    on_processes(3, check_way);
    device_layout = "02", wants_slots = false, wants_pinned = true;
    on_threads(3, check_way);
}

/* Also the longest tree that one kernel takes. */
static void apply(allfold_comm *comm) {
    enum { COUNT = 1000 };
    static float values[AF_MOST_OPERANDS][COUNT], got[COUNT];
    const allfold_stream stream = create_rank_stream(comm);
    for (size_t i = 0; i < AF_MOST_OPERANDS * COUNT; i++)
        ref_set(ALLFOLD_F32, values, i, ref_sample(ALLFOLD_F32, ALLFOLD_SUM, ref_random(1, i)));
    float *all = upload(stream, values, sizeof values), *out = upload(stream, got, sizeof got);
    const void *ins[AF_MOST_OPERANDS];
    for (int inputs = 1; inputs <= AF_MOST_OPERANDS; inputs++) {
        ins[inputs - 1] = all + (inputs - 1) * COUNT;
        OK(allfold_apply(CALL(.type = ALLFOLD_F32, .op = ALLFOLD_SUM, .count = COUNT, .ins = ins,
                              .inputs = inputs, .out = out, .streams = &stream,
                              .stream_count = 1)));
        OK(allfold_device_copy(stream, got, out, sizeof got));
        for (size_t i = 0; i < COUNT; i++) {
            uint64_t elements[AF_MOST_OPERANDS];
            for (int k = 0; k < inputs; k++)
                elements[k] = ref_get(ALLFOLD_F32, values[k], i);
            CHECK(ref_get(ALLFOLD_F32, got, i) ==
                  ref_fold(ALLFOLD_F32, ALLFOLD_SUM, ALLFOLD_F32, elements, 1, inputs));
        }
    }
}

TEST(up_to_32_inputs_without_a_communicator) {
    on_threads(1, apply);
}

RUN_TESTS(T(up_to_32_inputs_without_a_communicator), T(neighbours_copy_nothing_to_the_host),
          T(every_collective_by_every_way), T(the_epilogue), T(a_ranks_buffers_on_several_devices),
          T(random_calls_with_every_option), T(every_type_and_operator),
          T(integer_averages_are_exact_on_every_path),
          T(integer_averages_of_extreme_values_are_exact))
