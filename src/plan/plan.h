/* A plan is one rank's steps for one tile of a collective. It depends on no count, type or link.
 *
 * A buffer is cut into one part for each rank, or else is the same part under every number. A step
 * works on the tile's stretch of one part. The steps fall into three stages, and a stage starts
 * when all ranks have done the one before it:
 *
 *     OFFER     from the inputs, mostly into slots
 *     TAKE      from slots into the outputs, and into replies
 *     COLLECT   from replies into the outputs
 */
#pragma once

#include "plan/shape.h"

typedef enum af_space {
    AF_INPUT,      /* this rank's inputs, of which there may be several */
    AF_OUTPUT,     /* and its outputs */
    AF_TO,         /* what this rank offers `peer` */
    AF_FROM,       /* what `peer` offered this rank */
    AF_TO_ALL,     /* what this rank offers everyone */
    AF_FROM_ALL,   /* what `peer` offered everyone */
    AF_REPLY_TO,   /* a result for `peer`; it may be the memory of AF_FROM */
    AF_REPLY_FROM, /* a result from `peer`; it may be the memory of AF_TO */
    AF_STAGED      /* in no plan: the dense memory that a route reads or writes */
} af_space;

typedef struct af_slot {
    af_space space;
    int peer;
} af_slot;

typedef enum af_verb {
    AF_MOVE,    /* one source, whose bits are kept */
    AF_PREFOLD, /* this rank's inputs, left unrounded */
    AF_FOLD     /* the tree over the sources in their order, finished and rounded */
} af_verb;

typedef struct af_step {
    af_verb verb;
    int part;
    af_space measure; /* AF_INPUT or AF_OUTPUT: the buffer whose part gives the length */
    int source_count, destination_count;
    const af_slot *slots; /* the sources, then the destinations, AF_OUTPUT last */
} af_step;

typedef enum af_stage { AF_OFFER, AF_TAKE, AF_COLLECT, AF_STAGES } af_stage;

typedef enum af_algorithm {
    AF_AUTOMATIC,
    AF_FULL,     /* whoever needs the result folds all of it: one synchronisation */
    AF_SHARDED,  /* rank r folds part r and hands it out: two, but each element folds once */
    AF_DIRECT,   /* each rank takes what is meant for it, or between hosts for its shard */
    AF_DOUBLING, /* these two are for routes: see route.c */
    AF_HALVING,
    AF_ALGORITHMS
} af_algorithm;

extern const char *const af_algorithm_names[AF_ALGORITHMS];

typedef struct af_recipe {
    uint8_t kind, algorithm;
    bool prefolds; /* the inputs cannot be offered as they are */
    int root;
} af_recipe;

typedef struct af_plan {
    af_recipe recipe;
    int rank, size;
    int starts[AF_STAGES + 1];       /* of each stage, in `steps` */
    bool has_replies;                /* on any rank */
    bool is_mutual;                  /* all ranks offer and take alike, and there are no replies */
    bool offers_to_all;              /* on any rank */
    bool makes_offers, takes_offers; /* on this rank */
    af_step *steps;
    af_slot *slots;
    int step_count, slot_count;
} af_plan;

/* Room for any plan of this rank, for free(). */
af_plan *af_plan_allocate(int rank, int size);
void af_plan_build(af_plan *plan, af_recipe recipe);

static inline bool af_stage_is_empty(const af_plan *plan, af_stage stage) {
    return plan->starts[stage] == plan->starts[stage + 1];
}

/* For a call whose count makes `bytes`. All ranks pass the same.
 *
 * In full, a rank reads size - 1 peers' whole inputs, against twice its own length when sharded.
 * That is worth it while it costs less than the second synchronisation, which is a cache miss
 * between cores, but a round of context switches when ranks share them. In a reduce, only the root
 * reads. */
static inline af_algorithm af_algorithm_for(allfold_kind kind, int size, size_t bytes,
                                            af_algorithm forced, bool crowded) {
    if (kind != ALLFOLD_ALLREDUCE && kind != ALLFOLD_REDUCE)
        return AF_DIRECT;
    if (size == 1 || forced)
        return size == 1 ? AF_FULL : forced;
    const size_t longest = crowded && kind == ALLFOLD_REDUCE ? 64 * AF_KIB : 16 * AF_KIB;
    const size_t budget = crowded || size == 2 ? 512 * AF_KIB : 8 * AF_KIB; /* for all inputs */
    return bytes <= AF_LINE || (bytes <= longest && bytes * size <= budget) ? AF_FULL : AF_SHARDED;
}
