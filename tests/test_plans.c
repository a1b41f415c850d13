/* Runs all ranks' plans on symbols, and proves that each output is the contract's expression and
 * that no slot is read before an earlier stage has written it, or written twice. */
#include "harness.h"
#include "plan/plan.h"
#include "symbols.h"

typedef struct cell {
    symbol value;
    af_stage written;
} cell;

typedef struct world {
    af_recipe recipe;
    int size;
    bool parted_in, parted_out;
    cell *offers, *replies, *posts, *outputs; /* [from][to], but [rank] and [rank][part] */
    symbol *operands;
} world;

static cell *cell_of(const world *w, int rank, af_slot slot, int part) {
    const size_t size = w->size, out = rank * size + slot.peer, back = slot.peer * size + rank;
    switch (slot.space) {
    case AF_TO:
    case AF_FROM:
        return &w->offers[slot.space == AF_TO ? out : back];
    case AF_REPLY_TO:
    case AF_REPLY_FROM:
        return &w->replies[slot.space == AF_REPLY_TO ? out : back];
    case AF_TO_ALL:
    case AF_FROM_ALL:
        return &w->posts[slot.peer];
    default:
        return &w->outputs[rank * size + (w->parted_out ? part : 0)];
    }
}

static void run_step(world *w, int rank, af_stage stage, const af_step *step) {
    for (int i = 0; i < step->source_count; i++) {
        if (step->slots[i].space == AF_INPUT) {
            w->operands[i] = leaf(rank, w->parted_in ? step->part : 0);
            continue;
        }
        const cell *source = cell_of(w, rank, step->slots[i], step->part);
        CHECK(source->value && source->written < stage);
        w->operands[i] = source->value;
    }
    CHECK(step->source_count == 1 || step->verb == AF_FOLD);
    const symbol value = tree(w->operands, step->source_count);
    for (int i = 0; i < step->destination_count; i++) {
        cell *destination = cell_of(w, rank, step->slots[step->source_count + i], step->part);
        CHECK(!destination->value);
        *destination = (cell){value, stage};
    }
}

static symbol wanted(const world *w, int rank, int part, const symbol *sums) {
    const allfold_kind kind = w->recipe.kind;
    if ((kind == ALLFOLD_REDUCE || kind == ALLFOLD_GATHER) && rank != w->recipe.root)
        return 0;
    if (kind <= ALLFOLD_REDUCE_SCATTER)
        return sums[kind == ALLFOLD_REDUCE_SCATTER ? rank : part];
    bool from_root = kind == ALLFOLD_BROADCAST || kind == ALLFOLD_SCATTER;
    return leaf(from_root ? w->recipe.root : part, w->parted_in ? rank : 0);
}

static void prove(af_recipe recipe, int size) {
    const allfold_kind kind = recipe.kind;
    const bool sharded = recipe.algorithm == AF_SHARDED;
    const size_t square = (size_t)size * size;
    cell *cells = allocate((3 * square + size) * sizeof *cells);
    symbol *symbols = allocate(2 * sizeof(symbol) * size), *sums = symbols + size;
    world w = {recipe,
               size,
               sharded || kind == ALLFOLD_REDUCE_SCATTER || kind >= ALLFOLD_SCATTER,
               sharded || kind == ALLFOLD_ALLGATHER || kind == ALLFOLD_GATHER ||
                   kind == ALLFOLD_ALLTOALL,
               cells,
               cells + square,
               cells + 3 * square,
               cells + 2 * square,
               symbols};
    for (af_stage stage = AF_OFFER; stage < AF_STAGES; stage++) {
        for (int rank = 0; rank < size; rank++) {
            af_plan *plan = af_plan_allocate(rank, size);
            af_plan_build(plan, recipe);
            for (int i = plan->starts[stage]; i < plan->starts[stage + 1]; i++)
                run_step(&w, rank, stage, &plan->steps[i]);
            free(plan);
        }
    }
    for (int part = 0; part < size; part++) {
        for (int rank = 0; rank < size; rank++)
            symbols[rank] = leaf(rank, part);
        sums[part] = tree(symbols, size);
    }
    for (int rank = 0; rank < size; rank++)
        for (int part = 0; part < (w.parted_out ? size : 1); part++)
            CHECK(w.outputs[rank * size + part].value == wanted(&w, rank, part, sums));
    free(cells);
    free(symbols);
}

static void prove_all(int size) {
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind < ALLFOLD_BARRIER; kind++) {
        for (int prefolds = 0; prefolds <= (kind <= ALLFOLD_REDUCE_SCATTER); prefolds++) {
            const int root = (size * 2 / 3 + prefolds) % size;
            prove((af_recipe){kind, kind <= ALLFOLD_REDUCE ? AF_FULL : AF_DIRECT, prefolds, root},
                  size);
            if (kind <= ALLFOLD_REDUCE)
                prove((af_recipe){kind, AF_SHARDED, prefolds, root}, size);
        }
    }
}

TEST(every_rank_count_to_130) {
    for (int size = 1; size <= 130; size++)
        prove_all(size);
}

TEST(a_thousand_ranks) {
    prove_all(1000);
}

RUN_TESTS(T(every_rank_count_to_130), T(a_thousand_ranks))
