/* Random calls, and each rank's own way of making them. */
#include "scenario.h"

typedef struct dice {
    uint64_t seed, rolls;
} dice;

static size_t roll(dice *d, size_t sides) {
    return ref_random(d->seed, d->rolls++) % sides;
}

static bool one_in(dice *d, size_t sides) {
    return roll(d, sides) == 0;
}

static void roll_reduction(scenario *s, dice *d) {
    do
        s->op = ALLFOLD_SUM + roll(d, ALLFOLD_XOR);
    while (!has_op(s->type, s->op));
    s->inputs = one_in(d, 3) ? 1 + (int)roll(d, 7) : 1;
    if (s->type <= ALLFOLD_F32 && one_in(d, 4))
        s->out_type = s->type == ALLFOLD_F64 ? ALLFOLD_F32 : ALLFOLD_F16 + roll(d, 2);
    if (s->kind == ALLFOLD_ALLREDUCE && ref_is_float(s->type) && s->columns) {
        s->residual = !one_in(d, 3);
        s->norm = !one_in(d, 3);
        s->f32_weight = one_in(d, 2);
        s->flags |= roll(d, 8) * ALLFOLD_RESIDUAL_ROW; /* and the two flags above it */
    }
}

static allfold_strides roll_strides(const scenario *s, dice *d, size_t length) {
    const bool any = s->inputs <= 1 && s->outputs <= 1 && !s->residual && !s->norm;
    switch (s->columns ? roll(d, any ? 5 : 3) : 0) {
    case 2:
        return (allfold_strides){s->columns + 1 + roll(d, 3), 1};
    case 3:
        return (allfold_strides){2 * s->columns + roll(d, 2), 2};
    case 4: /* transposed */
        return (allfold_strides){1, length / s->columns + roll(d, 2)};
    default:
        return (allfold_strides){};
    }
}

scenario scenario_random(const allfold_comm *comm, uint64_t seed, size_t bytes, char *lent) {
    const int size = allfold_size(comm);
    dice all = {seed, 0}, own = {ref_random(seed, 1000 + allfold_rank(comm)), 0};
    scenario s = {.seed = seed};
    s.kind = one_in(&all, 3) ? ALLFOLD_ALLREDUCE : ALLFOLD_ALLREDUCE + roll(&all, ALLFOLD_BARRIER);
    s.type = ALLFOLD_F64 + roll(&all, one_in(&all, 2) ? ALLFOLD_BF16 : ALLFOLD_BOOL);
    s.root = (int)roll(&all, size);
    const size_t parts = parted_in(s.kind) || parted_out(s.kind) ? size : 1;
    s.count =
        roll(&all, (bytes >> roll(&all, one_in(&all, 2) ? 2 : 16)) / ref_size(s.type) / parts + 2);
    if (parts > 1 && one_in(&all, 3)) {
        s.flags = ALLFOLD_UNEVEN;
    } else if (s.count && one_in(&all, 2)) {
        s.columns = 1 + roll(&all, one_in(&all, 2) ? s.count : af_min(s.count, 300));
        s.count -= s.count % s.columns;
    }
    if (reduces(s.kind))
        roll_reduction(&s, &all);

    s.memory = one_in(&own, 2) ? lent : nullptr;
    s.in_place = one_in(&own, 2);
    s.misaligned = one_in(&own, 3);
    s.nonblocking = one_in(&own, 4);
    s.accumulates = one_in(&own, 6);
    s.spaced_parts = one_in(&own, 2);
    s.outputs = one_in(&own, 5) ? 1 + (int)roll(&own, 3) : 1;
    s.aliasing = roll(&own, ALIASINGS);
    s.epilogue_stride = s.columns && one_in(&own, 4) ? s.columns + 2 : 0;
    s.in_strides = roll_strides(&s, &own, s.count * parts);
    s.out_strides = roll_strides(&s, &own, s.count * parts);
    return s;
}
