/* A stream-ordered call that cannot complete poisons its output and fails the communicator, and a
 * reset of the device leaves nothing dangling. */
#include <signal.h>
#include <stdio.h>

#include "stream_ordered/workspace.h"

#include "graphs.h"
#include "suites.h"

enum { COUNT = 5000, POISON = -1 };

typedef struct fixture {
    allfold_stream stream;
    allfold_call call; /* a sum of ones */
} fixture;

static void init_fixture(fixture *f, const allfold_comm *comm) {
    int32_t ones[COUNT];
    for (int i = 0; i < COUNT; i++)
        ones[i] = 1;
    f->stream = create_rank_stream(comm);
    f->call = *CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_SUM,
                    .in = upload(f->stream, ones, sizeof ones),
                    .out = upload(f->stream, ones, sizeof ones), .count = COUNT,
                    .streams = &f->stream, .stream_count = 1, .flags = ALLFOLD_STREAM_ORDERED);
}

static bool is_filled_with(const fixture *f, const void *buffer, int32_t expected) {
    int32_t values[COUNT];
    bool is_equal = true;
    OK(allfold_device_copy(f->stream, values, buffer, sizeof values));
    for (size_t i = 0; i < f->call.count; i++)
        is_equal &= values[i] == expected;
    return is_equal;
}

static void *capture_call(allfold_comm *comm, const fixture *f) {
    begin_capture(f->stream);
    OK(allfold_run(comm, &f->call));
    void *graph = end_capture(f->stream);
    OK(allfold_barrier(comm));
    return graph;
}

/* `spins`: else the streams wait for flags. */
static job start_processes(bool spins, rank_body *body) {
    af_workspace_settings.spinning_blocks = spins ? 2 : 0;
    af_workspace_settings.chunk_bytes = 4 * AF_KIB;
    return job_start(3, body);
}

static void run_in_every_mode(rank_body *body) {
    for (int mode = 0; mode < 4; mode++) {
        setenv("ALLFOLD_ALGORITHM", mode % 2 ? "full" : "sharded", 1);
        job j = start_processes(mode / 2, body);
        job_finish(&j, -1);
    }
    unsetenv("ALLFOLD_ALGORITHM");
    af_workspace_settings.spinning_blocks = 0;
    on_threads(3, body);
}

/* ---- Failures on the device ---------------------------------------------------------------- */

static void replay_after_peer_death(allfold_comm *comm) {
    fixture f;
    init_fixture(&f, comm);
    void *graph = capture_call(comm, &f);
    if (allfold_rank(comm) == 2)
        raise(SIGKILL);
    for (int i = 0; i < 3; i++)
        launch_graph(f.stream, graph);
    CHECK(is_filled_with(&f, f.call.out, POISON) && is_filled_with(&f, f.call.in, 1));
    FAILS(PEER, "stream-ordered call 1: rank 2 has died", allfold_get_status(comm));
}

TEST(dead_peer_poisons_output_and_is_named) {
    for (int spins = 0; spins < 2; spins++) {
        job j = start_processes(spins, replay_after_peer_death);
        job_finish(&j, 2);
    }
}

/* A second communicator keeps the ranks that do not replay from leaving. */
static void replay_without_one_peer(allfold_comm *world) {
    allfold_comm *comm;
    fixture f;
    OK(allfold_duplicate(world, &comm));
    init_fixture(&f, comm);
    void *graph = capture_call(comm, &f);
    OK(allfold_set_timeout(comm, 0.2));
    if (allfold_rank(comm) != 1) {
        launch_graph(f.stream, graph);
        CHECK(is_filled_with(&f, f.call.out, POISON));
        FAILS(TIMEOUT, "after 0.2 s waiting on the device for rank 1", allfold_get_status(comm));
    }
    OK(allfold_barrier(world));
    OK(allfold_destroy(comm));
}

TEST(absent_peer_times_out_and_is_named) {
    run_in_every_mode(replay_without_one_peer);
}

static void replay_in_different_orders(allfold_comm *comm) {
    fixture f[2];
    void *graphs[2];
    init_fixture(&f[0], comm);
    init_fixture(&f[1], comm);
    f[1].stream = f[0].stream;
    f[1].call.count = 100; /* fewer blocks */
    for (int i = 0; i < 2; i++)
        graphs[i] = capture_call(comm, &f[i]);
    for (int i = 0; i < 2; i++)
        launch_graph(f->stream, graphs[i ^ (allfold_rank(comm) == 1)]);
    CHECK(is_filled_with(&f[0], f[0].call.out, POISON));
    CHECK(is_filled_with(&f[1], f[1].call.out, POISON));
    FAILS(MISMATCH, "must replay their graphs in the same order", allfold_get_status(comm));
    CHECK(strstr(allfold_last_error(), "rank 1 ran"));
}

TEST(different_replay_orders_poison_both_outputs) {
    run_in_every_mode(replay_in_different_orders);
}

static void abort_and_replay_after_destroy(allfold_comm *world) {
    allfold_comm *comm;
    fixture f;
    OK(allfold_duplicate(world, &comm));
    init_fixture(&f, comm);
    void *graph = capture_call(comm, &f);
    OK(allfold_barrier(world));
    if (allfold_rank(comm) == 0) {
        sleep_ms(50);
        OK(allfold_abort(comm));
    } else if (allfold_rank(comm) == 1) {
        launch_graph(f.stream, graph);
        CHECK(is_filled_with(&f, f.call.out, POISON));
        FAILS(ABORTED, "rank 0 has aborted", allfold_get_status(comm));
    }
    OK(allfold_barrier(world));
    const int rank = allfold_rank(comm);
    OK(allfold_destroy(comm));
    if (rank == 2) {
        launch_graph(f.stream, graph);
        CHECK(is_filled_with(&f, f.call.out, POISON));
    }
    OK(allfold_barrier(world));
}

TEST(abort_and_destroy_end_the_waits_of_replays) {
    run_in_every_mode(abort_and_replay_after_destroy);
}

static void replay_on_two_streams_at_once(allfold_comm *world) {
    allfold_comm *comm;
    fixture f[2];
    void *graphs[2];
    OK(allfold_duplicate(world, &comm));
    for (int i = 0; i < 2; i++) {
        init_fixture(&f[i], comm);
        graphs[i] = capture_call(comm, &f[i]);
    }
    OK(allfold_barrier(world));
    for (int i = 0; i < 2 && allfold_rank(comm) == 0; i++)
        launch_graph(f[i].stream, graphs[i]);
    for (int i = 0; i < 2 && allfold_rank(comm) == 0; i++) {
        CHECK(is_filled_with(&f[i], f[i].call.out, POISON));
        FAILS(MISMATCH, "rank 0 ran it concurrently with another call", allfold_get_status(comm));
    }
    OK(allfold_barrier(world));
    OK(allfold_destroy(comm));
}

TEST(concurrent_replays_are_reported) {
    on_threads(2, replay_on_two_streams_at_once);
}

/* ---- Failures on the host ------------------------------------------------------------------ */

static void make_invalid_calls(allfold_comm *world) {
    const char *const messages[] = {"ALLFOLD_STREAM_ORDERED is yes on rank 0 but no on rank 1",
                                    "count is 5000 on rank 0 but 4999 on rank 1",
                                    "graph capture is no on rank 0 but yes on rank 1"};
    const bool differs = allfold_rank(world) == 1;
    fixture f;
    init_fixture(&f, world);
    allfold_call call = f.call;
    call.streams = nullptr, call.stream_count = 0;
    FAILS(ARGUMENT, "has ALLFOLD_STREAM_ORDERED, but streams is NULL", allfold_run(world, &call));
    call = f.call, call.flags = 0;
    begin_capture(f.stream);
    FAILS(UNSUPPORTED, "flags lacks ALLFOLD_STREAM_ORDERED", allfold_run(world, &call));
    call.kind = ALLFOLD_SEND;
    FAILS(UNSUPPORTED, "cannot hold a message", allfold_run(world, &call));
    end_capture(f.stream);
    for (size_t i = 0; i < AF_LENGTH(messages); i++) {
        allfold_comm *comm;
        OK(allfold_duplicate(world, &comm));
        call = f.call;
        call.flags = i == 0 && differs ? 0 : call.flags;
        call.count -= i == 1 && differs;
        if (i == 2 && differs)
            begin_capture(f.stream);
        FAILS(MISMATCH, messages[i], allfold_run(comm, &call));
        if (i == 2 && differs)
            end_capture(f.stream);
        OK(allfold_destroy(comm));
    }
}

static void capture_between_hosts(allfold_comm *comm) {
    fixture f;
    init_fixture(&f, comm);
    begin_capture(f.stream);
    FAILS(UNSUPPORTED, "that needs at most 32 ranks of one host", allfold_run(comm, &f.call));
    end_capture(f.stream);
}

TEST(invalid_calls_name_their_cause) {
    on_processes(2, make_invalid_calls);
    job j = job_on_hosts("ab");
    job_launch(&j, capture_between_hosts);
    job_finish(&j, -1);
}

/* ---- Device resets ------------------------------------------------------------------------- */

static void reset_between_calls(allfold_comm *world) {
    allfold_comm *previous = nullptr;
    for (int round = 0; round < 2; round++) {
        allfold_comm *comm, *spare;
        fixture f;
        init_fixture(&f, world);
        if (previous)
            FAILS(DEVICE, "was reset after this communicator's first stream-ordered call",
                  allfold_run(previous, &f.call));
        OK(allfold_destroy(previous));
        OK(allfold_duplicate(world, &comm));
        OK(allfold_duplicate(world, &spare));
        OK(allfold_run(comm, &f.call));
        OK(allfold_run(spare, &f.call));
        OK(allfold_destroy(spare));
        CHECK(is_filled_with(&f, f.call.out, 2));
        f.call.flags = 0, f.call.in = f.call.out;
        OK(allfold_run(world, &f.call));
        CHECK(is_filled_with(&f, f.call.out, 4));
        OK(allfold_barrier(world));
        reset_device(f.stream.device);
        OK(allfold_barrier(world));
        previous = comm;
    }
    OK(allfold_destroy(previous));
}

TEST(device_reset_drops_cached_resources) {
    on_processes(2, reset_between_calls);
}

RUN_TESTS(T(dead_peer_poisons_output_and_is_named), T(absent_peer_times_out_and_is_named),
          T(different_replay_orders_poison_both_outputs),
          T(abort_and_destroy_end_the_waits_of_replays), T(concurrent_replays_are_reported),
          T(invalid_calls_name_their_cause), T(device_reset_drops_cached_resources))
