#include "exec/lane.h"

#include <string.h>

af_lane *af_lane_allocate(int size) {
    const size_t operands = size + AF_MOST_BUFFERS;
    const size_t bytes = sizeof(af_lane) + size * (sizeof(af_window) + 2 * sizeof(size_t)) +
                         2 * operands * sizeof(void *);
    af_lane *lane = af_allocate_lines(bytes);
    if (!lane)
        return nullptr;
    memset(lane, 0, bytes);
    lane->windows = (af_window *)(lane + 1);
    lane->offsets = (size_t *)(lane->windows + size);
    lane->sources = (const void **)(lane->offsets + size + size);
    lane->destinations = (void **)(lane->sources + operands);
    return lane;
}

void af_lane_destroy(af_lane *lane) {
    if (!lane)
        return;
    for (size_t kind = 0; kind < AF_LENGTH(lane->plans); kind++) {
        free(lane->plans[kind][0]);
        free(lane->plans[kind][1]);
    }
    af_view_close(&lane->view);
    af_segment_leave(&lane->segment);
    free(lane);
}

const af_plan *af_lane_build_plan(af_lane *lane, af_recipe recipe) {
    af_plan **plan = &lane->plans[recipe.kind][recipe.algorithm == AF_SHARDED];
    if (!*plan)
        *plan = af_plan_allocate(lane->channel.rank, lane->channel.size);
    if (*plan)
        af_plan_build(*plan, recipe);
    return *plan;
}
