/* The shared-memory link for collectives. Each rank has in the channel:
 *
 *  - Two notices, used by odd and even calls. A notice holds the call's signature and, if the call
 *    is small, its data. Every call reads all ranks' notices, so whoever writes notice n + 2 knows
 *    that all have finished with notice n.
 *  - A ring of AF_RING positions. A position holds one slot for each rank, and one for all.
 *  - Two counters of tiles, which run on from call to call: those that the rank has offered, and
 *    those whose offers it has taken. Tile t uses position t % AF_RING, once all ranks have taken
 *    tile t - AF_RING.
 *
 * Writing to a cache line is cheapest for the core that read it last. So a reply goes into the slot
 * that carried the offer, and after a tile of mutual offers without replies each pair of ranks
 * swaps its two slots. Two ranks also swap the room for long data in their notices. Flags are not
 * swapped: polling would take the line away before it is written.
 */
#pragma once

#include "link/roster.h"
#include "link/signature.h"

enum {
    AF_RING = 4,
    AF_TINY_BYTES = 32,        /* share a cache line with the signature, in place of its detail */
    AF_SHORT_BYTES = 512,      /* follow the notice, and are fetched while waiting for it */
    AF_CARRY_BYTES = 32 * 1024 /* the most data that a notice carries */
};

/* Bits of af_notice.lends: the buffers that peers are to use directly, and not through slots. */
enum { AF_LENDS_IN = 1, AF_LENDS_OUT = 2, AF_LENDS_NORMED = 4 };

/* In an uneven call, a rank declares one of these for each peer, in elements. */
typedef struct af_flow {
    uint64_t sends, expects;
    uint64_t offset; /* of what is sent, in the input */
} af_flow;

typedef struct af_notice {
    alignas(AF_APART) _Atomic uint64_t sequence;
    af_headline headline;
    uint64_t lends;
    union {
        af_detail detail;
        char tiny[AF_TINY_BYTES];
    };

    union {
        char payload[AF_SHORT_BYTES]; /* of a carried call */
        struct {
            af_place in, out, normed;
            uint64_t longest; /* uneven: the longest of the rank's parts */
            uint64_t balance; /* uneven: a hash of its flows; all add up to zero if they agree */
        };
    };
} af_notice;

typedef struct af_counters {
    alignas(AF_APART) _Atomic uint64_t offered;
    _Atomic uint64_t taken;
    alignas(AF_APART) _Atomic uint64_t finished; /* the last call that the rank completed */
} af_counters;

/* What every call reads. The stations lie side by side, so that a rank needs few page tables to see
 * them all, and each on a page of its own, so that it can lie on its rank's NUMA node. */
typedef struct af_station {
    af_counters counters;
    af_notice notices[2];
} af_station;

/* The shape of a channel, which depends only on the number of ranks. After the stations comes a
 * depot for each rank: room for the long data of its two notices, and its ring. */
typedef struct af_geometry {
    size_t station_bytes, carry_bytes, slot_bytes, post_bytes, position_bytes, depot_bytes;
} af_geometry;

af_geometry af_geometry_for(int size);

static inline size_t af_channel_bytes(int size) {
    const af_geometry shape = af_geometry_for(size);
    return size * (shape.station_bytes + shape.depot_bytes);
}

/* One rank's end. */
typedef struct af_channel {
    af_roster *roster;
    char *stations, *depots;
    af_geometry shape;
    int rank, size;
    uint64_t sequence;               /* of the current or last call, from 1 */
    uint64_t tiles;                  /* those of earlier calls */
    unsigned swapped;                /* a bit for each position, at the start of the call */
    uint64_t all_offered, all_taken; /* lower bounds, which save reading the peers' counters */
} af_channel;

void af_channel_open(af_channel *channel, af_roster *roster, char *memory);

static inline af_station *af_station_of(const af_channel *channel, int rank) {
    return (af_station *)(channel->stations + rank * channel->shape.station_bytes);
}

static inline char *af_depot_of(const af_channel *channel, int rank) {
    return channel->depots + rank * channel->shape.depot_bytes;
}

static inline af_counters *af_counters_of(const af_channel *channel, int rank) {
    return &af_station_of(channel, rank)->counters;
}

static inline af_notice *af_notice_of(const af_channel *channel, int rank) {
    return &af_station_of(channel, rank)->notices[channel->sequence & 1];
}

/* Where a rank's notice carries `bytes` of data. `detailed`: the signature has a detail. */
static inline char *af_carriage(const af_channel *channel, int rank, size_t bytes, bool detailed) {
    if (bytes <= AF_SHORT_BYTES) {
        af_notice *notice = af_notice_of(channel, rank);
        return bytes <= AF_TINY_BYTES && !detailed ? notice->tiny : notice->payload;
    }
    if (channel->size == 2)
        rank ^= (int)(channel->sequence >> 1 & 1);
    return af_depot_of(channel, rank) + (channel->sequence & 1) * channel->shape.carry_bytes;
}

/* Carried parts lie in this order: the next rank's first, and the sender's own last. Between two
 * ranks, both directions then use the same cache lines. */
static inline size_t af_carried_index(const af_channel *channel, int from, int to) {
    return to > from ? to - from - 1 : to - from - 1 + channel->size;
}

/* A rank's flows, which follow `balance` if they fit in the notice. */
static inline af_flow *af_flows(const af_channel *channel, int rank) {
    const size_t skip =
        offsetof(af_notice, balance) + sizeof(uint64_t) - offsetof(af_notice, payload);
    return (af_flow *)(af_carriage(channel, rank, skip + channel->size * sizeof(af_flow), true) +
                       skip);
}

static inline bool af_has_arrived(const af_channel *channel, const af_notice *notice) {
    return af_observe(&notice->sequence) == channel->sequence;
}

/* Publishes this rank's notice, or one of its counters. */
static inline void af_channel_publish(af_channel *channel, _Atomic uint64_t *word, uint64_t value) {
    af_publish(word, value);
    af_bell_ring(&channel->roster->self->bell);
}

/* A position of the ring, as one tile uses it. */
typedef struct af_position {
    size_t offset;
    bool swapped;
} af_position;

/* `tile` counts within the call. `swaps`: the call's tiles are mutual. */
static inline af_position af_position_of(const af_channel *channel, uint64_t tile, bool swaps) {
    unsigned index = (channel->tiles + tile) % AF_RING;
    return (af_position){2 * channel->shape.carry_bytes + index * channel->shape.position_bytes,
                         ((channel->swapped >> index) ^ (swaps & (tile / AF_RING))) & 1};
}

/* The slot for what `from` offers `to`, and for the reply. */
static inline char *af_pair_slot(const af_channel *channel, af_position at, int from, int to) {
    return af_depot_of(channel, at.swapped ? to : from) + at.offset +
           (at.swapped ? from : to) * channel->shape.slot_bytes;
}

/* The slot for what `from` offers everyone. */
static inline char *af_post_slot(const af_channel *channel, af_position at, int from) {
    if (channel->size == 2)
        return af_pair_slot(channel, at, from, 1 - from);
    return af_depot_of(channel, from) + at.offset + channel->size * channel->shape.slot_bytes;
}

/* Whether all peers have offered, or taken, the first `tiles` tiles of the channel's life. If not,
 * these set `awaited` to a rank that has not. */
bool af_all_offered(af_channel *channel, uint64_t tiles, int *awaited);
bool af_all_taken(af_channel *channel, uint64_t tiles, int *awaited);

/* Whose bell to sleep on when `first` is the lowest rank that has not arrived. It is any late rank,
 * or else ranks that come in order would wake every sleeper, each time. */
int af_latecomer(const af_channel *channel, int first);

void af_channel_end_tiles(af_channel *channel, uint64_t tiles, bool swaps);

/* Ends the call, which used `tiles` tiles. */
static inline void af_channel_finish(af_channel *channel, uint64_t tiles, bool swaps) {
    if (tiles)
        af_channel_end_tiles(channel, tiles, swaps);
    af_publish(&af_counters_of(channel, channel->rank)->finished, channel->sequence);
}

/* An error if a rank is gone or has failed without having finished the current call. */
allfold_status af_channel_check_peers(const af_channel *channel, const char *doing);
