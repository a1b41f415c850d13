/* Making communicators, using several at once, and ranks that are threads. */
#include <pthread.h>
#include <stdatomic.h>

#include "exec/comm.h"
#include "scenario.h"

static void some_calls(allfold_comm *comm, int calls, char *lent) {
    for (int i = 0; i < calls; i++)
        scenario_run(comm, scenario_random(comm, 7000 + i, 200 << 10, lent));
}

static void split_in_two(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    allfold_comm *part, *copy;
    void *lent;
    OK(allfold_alloc(comm, SCENARIO_BYTES, &lent));
    OK(allfold_split(comm, rank == 3 ? ALLFOLD_NO_COLOR : rank % 2, rank == 0 ? 1 : 0, &part));
    CHECK((part == nullptr) == (rank == 3));
    if (!part)
        return;
    int32_t members[4] = {}, own = rank;
    const int32_t right[2][4] = {{2, 4, 6, 0}, {1, 5}};
    OK(allfold_allgather(part, &own, members, 1, ALLFOLD_I32));
    CHECK(memcmp(members, right[rank % 2], sizeof members) == 0 &&
          members[allfold_rank(part)] == rank);
    OK(allfold_duplicate(part, &copy));
    CHECK(allfold_rank(copy) == allfold_rank(part) && allfold_size(copy) == allfold_size(part));
    OK(allfold_destroy(part));
    some_calls(copy, 40, lent);
    OK(allfold_destroy(copy));
}

TEST(split_orders_by_key_and_then_by_rank) {
    on_ranks(7, split_in_two);
}

static void *use_one(void *comm) {
    void *lent;
    OK(allfold_alloc(comm, SCENARIO_BYTES, &lent));
    some_calls(comm, 60, lent);
    OK(allfold_destroy(comm));
    return nullptr;
}

static void from_three_threads(allfold_comm *comm) {
    pthread_t threads[3];
    for (size_t i = 0; i < AF_LENGTH(threads); i++) {
        allfold_comm *copy;
        OK(allfold_duplicate(comm, &copy));
        CHECK(pthread_create(&threads[i], nullptr, use_one, copy) == 0);
    }
    for (size_t i = 0; i < AF_LENGTH(threads); i++)
        pthread_join(threads[i], nullptr);
}

TEST(communicators_in_different_threads_at_once) {
    on_ranks(2, from_three_threads);
}

TEST(ranks_on_the_callers_own_threads) {
    allfold_comm *comms[3];
    pthread_t threads[3];
    OK(allfold_init_threads(comms, 3, nullptr));
    for (int rank = 0; rank < 3; rank++) {
        assert_int_equal(allfold_rank(comms[rank]), rank);
        assert_int_equal(pthread_create(&threads[rank], nullptr, use_one, comms[rank]), 0);
    }
    for (int rank = 0; rank < 3; rank++)
        pthread_join(threads[rank], nullptr);
}

static allfold_status rank_two_gives_up(allfold_comm *comm, void *unused) {
    if (allfold_rank(comm) == 2)
        return allfold_free(comm, &unused);
    allfold_status status = allfold_barrier(comm);
    FAILS(PEER, "rank 2 has destroyed its communicator", status);
    return status;
}

TEST(running_threads_returns_the_first_error) {
    FAILS(ARGUMENT, "did not come from allfold_alloc",
          allfold_run_threads(4, nullptr, rank_two_gives_up, nullptr));
}

static _Atomic int inside;

static void slow_sum(const void *left, const void *right, void *out, size_t count, void *context) {
    const allfold_comm *visitor = context;
    if (visitor && !atomic_exchange(&inside, 1)) {
        while (!atomic_load(&visitor->roster.shared->failures))
            sleep_ms(1);
        sleep_ms(200);
    }
    for (size_t i = 0; i < count; i++)
        ((int32_t *)out)[i] = ((const int32_t *)left)[i] + ((const int32_t *)right)[i];
}

/* Rank 0 times out while rank 1 is in the middle of writing into its buffer. */
static void fail_during_a_visit(allfold_comm *comm) {
    enum { COUNT = 200000 };
    const int rank = allfold_rank(comm);
    int32_t *values = allocate(COUNT * sizeof *values);
    OK(allfold_barrier(comm));
    OK(allfold_set_timeout(comm, rank ? 60 : 0.1));
    FAILS(
        TIMEOUT, "waiting for rank 1",
        allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_CUSTOM,
                               .combine = slow_sum, .context = rank ? comm : nullptr, .in = values,
                               .out = values, .count = COUNT)));
    memset(values, 0x11, COUNT * sizeof *values);
    sleep_ms(500);
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == 0x11111111);
    free(values);
}

TEST(no_thread_touches_a_buffer_after_its_call_has_failed) {
    on_threads(2, fail_during_a_visit);
}

static void buffers_come_and_go(allfold_comm *comm) {
    enum { BUFFERS = 40 };
    int32_t *buffers[BUFFERS] = {};
    size_t counts[BUFFERS];
    for (uint64_t round = 0; round < 300; round++) {
        const size_t slot = ref_random(allfold_rank(comm), round) % BUFFERS;
        const size_t count = 30000 + ref_random(9, round) % 30000;
        OK(allfold_free(comm, buffers[slot]));
        counts[slot] = count + (size_t)allfold_rank(comm) * 5000;
        OK(allfold_alloc(comm, counts[slot] * sizeof(int32_t), (void **)&buffers[slot]));
        for (size_t i = 0; i < counts[slot]; i += 97)
            CHECK(buffers[slot][i]++ == 0);
        OK(allfold_allreduce(comm, buffers[slot], buffers[slot], count, ALLFOLD_I32, ALLFOLD_SUM));
        for (size_t other = 0; other < BUFFERS; other++)
            CHECK(!buffers[other] || (buffers[other][0] == 2 && buffers[other][29973] == 2));
    }
}

TEST(allocated_buffers_are_zeroed_and_stay_apart) {
    on_ranks(2, buffers_come_and_go);
}

/* As if the communicator had made that many calls, of that many tiles. */
static void skip_to(allfold_comm *comm, uint64_t number) {
    OK(allfold_barrier(comm));
    if (comm->relay) {
        comm->relay->mesh.greeting.sequence = number;
        return;
    }
    af_channel *channel = &comm->lanes[0]->channel;
    channel->sequence = number + channel->sequence % 4;
    channel->tiles = number + channel->tiles % AF_RING;
    af_publish(&af_counters_of(channel, channel->rank)->offered, channel->tiles);
    af_publish(&af_counters_of(channel, channel->rank)->taken, channel->tiles);
}

static void large_numbers(allfold_comm *comm) {
    for (int bits = 31; bits <= 32; bits++) {
        skip_to(comm, ((uint64_t)1 << bits) - 16);
        some_calls(comm, 60, nullptr);
        CHECK(comm->relay ? comm->relay->mesh.line.finished >> bits
                          : comm->lanes[0]->channel.sequence >> bits &&
                                comm->lanes[0]->channel.tiles >> bits);
    }
}

TEST(sequence_numbers_pass_two_to_the_31_and_32) {
    on_ranks(2, large_numbers);
    on_ranks(3, large_numbers);
}

/* Small calls are the likeliest to overtake a slow peer, so most are tiny and quick to check. */
static void back_to_back(allfold_comm *comm) {
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    allfold_comm *comms[2] = {comm};
    OK(allfold_duplicate(comm, &comms[1]));
    const uint64_t call_count = scale_count(spans_hosts() ? 10000 : 50000);
    for (uint64_t call = 0; call < call_count; call++) {
        const uint64_t random = ref_random(23, call), count = 1 + (random >> 8) % 20;
        allfold_comm *chosen = comms[random & 1];
        if (ref_random(rank, call) % 5000 == 0)
            sleep_ms(2);
        if (random >> 1 & 15) {
            uint64_t values[20];
            for (size_t i = 0; i < count; i++)
                values[i] = call * (rank + 1) + i;
            OK(allfold_allreduce(chosen, values, values, count, ALLFOLD_U64, ALLFOLD_SUM));
            for (size_t i = 0; i < count; i++)
                CHECK(values[i] == call * size * (size + 1) / 2 + i * size);
        } else {
            scenario_run(chosen,
                         scenario_random(chosen, call, random >> 5 & 7 ? 256 : 128 << 10, nullptr));
        }
    }
    OK(allfold_destroy(comms[1]));
}

TEST(back_to_back_calls_with_random_delays) {
    on_ranks(2, back_to_back);
    on_ranks(3, back_to_back);
}

RUN_TESTS(T(split_orders_by_key_and_then_by_rank), T(communicators_in_different_threads_at_once),
          T(ranks_on_the_callers_own_threads), T(running_threads_returns_the_first_error),
          T(no_thread_touches_a_buffer_after_its_call_has_failed),
          T(allocated_buffers_are_zeroed_and_stay_apart),
          T(sequence_numbers_pass_two_to_the_31_and_32), T(back_to_back_calls_with_random_delays))
