/* The fused residual add and RMSNorm, and what overlapping buffers allow. */
#include "prepare/prepare.h"
#include "scenario.h"

static void first_rounding(allfold_comm *comm) {
    uint16_t value = ref_round(ALLFOLD_BF16, allfold_rank(comm) ? 1 : 256);
    const uint16_t one = ref_round(ALLFOLD_BF16, 1);
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_ALLREDUCE, .in = &value, .out = &value, .count = 1,
                              .type = ALLFOLD_BF16, .op = ALLFOLD_SUM, .residual = &one)));
    CHECK(ref_value(ALLFOLD_BF16, value) == 256);
}

TEST(the_sum_is_rounded_before_the_residual) {
    on_ranks(2, first_rounding);
}

enum { COLUMNS = 5120, ROW_BYTES = 2 * COLUMNS, FEW_BYTES = 3 * ROW_BYTES };

/* Row r of every buffer repeats row r % 3. Returns h and then y. */
static char *layer(allfold_comm *comm, size_t rows, bool fused, unsigned flags) {
    const size_t count = rows * COLUMNS, bytes = rows * ROW_BYTES;
    char *h = allocate(2 * bytes), *residual = allocate(bytes);
    uint16_t weight[COLUMNS];
    for (size_t i = 0; i < FEW_BYTES / 2; i++) {
        ref_set(ALLFOLD_BF16, h, i,
                ref_sample(ALLFOLD_BF16, ALLFOLD_SUM, ref_random(allfold_rank(comm), i)));
        ref_set(ALLFOLD_BF16, residual, i,
                ref_sample(ALLFOLD_BF16, ALLFOLD_SUM, ref_random(100, i)));
        weight[i % COLUMNS] = ref_sample(ALLFOLD_BF16, ALLFOLD_PROD, ref_random(101, i));
    }
    for (size_t row = 3; row < rows; row++) {
        memcpy(h + row * ROW_BYTES, h + row % 3 * ROW_BYTES, ROW_BYTES);
        memcpy(residual + row * ROW_BYTES, residual + row % 3 * ROW_BYTES, ROW_BYTES);
    }
    const allfold_call *call =
        CALL(.kind = ALLFOLD_ALLREDUCE, .in = h, .out = h, .count = count, .columns = COLUMNS,
             .type = ALLFOLD_BF16, .op = ALLFOLD_SUM, .flags = flags, .residual = residual,
             .weight = weight, .eps = 1e-6, .normed = h + bytes);
    if (!fused)
        OK(allfold_allreduce(comm, h, h, count, ALLFOLD_BF16, ALLFOLD_SUM));
    OK(fused ? allfold_run(comm, call) : allfold_apply(call));
    free(residual);
    return h;
}

static void same_rows(allfold_comm *comm) {
    char *right = layer(comm, 3, false, 0);
    for (int form = 1; form < 6; form++) {
        const size_t rows = form < 3 ? 3 : 2048;
        char *got = layer(comm, rows, form % 3, form % 3 == 2 ? ALLFOLD_EQUAL_ON_ALL_RANKS : 0);
        for (size_t row = 0; row < 2 * rows; row++)
            CHECK(memcmp(got + row * ROW_BYTES,
                         right + (row / rows * 3 + row % rows % 3) * ROW_BYTES, ROW_BYTES) == 0);
        free(got);
    }
    free(right);
}

TEST(a_row_has_the_same_bits_in_any_buffer_fused_or_not) {
    on_ranks(3, same_rows);
}

static allfold_status apply(allfold_comm *, const allfold_call *call) {
    return allfold_apply(call);
}

/* Rows that are shorter than a shard, that straddle shards, and that are longer than a tile. */
static void every_form(allfold_comm *comm) {
    static const size_t shapes[][2] = {{1, 1}, {3, 77}, {1, 9001}, {67, 531}, {2, 40003}};
    const int rank = allfold_rank(comm);
    void *lent;
    OK(allfold_alloc(comm, SCENARIO_BYTES, &lent));
    for (uint64_t n = 0; n < AF_LENGTH(shapes) * 16; n++) {
        const size_t rows = shapes[n / 16][0], columns = shapes[n / 16][1];
        const uint64_t all = ref_random(1, n), own = ref_random(2 + rank, n);
        const size_t stride = own >> 8 & 3 ? 0 : columns + 5;
        scenario_run(comm,
                     (scenario){n, ALLFOLD_ALLREDUCE, ALLFOLD_F64 + all % 4, .op = ALLFOLD_SUM,
                                .count = rows * columns, .columns = columns,
                                .flags = (n & 1 ? ALLFOLD_EQUAL_ON_ALL_RANKS : 0) |
                                         (all >> 2 & 3 ? 0 : ALLFOLD_RESIDUAL_ROW) |
                                         (all & 16 ? ALLFOLD_ROUND_BEFORE_WEIGHT : 0),
                                .residual = all >> 5 & 7, .norm = all >> 8 & 7,
                                .f32_weight = all >> 11 & 1, .aliasing = (n / 2 + rank) % ALIASINGS,
                                .in_place = n & 8, .memory = own & 3 ? lent : nullptr,
                                .in_strides = {stride, 1}, .out_strides = {stride, 1},
                                .epilogue_stride = stride,
                                .run = allfold_size(comm) == 1 && n % 3 ? apply : nullptr});
    }
}

TEST(every_form_against_the_reference) {
    for (int size = 1; size <= 3; size++)
        on_ranks(size, every_form);
}

/* ---- Overlap ------------------------------------------------------------------------------- */

enum { IN, OUT, RESIDUAL, WEIGHT, NORMED, BUFFERS };
enum { REFUSE, IN_FULL, SCATTER };
enum { WIDTH = 4096, COUNT = 4 * WIDTH };
static float space[2 * BUFFERS][2 * COUNT];

static int verdict(const allfold_call *call) {
    const af_isa *isa;
    af_job judged;
    OK(af_isa_choose(&isa));
    allfold_status status =
        af_prepare(&judged, call, &(af_context){isa, 1, 4, 1, AF_SHARDED, .crowded = false});
    CHECK(status == ALLFOLD_OK || strstr(allfold_last_error(), "overlap"));
    return status != ALLFOLD_OK ? REFUSE : judged.may_lend & AF_LENDS_OUT ? SCATTER : IN_FULL;
}

/* Buffer b starts `shift` elements after buffer a. */
static int verdict_of_pair(int a, int b, int shift, unsigned flags) {
    float *at[BUFFERS];
    for (size_t i = 0; i < BUFFERS; i++)
        at[i] = space[2 * i + 1];
    at[b] = at[a] + shift;
    return verdict(CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM,
                        .count = COUNT, .columns = WIDTH, .flags = flags, .in = at[IN],
                        .out = at[OUT], .residual = at[RESIDUAL], .weight = at[WEIGHT],
                        .normed = at[NORMED]));
}

static int right_verdict(int a, int b, int shift, unsigned flags) {
    const bool one_row = flags & ALLFOLD_RESIDUAL_ROW;
    const int lengths[] = {COUNT, COUNT, one_row ? WIDTH : COUNT, WIDTH, COUNT};
    const bool written = a == OUT || b == OUT || b == NORMED;
    if (!written || shift >= lengths[a] || -shift >= lengths[b])
        return SCATTER;
    if (shift != 0 || lengths[a] != lengths[b] || (a == OUT && b == NORMED))
        return REFUSE;
    return a == OUT && !(flags & ALLFOLD_EQUAL_ON_ALL_RANKS) ? IN_FULL : SCATTER;
}

TEST(every_overlap_of_every_pair_of_buffers) {
    const int shifts[] = {0, 1, WIDTH - 1, WIDTH, COUNT - 1, COUNT};
    const unsigned flags[] = {0, ALLFOLD_EQUAL_ON_ALL_RANKS, ALLFOLD_RESIDUAL_ROW,
                              ALLFOLD_RESIDUAL_ROW | ALLFOLD_EQUAL_ON_ALL_RANKS};
    for (int a = 0; a < BUFFERS; a++)
        for (int b = a + 1; b < BUFFERS; b++)
            for (size_t i = 0; i < 2 * AF_LENGTH(shifts) * AF_LENGTH(flags); i++) {
                int shift = shifts[i / 2 % AF_LENGTH(shifts)] * (i % 2 ? -1 : 1);
                unsigned flag = flags[i / 2 / AF_LENGTH(shifts)];
                assert_int_equal(verdict_of_pair(a, b, shift, flag),
                                 right_verdict(a, b, shift, flag));
            }
}

static int verdict_of_layouts(allfold_strides in, size_t shift, allfold_strides out) {
    return verdict(CALL(.kind = ALLFOLD_ALLREDUCE, .type = ALLFOLD_F32, .op = ALLFOLD_SUM,
                        .count = 12, .columns = 4, .in = space[0], .in_strides = in,
                        .out = space[0] + shift, .out_strides = out));
}

static bool share_elements(allfold_strides in, size_t shift, allfold_strides out, bool *same) {
    bool any = false;
    *same = true;
    for (size_t i = 0; i < 12; i++) {
        for (size_t j = 0; j < 12; j++) {
            bool equal =
                i / 4 * in.row + i % 4 * in.column == shift + j / 4 * out.row + j % 4 * out.column;
            any |= equal;
            *same &= i != j || equal;
        }
    }
    return any;
}

/* By brute force: whatever is accepted shares no element, or is exactly in place. */
TEST(strided_overlaps) {
    const allfold_strides layouts[] = {{4, 1}, {5, 1},  {8, 1}, {9, 1}, {8, 2},
                                       {9, 2}, {12, 3}, {1, 3}, {1, 6}, {2, 6}};
    for (size_t i = 0; i < AF_LENGTH(layouts) * AF_LENGTH(layouts) * 40; i++) {
        const allfold_strides in = layouts[i / 40 % AF_LENGTH(layouts)],
                              out = layouts[i / 40 / AF_LENGTH(layouts)];
        bool same, shared = share_elements(in, i % 40, out, &same);
        int got = verdict_of_layouts(in, i % 40, out);
        assert_true(same ? got != REFUSE : !shared || got == REFUSE);
    }
    assert_int_equal(verdict_of_layouts(layouts[2], 4, layouts[2]), IN_FULL); /* halves of rows */
    assert_int_equal(verdict_of_layouts(layouts[4], 1, layouts[4]), IN_FULL); /* odd and even */
}

RUN_TESTS(T(the_sum_is_rounded_before_the_residual),
          T(a_row_has_the_same_bits_in_any_buffer_fused_or_not),
          T(every_form_against_the_reference), T(every_overlap_of_every_pair_of_buffers),
          T(strided_overlaps))
