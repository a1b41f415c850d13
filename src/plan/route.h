/* A route is the plan of a collective that spans hosts: one rank's legs for one tile. It depends on
 * no count, type or link.
 *
 * All ranks number the phases alike. In a phase, a rank waits for the transfers that are due,
 * copies and folds, and then starts that phase's transfers. Each pair of ranks has a stream in each
 * direction, and both ends start its transfers in the same order.
 *
 * A tile has `parts` parts. In a collective whose buffers have a part for each rank, it takes the
 * same stretch of each. Otherwise it is one stretch, cut into parts, and a leg may cover several.
 */
#pragma once

#include "join/layout.h"
#include "plan/plan.h"

enum { AF_MOST_PHASES = 2 * AF_MOST_LEVELS + 4 };

/* Scratch memory has a pool for each type that an element can have on its way. */
typedef enum af_store {
    AF_RAW,  /* as it is offered */
    AF_WIDE, /* a partial result, in the accumulator type */
    AF_DONE, /* a result */
    AF_POOLS,
    AF_IN = AF_POOLS,
    AF_OUT
} af_store;

typedef struct af_operand {
    uint32_t store : 3;
    uint32_t index : 29; /* in a pool: where the leg's first part lies, counted in parts */
} af_operand;

typedef enum af_action {
    AF_COPY,
    AF_JOIN, /* the tree over the sources, which have one type; finished if it makes a result */
    AF_SEND,
    AF_RECEIVE
} af_action;

/* A transfer of no parts is a greeting: the call's signature, which only the first tile carries.
 * One comes before all else on each stream. */
typedef struct af_leg {
    uint8_t action, phase;
    uint8_t due; /* of a transfer: the phase that needs it finished */
    int peer;
    int part, parts;
    int operands, operand_count; /* in af_route.operands: the sources, then the destination */
} af_leg;

typedef struct af_itinerary {
    uint8_t kind, algorithm;
    bool widens; /* AF_RAW is narrower than AF_WIDE */
    int root;
    int rails; /* how many ranks of a host share its traffic with other hosts */
} af_itinerary;

typedef struct af_route {
    af_itinerary itinerary;
    int parts, phases;
    int pools[AF_POOLS]; /* in parts */
    int most_operands;   /* of a leg */
    int starts[AF_MOST_PHASES + 1];
    af_leg *legs;
    af_operand *operands;
} af_route;

/* For two or more hosts. For free(); nullptr, with a message, if memory ran out. */
af_route *af_route_build(const af_layout *layout, int rank, af_itinerary itinerary);

/* Whether the algorithm can run this kind of call. AF_DIRECT runs all. */
bool af_route_exists(allfold_kind kind, af_algorithm algorithm, bool uneven);

/* How many parts each rail has, if the buffers have none of their own. */
static inline int af_shards_of(const af_layout *layout, af_algorithm algorithm) {
    return algorithm == AF_DOUBLING  ? 1
           : algorithm == AF_HALVING ? 1 << layout->levels
                                     : layout->hosts;
}

/* Where each part has one giver and one taker, direct exchange needs no agents. */
static inline bool af_goes_in_pairs(allfold_kind kind, af_algorithm algorithm) {
    return algorithm == AF_DIRECT && kind >= ALLFOLD_GATHER;
}

/* ---- The pipeline -------------------------------------------------------------------------- */

/* Several tiles are under way at once, evenly spread over the phases, so that one is folded while
 * others travel. All ranks take the same turns. Tile t may use the scratch memory of t - depth. */
enum { AF_MOST_DEPTH = 4 };

typedef struct af_pipeline {
    uint64_t tiles;
    int phases, depth;
    uint64_t oldest;         /* the first tile that has not ended */
    int next[AF_MOST_DEPTH]; /* the phase that comes next, at tile % depth */
} af_pipeline;

/* The tile whose turn it is, while oldest < tiles. */
static inline uint64_t af_pipeline_turn(const af_pipeline *p) {
    uint64_t turn = p->oldest;
    int earliest = INT32_MAX;
    for (int i = 0; i < p->depth && p->oldest + i < p->tiles; i++) {
        const int time = i * p->phases + p->next[(p->oldest + i) % p->depth] * p->depth;
        if (time <= earliest) {
            earliest = time;
            turn = p->oldest + i;
        }
    }
    return turn;
}

static inline void af_pipeline_step(af_pipeline *p, uint64_t tile) {
    if (++p->next[tile % p->depth] == p->phases) {
        p->next[tile % p->depth] = 0;
        p->oldest++;
    }
}
