/* Ranks that make different calls all get an error that names ranks and field. */
#include "harness.h"

enum { LONGEST = 8000000 };
static float row[8];

typedef struct mismatch {
    const char *text; /* up to the first rank's number */
    allfold_call usual, odd;
} mismatch;

#define SUM(...) {.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM, __VA_ARGS__}
#define NORM(...) SUM(.count = 8, .weight = row, __VA_ARGS__)

static const mismatch mismatches[] = {
    {"count is 409600 on rank", SUM(.count = 409600), SUM(.count = 409598)},
    {"count is 0 on rank", SUM(.count = 0), SUM(.count = 1)},
    {"count is 8 on rank", SUM(.count = 8), SUM(.count = LONGEST)},
    {"type is f32 on rank",
     SUM(.count = 8),
     {.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_I32, .op = ALLFOLD_SUM, .count = 8}},
    {"op is sum on rank",
     SUM(.count = 8),
     {.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_MAX, .count = 8}},
    {"kind is barrier on rank",
     {.kind = ALLFOLD_BARRIER},
     {.kind = ALLFOLD_BROADCAST, .type = ALLFOLD_F32, .count = 8}},
    {"root is 0 on rank",
     {.kind = ALLFOLD_BROADCAST, .type = ALLFOLD_F32, .count = 90000},
     {.kind = ALLFOLD_BROADCAST, .type = ALLFOLD_F32, .count = 90000, .root = 1}},
    {"out_type is f32 on rank", SUM(.count = 2), SUM(.count = 2, .out_type = ALLFOLD_BF16)},
    {"inputs is 1 on rank", SUM(.count = 2), SUM(.count = 2, .inputs = 2)},
    {"residual is none on rank", SUM(.count = 8), SUM(.count = 8, .residual = row)},
    {"weight is none on rank", SUM(.count = 8), NORM(.columns = 8)},
    {"columns is 8 on rank", NORM(.columns = 8), NORM(.columns = 4)},
    {"eps is 0.5 on rank", NORM(.columns = 8, .eps = 0.5), NORM(.columns = 8, .eps = 0.25)},
    {"EQUAL_ON_ALL_RANKS is no on rank", NORM(.columns = 8),
     NORM(.columns = 8, .flags = ALLFOLD_EQUAL_ON_ALL_RANKS)},
    {"WEIGHT is no on rank", NORM(.columns = 8),
     NORM(.columns = 8, .flags = ALLFOLD_ROUND_BEFORE_WEIGHT)},
};
static const mismatch *current;

static void last_rank_differs(allfold_comm *comm) {
    const int last = allfold_size(comm) - 1;
    allfold_call call = allfold_rank(comm) == last ? current->odd : current->usual;
    float *in = allocate(sizeof(float) * 2 * call.count), normed[8];
    const void *ins[] = {in, in};
    call.struct_size = sizeof call;
    call.in = call.inputs ? nullptr : in;
    call.ins = call.inputs ? ins : nullptr;
    call.out = in + call.count;
    call.normed = call.weight ? normed : nullptr;
    OK(allfold_barrier(comm));
    FAILS(MISMATCH, current->text, allfold_run(comm, &call));
    CHECK(strstr(allfold_last_error(), last == 1 ? "on rank 1" : "on rank 3"));
    CHECK(strstr(allfold_last_error(), "(call 2)"));
    FAILS(MISMATCH, current->text, allfold_barrier(comm));
    free(in);
}

TEST(every_field_of_the_signature) {
    for (current = mismatches; current < mismatches + AF_LENGTH(mismatches); current++) {
        on_ranks(2, last_rank_differs);
        on_ranks(4, last_rank_differs);
    }
}

/* Rank 0 has no part in the flow that is wrong, and must hear of it all the same. */
static void uneven_counts_differ(allfold_comm *comm) {
    size_t sends[] = {1, 1, 1}, expects[] = {1, 1, 1};
    char in[4] = {}, out[4];
    sends[2] += allfold_rank(comm) == 1;
    FAILS(MISMATCH, "rank 1 sends 2 elements to rank 2, which expects 1",
          allfold_run(comm,
                      CALL(.kind = ALLFOLD_ALLTOALL, .type = ALLFOLD_U8, .flags = ALLFOLD_UNEVEN,
                           .in = in, .in_counts = sends, .out = out, .out_counts = expects)));
}

/* The root must not read the length of its part of `out` from an input that is shorter. */
static void own_part_differs(allfold_comm *comm) {
    const size_t counts[] = {5000, 1};
    char *in = allocate(1), *out = allocate(5001);
    allfold_status status =
        allfold_run(comm, CALL(.kind = ALLFOLD_GATHER, .type = ALLFOLD_U8, .flags = ALLFOLD_UNEVEN,
                               .in = in, .count = 1, .out = out, .out_counts = counts));
    check_status(__FILE__, __LINE__, status,
                 allfold_rank(comm) ? ALLFOLD_ERROR_MISMATCH : ALLFOLD_ERROR_ARGUMENT,
                 "rank 0's own part has a length of 1 in `in` but 5000 in `out`");
    free(in), free(out);
}

TEST(uneven_counts) {
    on_ranks(2, own_part_differs);
    on_ranks(3, uneven_counts_differ);
}

static void alloc_against_barrier(allfold_comm *comm) {
    void *buffer;
    FAILS(MISMATCH, "kind is barrier on rank 0 but alloc on rank 1",
          allfold_rank(comm) ? allfold_alloc(comm, 8, &buffer) : allfold_barrier(comm));
}

TEST(allocation_is_a_collective_too) {
    on_ranks(2, alloc_against_barrier);
}

static void in_flight(allfold_comm *comm) {
    float x[2] = {};
    allfold_request *first, *second;
    OK(allfold_start(comm,
                     CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM,
                          .in = x, .out = x, .count = 1 + allfold_rank(comm)),
                     &first));
    if (allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), &second) == ALLFOLD_OK)
        FAILS(MISMATCH, "count is 1 on rank 0 but 2 on rank 1", allfold_wait(&second));
    FAILS(MISMATCH, "count is 1 on rank 0 but 2 on rank 1", allfold_wait(&first));
}

TEST(a_mismatch_ends_every_request) {
    on_ranks(2, in_flight);
}

/* ---- ALLFOLD_EQUAL_ON_ALL_RANKS -------------------------------------------------------------- */

typedef struct operand_case {
    allfold_type type;
    unsigned rows, columns;
    bool is_weight;      /* which operand differs on the last rank */
    unsigned first, end; /* the elements of it that have the other sign */
    unsigned flags;
    int threads;
} operand_case;

static const operand_case operand_cases[] = {
    {ALLFOLD_F32, 1, 1, false, 0, 1, .threads = 1},
    {ALLFOLD_F64, 1, 8, false, 2, 4, .threads = 1},
    {ALLFOLD_F64, 1, 8, true, 0, 8, .threads = 1},
    {ALLFOLD_F32, 200, 4096, false, 0, 200 * 4096, .threads = 1},
    {ALLFOLD_BF16, 200, 4096, false, 77 * 4096, 78 * 4096, .threads = 1},
    {ALLFOLD_F32, 200, 4096, false, 200 * 4096 - 1, 200 * 4096, .threads = 2},
    {ALLFOLD_F16, 9, 4096, false, 1000, 1256, ALLFOLD_RESIDUAL_ROW, 1},
    {ALLFOLD_BF16, 9, 4096, true, 3000, 3256, .threads = 1},
};
static const operand_case *current_operands;

static void run_with_unequal_operand(allfold_comm *comm) {
    const operand_case *c = current_operands;
    const size_t count = (size_t)c->rows * c->columns, bytes = count * ref_size(c->type);
    const int last = allfold_size(comm) - 1;
    char *values = allocate(bytes), *residual = allocate(bytes), *weight = allocate(bytes);
    char *normed = allocate(bytes);
    for (size_t i = c->first; allfold_rank(comm) == last && i < c->end; i++)
        ref_set(c->type, c->is_weight ? weight : residual, i, ref_round(c->type, -0.0));
    if (c->threads > 1)
        OK(allfold_set_threads(comm, c->threads, ALLFOLD_OWN_THREADS));
    FAILS(MISMATCH, c->is_weight ? "the checksum of weight" : "the checksum of residual",
          allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .type = c->type, .op = ALLFOLD_SUM,
                                 .in = values, .out = values, .count = count, .columns = c->columns,
                                 .residual = residual, .weight = weight, .normed = normed,
                                 .flags = ALLFOLD_EQUAL_ON_ALL_RANKS | c->flags)));
    CHECK(strstr(allfold_last_error(), last == 1 ? "on rank 1" : "on rank 2"));
    free(values), free(residual), free(weight), free(normed);
}

TEST(operands_declared_equal_that_differ_are_a_mismatch) {
    for (size_t i = 0; i < AF_LENGTH(operand_cases); i++) {
        current_operands = &operand_cases[i];
        on_ranks(2 + (int)i % 2, run_with_unequal_operand);
        job hosts = job_on_hosts("aab");
        job_launch(&hosts, run_with_unequal_operand);
        job_finish(&hosts, -1);
    }
}

/* The residual differs between the ranks until the first call has ended. Each rank has a row stride
 * and an alignment of its own, and its own values between the rows. */
static void produce_residual_in_queued_call(allfold_comm *comm) {
    enum { ROWS = 50, COLUMNS = 1000, COUNT = ROWS * COLUMNS };
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    const size_t stride = COLUMNS + rank;
    float *values = allocate(COUNT * sizeof(float)), *out = allocate(COUNT * sizeof(float));
    char *memory = allocate((ROWS * stride + 1) * sizeof(float)), *residual = memory + rank;
    memset(residual, rank + 1, ROWS * stride * sizeof(float));
    for (size_t i = 0; i < COUNT; i++)
        values[i] = (float)i;
    if (rank == 0)
        sleep_ms(20); /* so that the others start the second call before the first can end */
    allfold_request *producer, *consumer;
    OK(allfold_start(comm,
                     CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM,
                          .in = values, .out = residual, .count = COUNT, .columns = COLUMNS,
                          .out_strides = {stride, 1}),
                     &producer));
    OK(allfold_start(comm,
                     CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM,
                          .in = values, .out = out, .count = COUNT, .columns = COLUMNS,
                          .residual = residual, .residual_stride = stride,
                          .flags = ALLFOLD_EQUAL_ON_ALL_RANKS),
                     &consumer));
    OK(allfold_wait(&consumer));
    OK(allfold_wait(&producer));
    for (size_t i = 0; i < COUNT; i++)
        CHECK(out[i] == 2 * (float)size * values[i]);
    free(values), free(out), free(memory);
}

TEST(an_equal_residual_from_a_queued_call_matches_with_any_layout) {
    on_ranks(3, produce_residual_in_queued_call);
}

RUN_TESTS(T(every_field_of_the_signature), T(operands_declared_equal_that_differ_are_a_mismatch),
          T(an_equal_residual_from_a_queued_call_matches_with_any_layout), T(uneven_counts),
          T(allocation_is_a_collective_too), T(a_mismatch_ends_every_request))
