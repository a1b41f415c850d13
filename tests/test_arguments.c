/* Bad arguments get an error that names the cause, and change nothing. */
#include <math.h>

#include "scenario.h"

#define SUM_OF(...)                                                                                \
    CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM, __VA_ARGS__)
#define REFUSED(text, call) FAILS(ARGUMENT, text, call)

static void still_works(allfold_comm *comm) {
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 5});
}

static void basics(allfold_comm *comm) {
    float x[16] = {1, 2}, y[16] = {3};
    REFUSED("in is NULL", allfold_allreduce(comm, nullptr, y, 4, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("out is NULL", allfold_allreduce(comm, x, nullptr, 4, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("overlap", allfold_allreduce(comm, x, x + 1, 4, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("overlap", allfold_allreduce(comm, x + 3, x, 4, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("xor has no meaning for f32",
            allfold_allreduce(comm, x, y, 4, ALLFOLD_F32, ALLFOLD_XOR));
    REFUSED("avg has no meaning for bool",
            allfold_allreduce(comm, x, y, 4, ALLFOLD_BOOL, ALLFOLD_AVG));
    REFUSED("type is 0", allfold_allreduce(comm, x, y, 4, 0, ALLFOLD_SUM));
    REFUSED("type is 99", allfold_allreduce(comm, x, y, 4, 99, ALLFOLD_SUM));
    REFUSED("op is -1", allfold_allreduce(comm, x, y, 4, ALLFOLD_F32, -1));
    REFUSED("combine", allfold_allreduce(comm, x, y, 4, ALLFOLD_F32, ALLFOLD_CUSTOM));
    REFUSED("larger than memory",
            allfold_allreduce(comm, x, x, SIZE_MAX, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("larger than memory",
            allfold_allreduce(comm, x, x, (size_t)1 << 62, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("larger than memory", allfold_allgather(comm, x, y, SIZE_MAX / 2 + 2, ALLFOLD_U8));
    REFUSED("root is 5", allfold_broadcast(comm, x, 4, ALLFOLD_F32, 5));
    REFUSED("root is -1", allfold_reduce(comm, x, y, 4, ALLFOLD_F32, ALLFOLD_SUM, -1));
    REFUSED("in-place allgather", allfold_allgather(comm, x + 1, x, 2, ALLFOLD_F32));
    REFUSED("in-place alltoall", allfold_alltoall(comm, x + 2, x, 2, ALLFOLD_F32));
    REFUSED("in-place reduce_scatter",
            allfold_reduce_scatter(comm, x, x + 1, 2, ALLFOLD_F32, ALLFOLD_SUM));
    CHECK(x[0] == 1 && x[1] == 2 && y[0] == 3);
    still_works(comm);
}

static void options(allfold_comm *comm) {
    float x[16] = {}, y[16], w[4] = {}, n[16];
    const void *ins[] = {x, nullptr};
    const size_t counts[] = {2, 2}, offsets[] = {1, 0};
    REFUSED("call is NULL", allfold_run(comm, nullptr));
    REFUSED("struct_size is 0", allfold_run(comm, &(allfold_call){.kind = ALLFOLD_BARRIER}));
    REFUSED("kind is 0", allfold_run(comm, CALL(.count = 1)));
    REFUSED("unknown bits 0x40", allfold_run(comm, SUM_OF(.flags = 64)));
    REFUSED("only narrow", allfold_run(comm, SUM_OF(.out_type = ALLFOLD_F64)));
    REFUSED("overlap",
            allfold_run(comm, SUM_OF(.in = x, .out = x, .count = 4, .out_type = ALLFOLD_F16)));
    REFUSED("ins[1] is NULL",
            allfold_run(comm, SUM_OF(.ins = ins, .inputs = 2, .out = y, .count = 4)));
    REFUSED("either in",
            allfold_run(comm, SUM_OF(.in = x, .ins = ins, .inputs = 1, .out = y, .count = 4)));
    REFUSED("0 to 256", allfold_run(comm, SUM_OF(.ins = ins, .inputs = 257, .out = y, .count = 4)));
    REFUSED("outs", allfold_run(comm, SUM_OF(.in = x, .outs = (void *[]){y, y + 1}, .outputs = 2,
                                             .count = 4)));
    REFUSED("no uneven form", allfold_run(comm, SUM_OF(.flags = ALLFOLD_UNEVEN)));
    REFUSED("need ALLFOLD_UNEVEN",
            allfold_run(
                comm, CALL(.kind = ALLFOLD_ALLGATHER, .type = ALLFOLD_F32, .out_counts = counts)));
    REFUSED("out_counts is NULL",
            allfold_run(comm, CALL(.kind = ALLFOLD_ALLGATHER, .type = ALLFOLD_F32,
                                   .flags = ALLFOLD_UNEVEN)));
    REFUSED("parts 0 and 1",
            allfold_run(comm, CALL(.kind = ALLFOLD_ALLGATHER, .type = ALLFOLD_F32,
                                   .flags = ALLFOLD_UNEVEN, .in = x, .count = 2, .out = y,
                                   .out_counts = counts, .out_offsets = offsets)));
    REFUSED("no reduction", allfold_run(comm, CALL(.kind = ALLFOLD_ALLGATHER, .type = ALLFOLD_F32,
                                                   .out_type = ALLFOLD_F16)));
    REFUSED("`columns`",
            allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 4, .in_strides = {8, 1})));
    REFUSED("rows of out overlap", allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 8,
                                                            .columns = 4, .out_strides = {3, 1})));
    REFUSED("whole rows", allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 6, .columns = 4,
                                                   .weight = w, .normed = n)));
    REFUSED("normed is NULL",
            allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 4, .columns = 4, .weight = w)));
    REFUSED("eps is nan", allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 4, .columns = 4,
                                                   .weight = w, .normed = n, .eps = NAN)));
    REFUSED("weight_type",
            allfold_run(comm, SUM_OF(.in = x, .out = y, .count = 4, .columns = 4, .weight = w,
                                     .normed = n, .weight_type = ALLFOLD_F16)));
    REFUSED("float type", allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32,
                                                 .op = ALLFOLD_SUM, .residual = w)));
    REFUSED("allfold_set_threads", allfold_run(comm, SUM_OF(.threads = 2)));
    still_works(comm);
}

static void other_calls(allfold_comm *comm) {
    float x[4] = {};
    void *buffer = x;
    allfold_request *request = (allfold_request *)x;
    allfold_accumulator *sum;
    allfold_comm *part;
    REFUSED("peer is 2", allfold_send(comm, x, 1, ALLFOLD_F32, 2, 0));
    REFUSED("peer is -1", allfold_send(comm, x, 1, ALLFOLD_F32, ALLFOLD_ANY, 0));
    REFUSED("tag is -1", allfold_send(comm, x, 1, ALLFOLD_F32, 0, ALLFOLD_ANY));
    REFUSED("out is NULL", allfold_receive(comm, nullptr, 1, ALLFOLD_F32, 0, 0, nullptr));
    REFUSED("in is NULL", allfold_start(comm, SUM_OF(.count = 1), &request));
    CHECK(request == nullptr);
    REFUSED("request is NULL", allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), nullptr));
    REFUSED("allfold_alloc", allfold_free(comm, x));
    FAILS(MEMORY, "rank 1: cannot allocate",
          allfold_alloc(comm, allfold_rank(comm) ? SIZE_MAX : 8, &buffer));
    CHECK(buffer == nullptr);
    REFUSED("rank 0: color is -2", allfold_split(comm, allfold_rank(comm) - 2, 0, &part));
    REFUSED("threads is 0", allfold_set_threads(comm, 0, ALLFOLD_OWN_THREADS));
    REFUSED("timeout is 0", allfold_set_timeout(comm, 0));
    REFUSED("no meaning", allfold_accumulator_create(&sum, 4, ALLFOLD_F32, ALLFOLD_AND));
    OK(allfold_accumulator_create(&sum, 4, ALLFOLD_F32, ALLFOLD_SUM));

    REFUSED("in is NULL", allfold_accumulator_add(sum, nullptr));
    OK(allfold_accumulator_add(sum, x));
    REFUSED("accumulator has 4",
            allfold_run(comm, SUM_OF(.accumulator = sum, .out = x, .count = 3)));
    OK(allfold_accumulator_destroy(sum));
    still_works(comm);
}

TEST(calls_that_all_ranks_refuse_leave_the_communicator_usable) {
    on_ranks(2, basics);
    on_ranks(2, options);
    on_ranks(2, other_calls);
}

static void one_bad_rank(allfold_comm *comm) {
    float x = 1;
    if (allfold_rank(comm) == 1)
        REFUSED("in is NULL", allfold_allreduce(comm, nullptr, &x, 1, ALLFOLD_F32, ALLFOLD_SUM));
    FAILS(MISMATCH, "rank 1 passed a bad argument: in is NULL",
          allfold_allreduce(comm, &x, &x, 1, ALLFOLD_F32, ALLFOLD_SUM));
}

TEST(a_call_that_one_rank_refuses_fails_on_all) {
    on_ranks(3, one_bad_rank);
}

static void other_struct_sizes(allfold_comm *comm) {
    int32_t x = 2;
    struct {
        allfold_call call;
        size_t from_the_future;
    } newer = {{sizeof newer, ALLFOLD_ALLREDUCE, ALLFOLD_I32, ALLFOLD_SUM, .in = &x, .out = &x,
                .count = 1},
               0};
    OK(allfold_run(comm, &newer.call));
    newer.from_the_future = 1;
    FAILS(UNSUPPORTED, "does not have", allfold_run(comm, &newer.call));
    newer.call.struct_size = offsetof(allfold_call, flags);
    newer.call.flags = ~0U;
    OK(allfold_run(comm, &newer.call));
    CHECK(x == 8);
}

TEST(structs_of_other_versions) {
    on_ranks(2, other_struct_sizes);
}

static void every_placement(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    for (size_t i = 0; i < 27 * 64; i++) {
        const size_t counts[] = {i % 3, i / 3 % 3, i / 9 % 3};
        const size_t offsets[] = {i / 27 % 4, i / 108 % 4, i / 432};
        uint8_t in[] = {rank + 1, rank + 1}, out[5] = {}, wanted[5] = {};
        bool overlaps = false;
        for (int part = 0; part < 3; part++) {
            for (size_t at = offsets[part]; at < offsets[part] + counts[part]; at++) {
                overlaps |= wanted[at] != 0;
                wanted[at] = part + 1;
            }
        }
        const allfold_status status =
            allfold_run(comm, CALL(.kind = ALLFOLD_ALLGATHER, .type = ALLFOLD_U8,
                                   .flags = ALLFOLD_UNEVEN, .in = in, .count = counts[rank],
                                   .out = out, .out_counts = counts, .out_offsets = offsets));
        if (overlaps) {
            REFUSED("of out overlap", status);
        } else {
            OK(status);
            CHECK(memcmp(out, wanted, sizeof out) == 0);
        }
    }
}

TEST(parts_in_any_order_are_refused_only_if_they_overlap) {
    on_ranks(3, every_placement);
}

TEST(null_handles) {
    REFUSED("comm is NULL",
            allfold_allreduce(nullptr, nullptr, nullptr, 0, ALLFOLD_F32, ALLFOLD_SUM));
    REFUSED("comm is NULL", allfold_barrier(nullptr));
    REFUSED("comm is NULL", allfold_init(nullptr, nullptr));
    REFUSED("comm is NULL", allfold_free(nullptr, nullptr));
    REFUSED("request is NULL", allfold_wait(nullptr));
    OK(allfold_destroy(nullptr));
    assert_int_equal(allfold_rank(nullptr), -1);
    assert_int_equal(allfold_size(nullptr), -1);
    assert_int_equal(allfold_type_size(ALLFOLD_BF16), 2);
    assert_int_equal(allfold_type_size(99), 0);
}

RUN_TESTS(T(calls_that_all_ranks_refuse_leave_the_communicator_usable),
          T(a_call_that_one_rank_refuses_fails_on_all), T(structs_of_other_versions),
          T(parts_in_any_order_are_refused_only_if_they_overlap), T(null_handles))
