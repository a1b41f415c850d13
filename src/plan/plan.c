#include "plan/plan.h"

#include "base/sys.h"

const char *const af_algorithm_names[AF_ALGORITHMS] = {"auto",   "full",     "sharded",
                                                       "direct", "doubling", "halving"};

af_plan *af_plan_allocate(int rank, int size) {
    const size_t steps = 2 * size + 1, slots = 6 * size + 3; /* the sharded all-reduce is largest */
    af_plan *plan =
        af_allocate(1, sizeof *plan + steps * sizeof(af_step) + slots * sizeof(af_slot));
    if (plan) {
        plan->rank = rank;
        plan->size = size;
        plan->steps = (af_step *)(plan + 1);
        plan->slots = (af_slot *)(plan->steps + steps);
    }
    return plan;
}

/* ---- Writing steps ------------------------------------------------------------------------- */

static void step(af_plan *p, af_stage stage, af_verb verb, af_space measure, int part) {
    p->steps[p->step_count++] = (af_step){
        .verb = verb, .part = part, .measure = measure, .slots = p->slots + p->slot_count};
    for (int later = (int)stage + 1; later <= AF_STAGES; later++)
        p->starts[later] = p->step_count;
}

static void from(af_plan *p, af_space space, int peer) {
    p->slots[p->slot_count++] = (af_slot){space, peer};
    p->steps[p->step_count - 1].source_count++;
    p->takes_offers |= space == AF_FROM || space == AF_FROM_ALL;
}

static void to(af_plan *p, af_space space, int peer) {
    p->slots[p->slot_count++] = (af_slot){space, peer};
    p->steps[p->step_count - 1].destination_count++;
}

static void offer(af_plan *p, int part, af_space space, int peer) {
    step(p, AF_OFFER, p->recipe.prefolds ? AF_PREFOLD : AF_MOVE, AF_INPUT, part);
    from(p, AF_INPUT, p->rank);
    to(p, space, peer);
    p->makes_offers = true;
}

static void deliver(af_plan *p, af_stage stage, af_space space, int peer, int part) {
    step(p, stage, AF_MOVE, AF_OUTPUT, part);
    from(p, space, peer);
    to(p, AF_OUTPUT, p->rank);
}

/* Opens the fold over all ranks. This rank's operand needs a slot only if it was prefolded. */
static void fold_offers(af_plan *p, af_space space) {
    step(p, AF_TAKE, AF_FOLD, AF_INPUT, p->rank);
    for (int peer = 0; peer < p->size; peer++)
        from(p, peer == p->rank && !p->recipe.prefolds ? AF_INPUT : space, peer);
}

/* The i-th peer, for 0 < i < size. Each rank starts at its neighbour, which spreads the traffic. */
static int nth_peer(const af_plan *p, int i) {
    return (p->rank + i) % p->size;
}

static void offer_parts(af_plan *p) {
    for (int i = p->recipe.prefolds ? 0 : 1; i < p->size; i++)
        offer(p, nth_peer(p, i), AF_TO, nth_peer(p, i));
}

/* ---- The algorithms ------------------------------------------------------------------------ */

static bool needs_result(const af_plan *p, int rank) {
    return p->recipe.kind != ALLFOLD_REDUCE || rank == p->recipe.root;
}

static void reduce_alone(af_plan *p) {
    step(p, AF_TAKE, AF_FOLD, AF_INPUT, 0);
    from(p, AF_INPUT, 0);
    to(p, AF_OUTPUT, 0);
}

static void reduce_in_full(af_plan *p) {
    p->offers_to_all = true;
    if (p->recipe.kind == ALLFOLD_ALLREDUCE || p->rank != p->recipe.root || p->recipe.prefolds)
        offer(p, p->rank, AF_TO_ALL, p->rank);
    if (needs_result(p, p->rank)) {
        fold_offers(p, AF_FROM_ALL);
        to(p, AF_OUTPUT, p->rank);
    }
}

static void reduce_sharded(af_plan *p) {
    p->has_replies = true;
    offer_parts(p);
    fold_offers(p, AF_FROM);
    for (int i = 1; i < p->size; i++)
        if (needs_result(p, nth_peer(p, i)))
            to(p, AF_REPLY_TO, nth_peer(p, i));
    if (!needs_result(p, p->rank))
        return;
    to(p, AF_OUTPUT, p->rank);
    for (int i = 1; i < p->size; i++)
        deliver(p, AF_COLLECT, AF_REPLY_FROM, nth_peer(p, i), nth_peer(p, i));
}

static void reduce_scatter(af_plan *p) {
    offer_parts(p);
    fold_offers(p, AF_FROM);
    to(p, AF_OUTPUT, p->rank);
}

/* Every rank's input, or only the root's, goes to every rank, or only to the root. */
static void spread(af_plan *p, bool from_root, bool to_root) {
    const int root = p->recipe.root;
    const bool gives = !from_root || p->rank == root, gets = !to_root || p->rank == root;
    p->offers_to_all = true;
    if (gives && p->size > 1 && !(to_root && gets))
        offer(p, p->rank, AF_TO_ALL, p->rank);
    if (gives && gets) /* the root of a gather has nothing else to do until the offers come */
        deliver(p, to_root ? AF_OFFER : AF_TAKE, AF_INPUT, p->rank, p->rank);
    for (int i = 1; gets && i < p->size; i++)
        if (!from_root || nth_peer(p, i) == root)
            deliver(p, AF_TAKE, AF_FROM_ALL, nth_peer(p, i), nth_peer(p, i));
}

/* Part r of every rank's input, or of only the root's, goes to rank r. */
static void exchange(af_plan *p, bool from_root) {
    const int root = p->recipe.root;
    if (!from_root || p->rank == root) {
        offer_parts(p);
        deliver(p, AF_TAKE, AF_INPUT, p->rank, p->rank);
    }
    for (int i = 1; i < p->size; i++)
        if (!from_root || nth_peer(p, i) == root)
            deliver(p, AF_TAKE, AF_FROM, nth_peer(p, i), nth_peer(p, i));
}

void af_plan_build(af_plan *p, af_recipe recipe) {
    *p = (af_plan){
        .recipe = recipe, .rank = p->rank, .size = p->size, .steps = p->steps, .slots = p->slots};
    switch (recipe.kind) {
    case ALLFOLD_ALLREDUCE:
    case ALLFOLD_REDUCE:
    case ALLFOLD_REDUCE_SCATTER:
        if (p->size == 1)
            reduce_alone(p);
        else if (recipe.kind == ALLFOLD_REDUCE_SCATTER)
            reduce_scatter(p);
        else if (recipe.algorithm == AF_SHARDED)
            reduce_sharded(p);
        else
            reduce_in_full(p);
        break;
    case ALLFOLD_ALLGATHER:
    case ALLFOLD_BROADCAST:
    case ALLFOLD_GATHER:
        spread(p, recipe.kind == ALLFOLD_BROADCAST, recipe.kind == ALLFOLD_GATHER);
        break;
    case ALLFOLD_SCATTER:
    case ALLFOLD_ALLTOALL:
        exchange(p, recipe.kind == ALLFOLD_SCATTER);
        break;
    default: /* a barrier is its signatures alone */
        break;
    }
    const af_shape shape = af_shape_of(recipe.kind);
    p->is_mutual = !p->has_replies && !shape.root_in && !shape.root_out;
}
