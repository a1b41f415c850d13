/* What each algorithm between hosts is expected to cost. All inputs are the same on all ranks, so
 * they choose alike. The figures are fixed, and no choice changes a result. */
#pragma once

#include "plan/route.h"

/* In nanoseconds. */
typedef struct af_prices {
    double latency;      /* of a message, one way */
    double message;      /* of sending and receiving one, in the caller */
    double wire_byte;    /* of a host's link */
    double core_byte;    /* of moving a byte to or from the link, in the caller */
    double kept_byte;    /* of taking a byte from it into scratch memory, and folding that */
    double tile_message; /* not a price: the bytes that a tile's messages should have */
    bool overlaps; /* bytes travel while the caller folds, so several tiles should be under way */
} af_prices;

extern const af_prices af_tcp_prices, af_loopback_prices, af_ucx_prices, af_simulated_prices;

typedef struct af_demand {
    allfold_kind kind;
    int root;
    bool uneven;
    size_t count;               /* of the longest part, or of the whole if it has no parts */
    size_t raw_size, wide_size; /* of an element: see af_store */
} af_demand;

typedef struct af_estimate {
    af_itinerary itinerary;
    double steps, messages; /* on the longest path, and of the busiest agent */
    double bytes;           /* that the busiest host sends or receives */
    double nanoseconds;
    size_t tile_length; /* elements of the tile, or of each of its parts if the kind has parts */
    int depth;
} af_estimate;

/* The cheapest way, among those of the algorithm `forced` if it has one for this demand. */
af_estimate af_model_choose(const af_layout *layout, const af_prices *prices, af_demand demand,
                            af_algorithm forced);
