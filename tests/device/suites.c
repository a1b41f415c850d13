/* Sets of collectives on device buffers that are checked against the reference. */
#include "suites.h"

#include "devices.h"

const char *device_layout = "0";
unsigned extra_flags;
allfold_status (*run_call)(allfold_comm *comm, const allfold_call *call);

allfold_stream create_rank_stream(const allfold_comm *comm) {
    return test_stream(device_layout[allfold_rank(comm) % strlen(device_layout)] - '0');
}

void run_scenario_on(allfold_comm *comm, const allfold_stream *stream, scenario s) {
    s.streams = stream, s.stream_count = 1;
    s.flags |= extra_flags;
    s.run = run_call;
    scenario_run(comm, s);
}

void check_every_collective(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const size_t counts[] = {0, 1, 1021, 40003};
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_BARRIER; kind++)
        for (size_t i = 0; i < 2 * AF_LENGTH(counts); i++)
            run_scenario_on(comm, &stream,
                            (scenario){i, kind, ALLFOLD_F32, .op = ALLFOLD_SUM,
                                       .count = counts[i / 2], .root = (int)i % allfold_size(comm),
                                       .in_place = i % 2});
}

/* Rows of one round and of many, of odd length, and longer than a slot. */
void check_epilogues(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const size_t shapes[][2] = {{37, 8}, {5, 129}, {9, 2056}, {2, 20480}};
    for (unsigned i = 0; i < 6 * AF_LENGTH(shapes); i++)
        run_scenario_on(
            comm, &stream,
            (scenario){i, ALLFOLD_ALLREDUCE, ALLFOLD_F64 + i / 4 % 4, .op = ALLFOLD_SUM,
                       .count = shapes[i % 4][0] * shapes[i % 4][1], .columns = shapes[i % 4][1],
                       .flags = i * 5 / 3 % 8 * ALLFOLD_RESIDUAL_ROW, .residual = i % 7 != 0,
                       .norm = true, .f32_weight = i % 3 == 0, .in_place = i % 5 == 0,
                       .aliasing = (i + allfold_rank(comm)) % ALIASINGS});
}

/* Few types, since each costs a compilation. */
void check_random_calls(allfold_comm *comm) {
    const allfold_stream stream = create_rank_stream(comm);
    const uint64_t first = (uint64_t)allfold_size(comm) << 40 | (uint64_t)device_layout[0] << 32 |
                           strlen(device_layout) << 24;
    for (uint64_t seed = first, made = 0; made < scale_count(60); seed++) {
        const scenario s = scenario_random(comm, seed, 150 << 10, nullptr);
        if (reduces(s.kind) &&
            !(s.op == ALLFOLD_SUM && (s.type == ALLFOLD_F32 || s.type == ALLFOLD_BF16)) &&
            !(s.op == ALLFOLD_AVG && s.type == ALLFOLD_I16))
            continue;
        if (!reduces(s.kind) && seed % 8)
            continue;
        run_scenario_on(comm, &stream, s);
        made++;
    }
}
