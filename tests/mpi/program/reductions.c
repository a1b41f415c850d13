/* Test cases for the results of reductions, and for MPI's progress during them. */
#include <complex.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support.h"

enum { MAX_COUNT = 70001, MAX_RANKS = 8 };

static float input[MAX_COUNT * MAX_RANKS], output[MAX_COUNT * MAX_RANKS];
static int filled_count;

static float generate_value(int rank, int index) {
    const uint32_t bits = (rank * 7919U + index + 1) * 2654435761U;
    return (float)((int)(bits >> 8) - (1 << 23)) / (float)(1 << bits % 13);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static float compute_tree_sum(int first_rank, int rank_count, int index) {
    if (rank_count == 1)
        return generate_value(first_rank, index);
    int left_count = 1;
    while (2 * left_count < rank_count)
        left_count *= 2;
    return compute_tree_sum(first_rank, left_count, index) +
           compute_tree_sum(first_rank + left_count, rank_count - left_count, index);
}

static void fill_buffers(int count) {
    filled_count = count;
    for (int i = 0; i < count; i++)
        input[i] = output[i] = generate_value(world_rank, i);
}

/* `output` must start with `count` sums from index `offset` on. Nothing else may have changed. */
static void check_output(int offset, int count) {
    for (int i = 0; i < filled_count; i++) {
        const float original = generate_value(world_rank, i);
        CHECK(input[i] == original);
        CHECK(output[i] == (i < count ? compute_tree_sum(0, world_size, offset + i) : original));
    }
}

/* Calls the large-count form of a function if this MPI has one and `uses_large_count` is set. */
#if MPI_VERSION >= 4
#define CALL_FORM(function, ...)                                                                   \
    (uses_large_count ? function##_c(__VA_ARGS__) : function(__VA_ARGS__))
#else
#define CALL_FORM(function, ...) ((void)uses_large_count, function(__VA_ARGS__))
#endif

static void check_reduce_scatter(const void *sendbuf, const int *counts, bool uses_large_count) {
    MPI_Count large_counts[MAX_RANKS];
    int offset = 0, total_count = 0;
    for (int rank = 0; rank < world_size; rank++) {
        large_counts[rank] = counts[rank];
        offset += rank < world_rank ? counts[rank] : 0;
        total_count += counts[rank];
    }
    fill_buffers(total_count);
    const void *form_counts = MPI_VERSION >= 4 && uses_large_count ? (void *)large_counts : counts;
    CALL_FORM(MPI_Reduce_scatter, sendbuf, output, form_counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    check_output(offset, counts[world_rank]);
}

static void check_each_reduction(int count, bool is_in_place, bool uses_large_count) {
    const void *sendbuf = is_in_place ? MPI_IN_PLACE : input;
    const bool is_root = world_rank == 1;
    fill_buffers(count + 1);
    CALL_FORM(MPI_Allreduce, sendbuf, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    check_output(0, count);
    fill_buffers(2 * count);
    CALL_FORM(MPI_Reduce, is_root ? sendbuf : input, is_root ? output : nullptr, count,
              MPI_C_FLOAT_COMPLEX, MPI_SUM, 1, MPI_COMM_WORLD);
    check_output(0, is_root ? 2 * count : 0);
    fill_buffers(count * world_size);
    CALL_FORM(MPI_Reduce_scatter_block, sendbuf, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    check_output(world_rank * count, count);

    int even[MAX_RANKS] = {}, decreasing[MAX_RANKS] = {}, increasing[MAX_RANKS] = {};
    for (int rank = 0; rank < world_size; rank++) {
        even[rank] = count;
        decreasing[rank] = rank == 1 ? 0 : count / (rank + 1);
        increasing[rank] = count * rank / world_size;
    }
    check_reduce_scatter(sendbuf, even, uses_large_count);
    check_reduce_scatter(sendbuf, decreasing, uses_large_count);
    check_reduce_scatter(sendbuf, increasing, uses_large_count);
}

static void test_tree_sums(void) {
    const int counts[] = {0, 1, 37, 38, MAX_COUNT};
    for (int i = 0; i < ARRAY_LENGTH(counts); i++) {
        check_each_reduction(counts[i], false, counts[i] == 38);
        check_each_reduction(counts[i], true, counts[i] == 38);
    }
}

static void test_in_place_reduce_scatter(void) {
    int values[] = {10 + world_rank, 20 + world_rank, 30 + world_rank};
    const int counts[] = {2, 1}, expected[2][3] = {{21, 41, 30}, {61, 21, 31}};
    MPI_Reduce_scatter(MPI_IN_PLACE, values, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(memcmp(values, expected[world_rank], sizeof values) == 0);
}

/* MPI's own non-blocking form is the reference. */
static void test_datatypes(void) {
    const MPI_Datatype datatypes[] = {MPI_SIGNED_CHAR,    MPI_SHORT,    MPI_INT,
                                      MPI_LONG,           MPI_UNSIGNED, MPI_UINT8_T,
                                      MPI_UNSIGNED_SHORT, MPI_UINT64_T};
    const MPI_Op ops[] = {MPI_SUM, MPI_MIN,  MPI_MAX,  MPI_PROD, MPI_BAND,
                          MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LXOR};
    for (int i = 0; i < 8 * 9; i++) {
        unsigned char operand[24], actual[24] = {}, expected[24] = {};
        for (int byte = 0; byte < 24; byte++)
            operand[byte] = (world_rank * 31 + byte * 17 + i) % 128;
        MPI_Request request;
        MPI_Iallreduce(operand, expected, 3, datatypes[i / 9], ops[i % 9], MPI_COMM_WORLD,
                       &request);
        MPI_Allreduce(operand, actual, 3, datatypes[i / 9], ops[i % 9], MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(memcmp(actual, expected, 24) == 0);
    }
    bool flags[] = {true, world_rank == 1};
    int64_t minimum = -world_rank;
    MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_C_BOOL, MPI_LAND, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &minimum, 1, MPI_INT64_T, MPI_MIN, MPI_COMM_WORLD);
    CHECK(flags[0] && !flags[1] && minimum == 1 - world_size);
}

static void select_left(void *left, void *right, int *count, MPI_Datatype *) {
    memcpy(right, left, *count * sizeof(int));
}

static void test_uncovered_operands(void) {
    MPI_Op op;
    int first = world_rank + 5, maximum_and_rank[] = {world_rank == 1, world_rank};
    long double wide_sum = 1;
    double complex product = I;
    MPI_Op_create(select_left, false, &op);
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, op, MPI_COMM_WORLD);
    MPI_Op_free(&op);
    MPI_Allreduce(MPI_IN_PLACE, maximum_and_rank, 1, MPI_2INT, MPI_MAXLOC, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &wide_sum, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &product, 1, MPI_C_DOUBLE_COMPLEX, MPI_PROD, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    CHECK(first == 5 && maximum_and_rank[1] == 1 && wide_sum == 3 && product == -I);
}

/* Only the last call, on the merged communicator, is covered. */
static void test_intercommunicator(void) {
    MPI_Comm local_comm, intercomm, merged_comm;
    const bool is_first = world_rank == 0;
    const float operand = (float)world_rank + 1;
    float remote_sum = 0, root_sum = 0;
    MPI_Comm_split(MPI_COMM_WORLD, is_first, 0, &local_comm);
    MPI_Intercomm_create(local_comm, 0, MPI_COMM_WORLD, is_first, 0, &intercomm);
    MPI_Allreduce(&operand, &remote_sum, 1, MPI_FLOAT, MPI_SUM, intercomm);
    MPI_Reduce(&operand, &root_sum, 1, MPI_FLOAT, MPI_SUM, is_first ? MPI_ROOT : 0, intercomm);
    MPI_Barrier(intercomm);
    CHECK(remote_sum == (is_first ? 5 : 1) && root_sum == (is_first ? 5 : 0));
    MPI_Intercomm_merge(intercomm, is_first, &merged_comm);
    check_rank_sum(merged_comm);
    MPI_Comm_free(&merged_comm);
    MPI_Comm_free(&intercomm);
    MPI_Comm_free(&local_comm);
}

enum { MESSAGE_BYTES = 32 << 20 };
static char message[MESSAGE_BYTES];

/* Rank 1 cannot enter the barrier until rank 0, which is in it, has advanced a transfer. */
static void test_progress_while_waiting(void) {
    for (int iteration = 0; iteration < 4; iteration++) {
        MPI_Request request = MPI_REQUEST_NULL;
        const int sender = iteration % 2;
        message[MESSAGE_BYTES - 1] = (char)(world_rank == sender ? iteration + 1 : 0);
        if (world_rank == 0 && sender == 0)
            MPI_Isend(message, MESSAGE_BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        else if (world_rank == 0)
            MPI_Irecv(message, MESSAGE_BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        if (world_rank == 1)
            usleep(100000);
        if (world_rank == 1 && sender == 0)
            MPI_Recv(message, MESSAGE_BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else if (world_rank == 1)
            MPI_Ssend(message, MESSAGE_BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(world_rank > 1 || message[MESSAGE_BYTES - 1] == iteration + 1);
    }
}

/* Rank 0 is late for each all-reduce, so it never waits, and it makes no other MPI call. */
static void test_progress_without_waiting(void) {
    MPI_Request request;
    int value = world_rank + 7, is_sent = false;
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0)
        MPI_Irecv(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    else
        MPI_Issend(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    while (!is_sent) {
        if (world_rank == 0)
            usleep(2000);
        else
            MPI_Test(&request, &is_sent, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &is_sent, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(value == 8);
}

/* Needs mock_gpu_driver.c. Memory that the CPU cannot read takes the place of a GPU buffer. */
static void test_gpu_buffer(void) {
    double *buffer =
        mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *buffer = world_rank + 1;
    CHECK(mprotect(buffer, 4096, world_rank ? PROT_NONE : PROT_READ | PROT_WRITE) == 0);
    MPI_Allreduce(MPI_IN_PLACE, buffer, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    CHECK(*buffer == 3);
    check_rank_sum(MPI_COMM_WORLD);
}

const test_case reduction_cases[] = {
    {.name = "tree_sums", .run = test_tree_sums},
    {.name = "in_place_reduce_scatter", .run = test_in_place_reduce_scatter},
    {.name = "datatypes", .run = test_datatypes},
    {.name = "uncovered_operands", .run = test_uncovered_operands},
    {.name = "intercommunicator", .run = test_intercommunicator},
    {.name = "progress_while_waiting", .run = test_progress_while_waiting},
    {.name = "progress_without_waiting", .run = test_progress_without_waiting},
    {.name = "gpu_buffer", .run = test_gpu_buffer},
    {}};
