/* Turns a call into launches of the collective kernel: the plan that the CPU would run, with the
 * element ranges of each tile. */
#pragma once

#include "exec/step.h"
#include "stream_ordered/workspace.h"

typedef struct af_device_schedule {
    const af_job *job;
    af_recipe recipe;
    af_plan ranks; /* only its rank and size */
    af_work work;  /* only its job, plan and parts */
    size_t part_offsets[2 * AF_MAX_DEVICE_RANKS];
    size_t unit_length; /* tiles and chunks are multiples of this */
    size_t tile_length; /* in each part */
    uint64_t tile_count;
    bool has_separate_norm; /* a row does not fit in a slot, so RMSNorm follows the last tile */
    af_collective_tile tile;
} af_device_schedule;

/* Chooses the algorithm, the parts and the kernel, and compiles that if it is new. */
allfold_status af_init_device_schedule(af_device_schedule *schedule, const af_job *job,
                                       const allfold_comm *comm, bool compiles);

/* `max_part_length` is that of any rank. */
void af_split_into_tiles(af_device_schedule *schedule, const af_workspace *workspace,
                         size_t max_part_length, bool spins);

/* Fills in the steps of `schedule->tile`. */
allfold_status af_load_tile_steps(af_device_schedule *schedule, af_lane *lane, uint64_t tile_index);
