/* One job's way along a route, tile after tile.
 *
 * A route knows only dense inputs and outputs. Where the caller's are strided, several, or have an
 * epilogue, a tile is staged: it is put together before its first phase, or handed out after its
 * last, by the same steps as on one host.
 */
#pragma once

#include "exec/step.h"
#include "link/mesh.h"
#include "plan/model.h"

/* The scratch memory of a tile that is under way. */
typedef struct af_frame {
    char *stores[AF_OUT + 1]; /* nullptr for a side that is not staged */
    af_transfer *transfers;   /* one for each leg */
    int pending[AF_MOST_PHASES];
    size_t first, length; /* of the tile, in elements */
    size_t each;          /* the most that a part of it has */
} af_frame;

/* Starts zeroed, and keeps its memory from trip to trip. */
typedef struct af_trip {
    af_mesh *mesh;
    const af_route *route;
    af_work work;
    af_pipeline pipeline;
    size_t longest, tile_length;
    size_t sizes[AF_OUT + 1]; /* of an element in each store */
    af_fold folds[2][2];      /* by whether the sources are AF_WIDE, and whether the result is */
    af_frame frames[AF_MOST_DEPTH];
    bool timed;
    int64_t working; /* in folds and copies, if timed */

    char *memory;
    size_t capacity;
} af_trip;

/* What the model needs to know of a job whose longest part has `longest` elements. */
af_demand af_demand_of(const af_job *job, size_t longest);

/* `work` has its job, its parts, and room for the operands of any leg. */
allfold_status af_trip_begin(af_trip *trip, const af_work *work, const af_route *route,
                             const af_estimate *estimate, size_t longest);

/* Never waits, and does at most one phase of one tile. Needs the standard floating-point mode. */
allfold_status af_trip_advance(af_trip *trip, bool *moved);

static inline bool af_trip_has_ended(const af_trip *trip) {
    return trip->pipeline.oldest == trip->pipeline.tiles && !trip->mesh->busy_count;
}
