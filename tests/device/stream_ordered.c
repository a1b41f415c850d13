/* Stream-ordered collectives give the reference's bits, eagerly and in graphs. */
#include <stdatomic.h>

#include "stream_ordered/workspace.h"

#include "graphs.h"
#include "suites.h"

typedef struct setup {
    void (*launch)(int size, rank_body *body);
    const char *device_layout;
    int size, spinning_blocks;
    const char *algorithm;
} setup;

/* Each way to synchronize: events (or spinning in a graph), stream flags, and spinning. */
static const setup connected_setups[] = {{on_threads, "0", 3, 0, "sharded"},
                                         {on_processes, "0", 3, 0, "sharded"},
                                         {on_processes, "0", 2, 0, "full"},
                                         {on_processes, "01", 2, 2, "sharded"},
                                         {on_threads, "01", 3, 3, "full"}};

/* Staging areas are small, so that calls have many tiles and blocks. */
static void run_setup(setup s, rank_body *body) {
    af_workspace_settings = (struct af_workspace_settings){.area_bytes = 192 * AF_KIB,
                                                           .chunk_bytes = 4 * AF_KIB,
                                                           .spinning_blocks = s.spinning_blocks};
    device_layout = s.device_layout;
    extra_flags = ALLFOLD_STREAM_ORDERED;
    setenv("ALLFOLD_ALGORITHM", s.algorithm, 1);
    s.launch(s.size, body);
    unsetenv("ALLFOLD_ALGORITHM");
}

static void run_connected_setups(rank_body *body) {
    for (size_t i = 0; i < AF_LENGTH(connected_setups); i++)
        run_setup(connected_setups[i], body);
}

static void check_without_fallback(allfold_comm *comm) {
    check_every_collective(comm);
    CHECK(!comm->harbour);
}

TEST(every_collective_matches_reference) {
    run_connected_setups(check_without_fallback);
    run_setup((setup){on_threads, "0", 1, 0, "auto"}, check_without_fallback);
    run_setup((setup){on_threads, "0", 9, 0, "auto"}, check_without_fallback);
}

TEST(epilogue_matches_reference) {
    run_setup(connected_setups[0], check_epilogues);
    run_setup(connected_setups[4], check_epilogues);
}

TEST(random_options_match_reference) {
    run_setup(connected_setups[0], check_random_calls);
    run_setup(connected_setups[4], check_random_calls);
}

static void on_two_hosts(int, rank_body *body) {
    job j = job_on_hosts("ab");
    job_launch(&j, body);
    job_finish(&j, -1);
}

TEST(unreachable_devices_fall_back_on_host_memory) {
    run_setup((setup){on_threads, "02", 2, 0, "auto"}, check_every_collective);
    run_setup((setup){on_processes, "20", 2, 0, "auto"}, check_every_collective);
    run_setup((setup){on_two_hosts, "0", 2, 0, "auto"}, check_every_collective);
}

/* ---- Graphs -------------------------------------------------------------------------------- */

static allfold_status capture_and_replay(allfold_comm *comm, const allfold_call *call) {
    begin_capture(*call->streams);
    OK(allfold_run(comm, call));
    void *graph = end_capture(*call->streams);
    OK(allfold_barrier(comm));
    launch_graph(*call->streams, graph);
    OK(af_stream_finish(*call->streams));
    OK(allfold_barrier(comm));
    return allfold_get_status(comm);
}

TEST(captured_collectives_match_reference) {
    run_call = capture_and_replay;
    run_connected_setups(check_without_fallback);
    run_setup(connected_setups[0], check_epilogues);
    run_call = nullptr;
}

/* ---- Queued calls -------------------------------------------------------------------------- */

enum { COUNT = 3000 };

static uint32_t *upload_sequence(allfold_stream stream, uint32_t factor) {
    uint32_t values[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        values[i] = factor * (i + 1);
    return upload(stream, values, sizeof values);
}

static bool holds_sequence(allfold_stream stream, const uint32_t *buffer, size_t count,
                           uint32_t factor) {
    uint32_t values[COUNT];
    bool is_equal = true;
    OK(allfold_device_copy(stream, values, buffer, sizeof values));
    for (uint32_t i = 0; i < count; i++)
        is_equal &= values[i] == factor * (i + 1);
    return is_equal;
}

static void enqueue_sum(allfold_comm *comm, allfold_stream stream, const void *in, void *out,
                        size_t count) {
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_U32, .op = ALLFOLD_SUM,
                              .in = in, .out = out, .count = count, .streams = &stream,
                              .stream_count = 1, .flags = ALLFOLD_STREAM_ORDERED)));
}

/* Each sum in place multiplies by the number of ranks. Streams alternate, and the graph forks. */
static void mix_replays_and_eager_calls(allfold_comm *comm) {
    const allfold_stream streams[] = {create_rank_stream(comm), create_rank_stream(comm)};
    const af_ordering_driver *ordering = streams->device->driver->ordering;
    uint32_t *buffer = upload_sequence(*streams, 1), factor = 1;
    void *event;
    OK(ordering->create_event(streams->device, &event));
    begin_capture(streams[0]);
    enqueue_sum(comm, streams[0], buffer, buffer, COUNT);
    OK(ordering->record_event(streams[0], event));
    OK(ordering->wait_for_event(streams[1], event));
    enqueue_sum(comm, streams[1], buffer, buffer, COUNT);
    enqueue_sum(comm, streams[0], buffer, buffer, COUNT);
    void *graph = end_capture(streams[0]);
    OK(allfold_barrier(comm));
    for (int round = 0; round < 3; round++) {
        launch_graph(streams[0], graph);
        OK(allfold_barrier(comm));
        for (int i = 0; i < 3; i++)
            enqueue_sum(comm, streams[i % 2], buffer, buffer, COUNT);
        for (int i = 0; i < 6; i++)
            factor *= allfold_size(comm);
    }
    OK(allfold_synchronize(comm));
    CHECK(holds_sequence(create_rank_stream(comm), buffer, COUNT, factor));
}

TEST(replays_and_eager_calls_on_two_streams_keep_order) {
    run_connected_setups(mix_replays_and_eager_calls);
}

/* The stream waits for a flag that is set only after the calls have returned. */
static void enqueue_behind_blocked_work(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const af_ordering_driver *ordering = stream.device->driver->ordering;
    const uint32_t size = allfold_size(comm);
    uint32_t *buffer = upload_sequence(stream, 1);
    _Atomic uint64_t *flag = shared_memory(af_page_size());
    af_flag_operation wait = {AF_WAIT_FOR_NONZERO, nullptr};
    OK(ordering->register_host_memory(stream.device, flag, af_page_size(), &wait.flag));
    enqueue_sum(comm, stream, buffer, buffer, COUNT);
    OK(ordering->enqueue_flag_operations(stream, &wait, 1));
    enqueue_sum(comm, stream, buffer, buffer, COUNT);
    enqueue_sum(comm, stream, buffer, buffer, COUNT);
    OK(allfold_barrier(comm));
    *flag = 1;
    OK(allfold_leave(comm));
    CHECK(holds_sequence(stream, buffer, COUNT, size * size * size));
}

TEST(call_returns_while_stream_is_blocked_and_survives_destroy) {
    run_connected_setups(enqueue_behind_blocked_work);
}

static void enqueue_on_default_stream(allfold_comm *comm) {
    const allfold_stream stream = {create_rank_stream(comm).device, nullptr};
    uint32_t *buffer = upload_sequence(stream, 1);
    enqueue_sum(comm, stream, buffer, buffer, COUNT);
    CHECK(holds_sequence(stream, buffer, COUNT, 3));
}

TEST(threads_on_one_stream_complete) {
    run_setup(connected_setups[0], enqueue_on_default_stream);
}

static void reuse_workspace(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    uint32_t *in = upload_sequence(stream, 1), *out = upload_sequence(stream, 0);
    const void *first_address = nullptr;
    for (int i = 0; i < 4; i++) {
        allfold_comm *copy;
        OK(allfold_duplicate(comm, &copy));
        enqueue_sum(copy, stream, in, out, COUNT);
        first_address = i ? first_address : copy->workspace->memory->address;
        CHECK(copy->workspace->memory->address == first_address);
        OK(allfold_destroy(copy));
        CHECK(holds_sequence(stream, out, COUNT, allfold_size(comm)));
    }
}

TEST(successive_communicators_reuse_one_workspace) {
    run_setup(connected_setups[1], reuse_workspace);
}

/* ---- Interleavings, on the mock driver ----------------------------------------------------- */

static _Atomic int *wrong_result_count;

/* All calls are queued before any runs, so a rank can get as far ahead as the protocol allows. */
static void run_seeded_interleavings(allfold_comm *comm) {
    enum { CALLS = 6 };
    void (*set_seed)(uint64_t seed) = find_driver_symbol("stand_in_set_seed");
    const allfold_stream stream = create_rank_stream(comm);
    const uint32_t size = allfold_size(comm);
    uint32_t *ins[CALLS], *outs[CALLS];
    for (int i = 0; i < CALLS; i++) {
        ins[i] = upload_sequence(stream, (i + 1) * (allfold_rank(comm) + 1));
        outs[i] = upload_sequence(stream, 0);
    }
    for (uint64_t seed = 0; seed < 50; seed++) {
        size_t counts[CALLS];
        for (int i = 0; i < CALLS; i++) {
            counts[i] = 1 + ref_random(seed, i) % COUNT;
            enqueue_sum(comm, stream, ins[(seed + i) % CALLS], outs[i], counts[i]);
        }
        if (allfold_rank(comm) == 0) {
            set_seed(seed);
            OK(af_stream_finish(stream));
        }
        OK(allfold_barrier(comm));
        for (int i = 0; i < CALLS; i++)
            *wrong_result_count += !holds_sequence(
                stream, outs[i], counts[i], ((seed + i) % CALLS + 1) * size * (size + 1) / 2);
    }
}

static int count_wrong_results(const char *algorithm) {
    wrong_result_count = shared_memory(sizeof *wrong_result_count);
    run_setup((setup){on_threads, "01", 3, 3, algorithm}, run_seeded_interleavings);
    return *wrong_result_count;
}

TEST(mock_interleavings_give_no_wrong_result) {
    assert_int_equal(count_wrong_results("full"), 0);
    assert_int_equal(count_wrong_results("sharded"), 0);
}

/* The fault makes consecutive tiles share a staging area. */
TEST(mock_interleavings_find_planted_early_reuse) {
    setenv("STAND_IN_FAULT", "2 * (sequence % 2) + phase", 1);
    const int count = count_wrong_results("full");
    unsetenv("STAND_IN_FAULT");
    print_message("the planted fault gave %d wrong results of 900\n", count);
    assert_true(count > 0);
}

RUN_TESTS(T(every_collective_matches_reference), T(epilogue_matches_reference),
          T(random_options_match_reference), T(unreachable_devices_fall_back_on_host_memory),
          T(captured_collectives_match_reference),
          T(replays_and_eager_calls_on_two_streams_keep_order),
          T(call_returns_while_stream_is_blocked_and_survives_destroy),
          T(threads_on_one_stream_complete), T(successive_communicators_reuse_one_workspace),
          T(mock_interleavings_give_no_wrong_result),
          T(mock_interleavings_find_planted_early_reuse))
