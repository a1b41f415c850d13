/* A channel, with what one thread needs to run jobs over it. A communicator has one lane, or one
 * for each thread that may take part. Large jobs are cut among the lanes. */
#pragma once

#include "exec/step.h"
#include "link/segment.h"

typedef struct af_lane {
    af_channel channel;
    af_segment segment; /* unused in the first lane, which lies in the communicator's */
    af_view view;
    af_plan *plans[ALLFOLD_BARRIER + 1][2]; /* by kind, and by whether sharded; made when needed */

    af_window *windows;
    size_t *offsets; /* of uneven parts that lie end to end: inputs, then outputs */
    const void **sources;
    void **destinations;
} af_lane;

/* Its channel is still to be opened. */
af_lane *af_lane_allocate(int size);
void af_lane_destroy(af_lane *lane);

const af_plan *af_lane_build_plan(af_lane *lane, af_recipe recipe);

/* nullptr, with a message, if memory ran out. */
static inline const af_plan *af_lane_plan(af_lane *lane, af_recipe recipe) {
    const af_plan *plan = lane->plans[recipe.kind][recipe.algorithm == AF_SHARDED];
    if (AF_LIKELY(plan && plan->recipe.root == recipe.root &&
                  plan->recipe.prefolds == recipe.prefolds))
        return plan;
    return af_lane_build_plan(lane, recipe);
}
