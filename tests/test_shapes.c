/* Counts, rank counts, layouts and kinds of memory. TEST_SEEDS=N runs N times as many random calls.
 */
#include "scenario.h"

static char *lent_memory(allfold_comm *comm) {
    void *memory;
    OK(allfold_alloc(comm, SCENARIO_BYTES, &memory));
    return memory;
}

static size_t algorithm;

static void with_each_algorithm(int size, rank_body *body) {
    const char *const names[] = {"full", "sharded", "auto"};
    for (algorithm = 0; algorithm < AF_LENGTH(names); algorithm++) {
        setenv("ALLFOLD_ALGORITHM", names[algorithm], 1);
        on_ranks(size, body);
    }
}

static void awkward_counts(allfold_comm *comm) {
    const size_t size = allfold_size(comm), counts[] = {1, size - 1, size + 1, 1021, 65537};
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++)
        for (size_t i = 0; i < 2 * AF_LENGTH(counts); i++)
            scenario_run(comm,
                         (scenario){i, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = counts[i / 2],
                                    .root = (int)(i % size), .in_place = i % 2});
}

TEST(awkward_counts_on_awkward_rank_counts) {
    const int sizes[] = {1, 2, 3, 5, 6, 7, 11};
    for (size_t i = 0; i < AF_LENGTH(sizes); i++)
        on_ranks(sizes[i], awkward_counts);
}

static void every_pair(allfold_comm *comm) {
    for (allfold_type type = ALLFOLD_F64; type <= ALLFOLD_BOOL; type++)
        for (allfold_op op = ALLFOLD_SUM; op <= ALLFOLD_XOR; op++)
            for (size_t count = 3; has_op(type, op) && count < 50000; count *= 127)
                scenario_run(comm,
                             (scenario){count, ALLFOLD_ALLREDUCE, type, .op = op, .count = count,
                                        .in_place = op % 2, .misaligned = type % 2});
}

TEST(every_type_and_operator_by_every_algorithm) {
    with_each_algorithm(2, every_pair);
    with_each_algorithm(5, every_pair);
}

static void many_ranks(allfold_comm *comm) {
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_BARRIER; kind++)
        for (size_t count = 1; count <= (kind <= ALLFOLD_REDUCE ? 500000 : 5000); count *= 79)
            scenario_run(comm,
                         (scenario){count, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = count,
                                    .root = 37, .in_place = allfold_rank(comm) % 2});
}

/* With this many ranks, the counts no longer fit beside the signature. */
static void many_uneven_parts(allfold_comm *comm) {
    for (allfold_kind kind = ALLFOLD_REDUCE_SCATTER; kind < ALLFOLD_BARRIER; kind++)
        if (kind != ALLFOLD_BROADCAST)
            scenario_run(comm, (scenario){kind, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 9000,
                                          .flags = ALLFOLD_UNEVEN, .root = 20});
}

TEST(sixty_four_ranks) {
    on_ranks(64, many_ranks);
    on_ranks(23, many_uneven_parts);
}

/* Every subset of the ranks passes allfold_alloc memory. */
static void some_lend(allfold_comm *comm) {
    char *lent = lent_memory(comm);
    for (int subset = 0; subset < 2 << allfold_size(comm); subset++)
        for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++)
            scenario_run(
                comm,
                (scenario){subset, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 250007, .root = 1,
                           .in_place = subset % 2,
                           .memory = subset >> (1 + allfold_rank(comm)) & 1 ? lent : nullptr});
    OK(allfold_free(comm, lent));
}

TEST(any_subset_of_ranks_may_lend) {
    on_ranks(2, some_lend);
    on_ranks(3, some_lend);
}

static void lend_one_side(allfold_comm *comm) {
    enum { COUNT = 400003 };
    int32_t *lent = (int32_t *)lent_memory(comm), *plain = allocate(COUNT * sizeof *plain);
    for (int round = 0; round < 4; round++) {
        const bool lends_input = round >> allfold_rank(comm) & 1;
        int32_t *in = lends_input ? lent + 5 : plain, *out = lends_input ? plain : lent + 5;
        for (int i = 0; i < COUNT; i++)
            in[i] = i * (allfold_rank(comm) + 1) + round;
        OK(allfold_allreduce(comm, in, out, COUNT, ALLFOLD_I32, ALLFOLD_SUM));
        for (int i = 0; i < COUNT; i++)
            CHECK(out[i] == 3 * i + 2 * round && in[i] == i * (allfold_rank(comm) + 1) + round);
    }
    free(plain);
}

TEST(only_the_input_or_only_the_output_is_lent) {
    on_ranks(2, lend_one_side);
}

static void empty_calls(allfold_comm *comm) {
    const size_t none[3] = {};
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++) {
        OK(allfold_run(comm, CALL(.kind = kind, .type = ALLFOLD_F32, .op = ALLFOLD_SUM)));
        scenario_run(comm, (scenario){1, kind, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 9});
    }
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLTOALL, .type = ALLFOLD_F32,
                              .flags = ALLFOLD_UNEVEN, .in_counts = none, .out_counts = none)));
    OK(allfold_allreduce(comm, nullptr, nullptr, 0, ALLFOLD_F32, ALLFOLD_SUM));
}

TEST(nothing_with_null_pointers_then_something) {
    with_each_algorithm(3, empty_calls);
}

static void uneven_by_hand(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    const size_t lengths[] = {2, 0, 5};
    const char *const words[] = {"ab", nullptr, "cdefg"};
    char text[8] = "-------";
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_GATHER, .type = ALLFOLD_U8, .flags = ALLFOLD_UNEVEN,
                              .root = 1, .in = words[rank], .count = lengths[rank],
                              .out = rank == 1 ? text : nullptr,
                              .out_counts = rank == 1 ? lengths : nullptr)));
    CHECK(strcmp(text, rank == 1 ? "abcdefg" : "-------") == 0);

    const size_t sends[3][3] = {{1, 2, 0}, {0, 0, 3}, {2, 1, 1}};
    const size_t expects[] = {sends[0][rank], sends[1][rank], sends[2][rank]};
    const char *const ins[] = {"abc", "def", "ghij"}, *const outs[] = {"agh", "bci", "defj"};
    memset(text, 0, sizeof text);
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLTOALL, .type = ALLFOLD_U8, .flags = ALLFOLD_UNEVEN,
                              .in = ins[rank], .in_counts = sends[rank], .out = text,
                              .out_counts = expects)));
    CHECK(strcmp(text, outs[rank]) == 0);
}

TEST(uneven_parts) {
    on_ranks(3, uneven_by_hand);
}

static void short_forms(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    char in[3] = {(char)('a' + 2 * rank), (char)('b' + 2 * rank)}, out[3] = "--";
    OK(allfold_gather(comm, in, rank ? out : nullptr, 1, ALLFOLD_U8, 1));
    CHECK(strcmp(out, rank ? "ac" : "--") == 0);
    OK(allfold_allgather(comm, in + 1, out, 1, ALLFOLD_U8));
    CHECK(strcmp(out, "bd") == 0);
    OK(allfold_scatter(comm, rank ? in : nullptr, out, 1, ALLFOLD_U8, 1));
    CHECK(strcmp(out, rank ? "dd" : "cd") == 0);
    OK(allfold_alltoall(comm, in, out, 1, ALLFOLD_U8));
    CHECK(strcmp(out, rank ? "bd" : "ac") == 0);
    OK(allfold_broadcast(comm, out, 2, ALLFOLD_U8, 0));
    CHECK(strcmp(out, "ac") == 0);
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_BROADCAST, .type = ALLFOLD_U8, .count = 2, .root = 1,
                              .in = rank ? "xy" : nullptr, .out = rank ? nullptr : out)));
    CHECK(strcmp(out, rank ? "ac" : "xy") == 0);
}

TEST(the_short_forms) {
    on_ranks(2, short_forms);
}

static void scatter_to_front(allfold_comm *comm) {
    enum { COUNT = 100003 };
    int32_t *values = (int32_t *)lent_memory(comm);
    for (int i = 0; i < 3 * COUNT; i++)
        values[i] = i;
    OK(allfold_reduce_scatter(comm, values, values, COUNT, ALLFOLD_I32, ALLFOLD_SUM));
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == 3 * (allfold_rank(comm) * COUNT + i));
}

TEST(reduce_scatter_into_the_start_of_its_input) {
    on_ranks(3, scatter_to_front);
}

static void strided(allfold_comm *comm) {
    const size_t columns = 130, size = allfold_size(comm);
    for (size_t rows = 1; rows < 400; rows *= 18) {
        const allfold_strides layouts[] = {
            {0, 0}, {columns + 3, 1}, {3 * columns, 3}, {1, rows * size}};
        for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++)
            for (int i = 1; i < 16; i += rows > 100 ? 4 : 1)
                scenario_run(comm,
                             (scenario){i, kind, ALLFOLD_F32, .op = ALLFOLD_SUM,
                                        .count = rows * columns, .columns = columns,
                                        .in_strides = layouts[i / 4], .out_strides = layouts[i % 4],
                                        .in_place = i % 5 == 0});
    }
}

TEST(strided_and_transposed_buffers_to_every_collective) {
    on_ranks(3, strided);
}

static void random_calls(allfold_comm *comm) {
    const uint64_t calls = scale_count(200);
    static const size_t bytes[] = {20 << 10, 100 << 10, 600 << 10};
    const uint64_t first = (uint64_t)allfold_size(comm) << 40 | (uint64_t)algorithm << 32;
    char *lent = lent_memory(comm);
    for (uint64_t i = 0; i < calls; i++)
        scenario_run(comm, scenario_random(comm, first + i, bytes[i % 5 / 2], lent));
}

TEST(random_calls_with_every_option) {
    const int sizes[] = {1, 2, 3, 6};
    for (size_t i = 0; i < AF_LENGTH(sizes); i++)
        with_each_algorithm(sizes[i], random_calls);
}

RUN_TESTS(T(awkward_counts_on_awkward_rank_counts), T(every_type_and_operator_by_every_algorithm),
          T(sixty_four_ranks), T(any_subset_of_ranks_may_lend),
          T(only_the_input_or_only_the_output_is_lent),
          T(nothing_with_null_pointers_then_something), T(uneven_parts), T(the_short_forms),
          T(reduce_scatter_into_the_start_of_its_input),
          T(strided_and_transposed_buffers_to_every_collective), T(random_calls_with_every_option))
