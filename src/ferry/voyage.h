/* One call on device buffers, tile after tile. A tile is the same stretch of each part. It is
 * loaded from the inputs, exchanged, and stored in the outputs.
 *
 * Work goes to the dock's streams only once the caller's have passed their events. So a wait for
 * those streams always ends, and ranks need no kernel that waits for another. */
#pragma once

#include "exec/series.h"
#include "exec/step.h"
#include "ferry/harbour.h"
#include "ferry/passes.h"
#include "prepare/prepare.h"
#include "prepare/streams.h"

typedef struct af_voyage af_voyage;

/* Does some work, and then sets the job to run, the next step, or both. */
typedef allfold_status af_leg_of_voyage(af_voyage *v);

struct af_voyage {
    af_series series;
    allfold_comm *comm;
    const af_job *job;
    af_context context;
    int stream_count, passed;
    bool awaits_streams; /* and so counts in af_device_wait_count */
    allfold_stream streams[AF_MOST_OPERANDS];
    void *events[AF_MOST_OPERANDS];

    af_leg_of_voyage *step; /* nullptr at the end */
    bool has_errand;
    allfold_call errand_call;
    af_job errand;

    af_harbour *harbour;
    af_dock *home;         /* on the device of the first stream */
    uint32_t is_remote[2]; /* by way and buffer: kernels at home cannot reach it */
    af_plan place;         /* only its rank and size */
    af_work work;          /* only its job, plan and parts */
    size_t longest, tile_length;
    uint64_t tile, tiles;

    /* Between devices: */
    bool is_direct;
    unsigned lends;
    uint8_t is_able;
};

/* ---- ferry.c ------------------------------------------------------------------------------- */

/* Has the call run on the host next, under the signature of the whole, and then `step`. */
allfold_status af_run_errand(af_voyage *v, allfold_call call, af_leg_of_voyage *step);

/* Sets the tiles so that one fits in `bytes`. With SIZE_MAX there is one. */
void af_cut_tiles(af_voyage *v, size_t bytes);

/* The first step of the way through pinned memory. */
af_leg_of_voyage af_go_by_host;

/* ---- direct.c ------------------------------------------------------------------------------ */

/* Fills in all but the lengths. */
allfold_status af_write_cards(af_voyage *v);

/* The step after the cards have been traded. */
af_leg_of_voyage af_go_directly;

/* ---- cargo.c ------------------------------------------------------------------------------- */

static inline const af_side *af_side_of(const af_voyage *v, af_way way) {
    return way == AF_OUTBOUND ? &v->job->in : &v->job->out;
}

/* The elements that a tile has in a part, and how far apart the parts lie in a slot. */
size_t af_tile_count(const af_voyage *v, af_way way, uint64_t tile, int part);
size_t af_tile_pitch(const af_voyage *v, uint64_t tile);

/* Whether tiles are whole rows. If not, RMSNorm waits for the last tile. */
bool af_rows_fit(const af_job *job);

/* Whether whoever folds a shard adds the residual for all. */
static inline bool af_owner_finishes(const af_voyage *v) {
    return v->is_direct && (v->job->call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS);
}

/* These add to the home dock's stream of their way. `pinned` is nullptr for its slot on the device.
 */
allfold_status af_load_tile(const af_voyage *v, uint64_t tile, char *pinned);
allfold_status af_store_tile(const af_voyage *v, uint64_t tile, char *pinned);

/* After the last store: does what is left, and waits for all of it. */
allfold_status af_unload(const af_voyage *v);
