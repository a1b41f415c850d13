/* Runs all ranks' routes on symbols, with the pipeline's own order and streams that hold nothing,
 * so that a transfer needs both ends. A send reads its buffer at the last moment, and a receive
 * spoils its buffer at the first. Each output must then be the contract's expression, which proves
 * that every send meets its receive and that no buffer is reused too early. */
#include "harness.h"
#include "plan/model.h"
#include "symbols.h"

enum { SPOILT = 2, GREETING = -1 };

typedef struct transfer {
    struct transfer *next;
    symbol *cells;
    int count, form; /* a pool, or GREETING */
    int *pending;
} transfer;

typedef struct queue {
    transfer *first, *last;
} queue;

typedef struct stream {
    queue ends[2]; /* sends, and receives */
    bool greeted;
} stream;

typedef struct player {
    af_route *route;
    af_pipeline pipeline;
    int pending[AF_MOST_DEPTH][AF_MOST_PHASES];
    symbol *pools[AF_POOLS], *in, *out;
    stream **streams; /* to each rank, made when needed */
    uint64_t *heard;  /* a bit for each rank whose signature is known to match */
} player;

typedef struct world {
    const af_layout *layout;
    int size, tiles, words;
    bool in_place;
    bool mixed, mismatched; /* ranks run different routes, and two of those have met */
    player *players;
    symbol *operands;
} world;

static bool same_call(const af_route *a, const af_route *b) {
    const af_itinerary x = a->itinerary, y = b->itinerary;
    return x.kind == y.kind && x.algorithm == y.algorithm && x.root == y.root && x.rails == y.rails;
}

static symbol *cells_of(const player *p, uint64_t tile, af_operand operand, int part) {
    const af_route *route = p->route;
    const af_shape shape = af_shape_of(route->itinerary.kind);
    if (operand.store < AF_POOLS)
        return p->pools[operand.store] + tile % p->pipeline.depth * route->pools[operand.store] +
               operand.index;
    const bool is_in = operand.store == AF_IN;
    const bool single =
        af_is_parted(route->itinerary.kind) && !(is_in ? shape.parted_in : shape.parted_out);
    return (is_in ? p->in : p->out) + tile * route->parts + (single ? 0 : part);
}

static int form_of(const af_route *route, af_operand operand) {
    if (!af_shape_of(route->itinerary.kind).reduces || operand.store == AF_OUT)
        return AF_DONE;
    return operand.store != AF_IN ? operand.store : route->itinerary.widens ? AF_RAW : AF_WIDE;
}

/* ---- Streams ------------------------------------------------------------------------------- */

static void finish_first(queue *q) {
    transfer *t = q->first;
    q->first = t->next;
    --*t->pending;
    free(t->form == GREETING ? t->cells : nullptr);
    free(t);
}

static void flow(world *w, stream *s, int from, int to) {
    for (transfer *a, *b; (a = s->ends[0].first) && (b = s->ends[1].first);) {
        CHECK(s->greeted || (a->form == GREETING && b->form == GREETING));
        s->greeted = true;
        if (!same_call(w->players[from].route, w->players[to].route)) {
            w->mismatched = true;
            return;
        }
        CHECK(a->form == b->form);
        for (int i = 0; a->form == GREETING && i < w->words; i++)
            b->cells[i] |= a->cells[i]; /* NOLINT(*NullDereference): until it has met */
        if (a->form == GREETING)
            b->cells = nullptr;
        for (; a->count && b->count; a->count--, b->count--)
            *b->cells++ = *a->cells++; /* NOLINT(*NullDereference): a greeting has no count */
        if (!a->count)
            finish_first(&s->ends[0]);
        if (!b->count)
            finish_first(&s->ends[1]);
    }
}

static void post(world *w, int rank, uint64_t tile, const af_leg *leg) {
    player *p = &w->players[rank];
    const bool receives = leg->action == AF_RECEIVE;
    const int from = receives ? leg->peer : rank, to = receives ? rank : leg->peer;
    CHECK(from != to && leg->due > leg->phase && leg->due < p->route->phases);
    transfer *t = allocate(sizeof *t);
    *t = (transfer){.count = leg->parts,
                    .form = GREETING,
                    .pending = &p->pending[tile % p->pipeline.depth][leg->due]};
    if (leg->parts) {
        t->cells = cells_of(p, tile, p->route->operands[leg->operands], leg->part);
        t->form = form_of(p->route, p->route->operands[leg->operands]);
        for (int i = 0; receives && i < leg->parts; i++)
            t->cells[i] = SPOILT;
    } else if (receives) { /* what a greeting tells counts only from the phase that waits for it */
        t->cells = p->heard + leg->due * w->words;
    } else {
        t->cells = memcpy(allocate(8 * w->words), p->heard, 8 * w->words);
    }
    ++*t->pending;
    stream **s = &w->players[from].streams[to];
    *s = *s ? *s : allocate(sizeof **s);
    queue *q = &(*s)->ends[receives];
    *(q->first ? &q->last->next : &q->first) = t;
    q->last = t;
    flow(w, *s, from, to);
}

/* ---- Ranks --------------------------------------------------------------------------------- */

static void compute(world *w, player *p, uint64_t tile, const af_leg *leg) {
    const af_operand *operands = p->route->operands + leg->operands;
    const int sources = leg->operand_count - 1;
    CHECK(leg->operand_count <= p->route->most_operands);
    for (int part = 0; part < leg->parts; part++) {
        for (int i = 0; i < sources; i++) {
            CHECK(form_of(p->route, operands[i]) == form_of(p->route, operands[0]));
            w->operands[i] = cells_of(p, tile, operands[i], leg->part)[part];
        }
        const symbol value = tree(w->operands, sources);
        const bool finishes =
            leg->action == AF_JOIN && form_of(p->route, operands[sources]) == AF_DONE;
        cells_of(p, tile, operands[sources], leg->part)[part] = finishes ? join(value, 0) : value;
    }
}

static bool play(world *w, int rank) {
    player *p = &w->players[rank];
    if (p->pipeline.oldest == p->pipeline.tiles)
        return false;
    const uint64_t tile = af_pipeline_turn(&p->pipeline);
    const int phase = p->pipeline.next[tile % p->pipeline.depth];
    if (p->pending[tile % p->pipeline.depth][phase])
        return false;
    for (int i = 0; tile == 0 && i < w->words; i++)
        p->heard[i] |= p->heard[phase * w->words + i];
    for (int i = p->route->starts[phase]; i < p->route->starts[phase + 1]; i++) {
        const af_leg *leg = &p->route->legs[i];
        if (leg->action < AF_SEND)
            compute(w, p, tile, leg);
        else if (leg->parts || tile == 0)
            post(w, rank, tile, leg);
    }
    af_pipeline_step(&p->pipeline, tile);
    return true;
}

static void seat(world *w, int rank, af_itinerary itinerary, int depth) {
    player *p = &w->players[rank];
    const af_route *route = p->route = af_route_build(w->layout, rank, itinerary);
    CHECK(route && route->phases <= AF_MOST_PHASES);
    const size_t cells = (size_t)w->tiles * route->parts;
    p->pipeline = (af_pipeline){w->tiles, route->phases, .depth = depth};
    for (int pool = 0; pool < AF_POOLS; pool++)
        p->pools[pool] = allocate(sizeof(symbol) * depth * route->pools[pool]);
    p->in = allocate(sizeof(symbol) * cells);
    p->out = w->in_place ? p->in : allocate(sizeof(symbol) * cells);
    for (size_t i = 0; i < cells; i++)
        p->in[i] = leaf(rank, (int)i);
    p->streams = allocate(w->size * sizeof(stream *));
    p->heard = allocate(sizeof(uint64_t) * w->words * route->phases);
    p->heard[rank / 64] = (uint64_t)1 << rank % 64;
}

static void clear(world *w) {
    for (player *p = w->players; p < w->players + w->size; p++) {
        for (int to = 0; to < w->size; to++) {
            for (int end = 0; p->streams[to] && end < 2; end++) {
                for (queue *q = &p->streams[to]->ends[end]; q->first; finish_first(q)) {
                    CHECK(w->mixed);
                    q->first->cells = end ? nullptr : q->first->cells;
                }
            }
            free(p->streams[to]);
        }
        for (int pool = 0; pool < AF_POOLS; pool++)
            free(p->pools[pool]);
        free(w->in_place ? nullptr : p->out);
        free(p->in), free(p->streams), free(p->heard), free(p->route);
    }
    free(w->players), free(w->operands);
}

static world make_world(const af_layout *layout, int tiles) {
    return (world){layout,
                   layout->size,
                   tiles,
                   (layout->size + 63) / 64,
                   .players = allocate(layout->size * sizeof(player)),
                   .operands = allocate(layout->size * sizeof(symbol))};
}

static void run(world *w, uint64_t seed) {
    for (bool moved = true; moved && !w->mismatched; seed++) {
        moved = false;
        for (int i = 0, start = (int)(ref_random(seed, 0) % w->size); i < w->size; i++)
            while (play(w, (start + i) % w->size))
                moved = true;
    }
}

/* ---- What must come out -------------------------------------------------------------------- */

static void check_cell(world *w, af_itinerary plan, int tile, int part) {
    const af_shape shape = af_shape_of(plan.kind);
    const bool parted = af_is_parted(plan.kind);
    const int first = tile * w->players[0].route->parts;
    for (int rank = 0; shape.reduces && rank < w->size; rank++)
        w->operands[rank] = leaf(rank, first + part);
    const symbol sum = shape.reduces ? join(tree(w->operands, w->size), 0) : 0;
    for (int rank = 0; rank < w->size; rank++) {
        if (parted && !shape.parted_out && rank != part)
            continue;
        const int at = first + (parted && !shape.parted_out ? 0 : part);
        const int source = first + (shape.parted_in ? rank : parted ? 0 : part);
        symbol wanted = shape.reduces ? sum : leaf(shape.root_in ? plan.root : part, source);
        if (shape.root_out && rank != plan.root)
            wanted = w->in_place ? leaf(rank, at) : 0;
        CHECK(w->players[rank].out[at] == wanted);
    }
}

static void prove(const af_layout *layout, af_itinerary plan, int tiles, uint64_t seed) {
    world w = make_world(layout, tiles);
    w.in_place = !af_is_parted(plan.kind) && ref_random(seed, 1) % 4;
    for (int rank = 0; rank < w.size; rank++)
        seat(&w, rank, plan, 2 << ref_random(seed, 2) % 2);
    run(&w, seed);
    for (const player *p = w.players; p < w.players + w.size; p++) {
        int heard = 0;
        for (int i = 0; i < w.words; i++)
            heard += __builtin_popcountll(p->heard[i]);
        CHECK(p->pipeline.oldest == (uint64_t)tiles && heard == w.size);
    }
    for (int tile = 0; plan.kind != ALLFOLD_BARRIER && tile < tiles; tile++)
        for (int part = 0; part < w.players[0].route->parts; part++)
            check_cell(&w, plan, tile, part);
    clear(&w);
}

/* ---- Layouts and calls --------------------------------------------------------------------- */

enum { FLAT, EVEN, UNEVEN, ROUND_ROBIN, SCATTERED, STYLES };

/* NOLINTNEXTLINE(misc-no-recursion): it draws again if there is one host */
static af_layout *random_layout(int size, int style, uint64_t seed) {
    int *labels = allocate(size * sizeof *labels);
    const int width = 1 + (int)(ref_random(seed, 0) % af_min(size, 12));
    const int hosts = (size + width - 1) / width;
    for (int rank = 1; rank < size; rank++) {
        const uint64_t random = ref_random(seed, rank);
        labels[rank] = style == FLAT          ? rank
                       : style == EVEN        ? rank / width
                       : style == UNEVEN      ? labels[rank - 1] + (random % width == 0)
                       : style == ROUND_ROBIN ? rank % hosts
                                              : (int)(random % hosts);
    }
    af_layout *layout = af_layout_make(size, labels);
    free(labels);
    if (layout->hosts > 1)
        return layout;
    free(layout);
    return random_layout(size, style, seed + 1);
}

static af_itinerary random_details(const af_layout *layout, allfold_kind kind,
                                   af_algorithm algorithm, uint64_t seed) {
    return (af_itinerary){kind, algorithm, af_shape_of(kind).reduces && ref_random(seed, 3) % 2,
                          (int)(ref_random(seed, 4) % layout->size),
                          1 + (int)(ref_random(seed, 5) % layout->widest)};
}

static void prove_all(int size, int style, allfold_kind last_kind, int tiles) {
    af_layout *layout = random_layout(size, style, 1000 * size + style);
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= last_kind; kind++) {
        for (af_algorithm algorithm = AF_DIRECT; algorithm < AF_ALGORITHMS; algorithm++) {
            const uint64_t seed =
                ref_random(size * STYLES + style, kind * AF_ALGORITHMS + algorithm);
            if (af_route_exists(kind, algorithm, false))
                prove(layout, random_details(layout, kind, algorithm, seed), tiles, seed);
        }
    }
    free(layout);
}

TEST(every_rank_count_to_130) {
    for (int size = 2; size <= 130; size++)
        for (int style = FLAT; style < STYLES; style++)
            if (size <= 40 || style == FLAT || style == 1 + size % (STYLES - 1))
                prove_all(size, style, ALLFOLD_BARRIER, size <= 40 ? 6 : 1);
}

static void prove_allreduce(int size, int style, af_algorithm algorithm) {
    af_layout *layout = random_layout(size, style, size);
    prove(layout, random_details(layout, ALLFOLD_ALLREDUCE, algorithm, size), 1, size);
    free(layout);
}

TEST(a_sample_up_to_4096) {
    prove_all(257, FLAT, ALLFOLD_BARRIER, 1);
    prove_all(300, SCATTERED, ALLFOLD_BARRIER, 1);
    prove_allreduce(1000, ROUND_ROBIN, AF_HALVING);
    prove_allreduce(1537, FLAT, AF_HALVING);
    prove_allreduce(2049, EVEN, AF_DIRECT);
    prove_allreduce(3001, UNEVEN, AF_HALVING);
    prove_allreduce(4095, FLAT, AF_DOUBLING);
    prove_allreduce(4096, EVEN, AF_HALVING);
}

/* No rank ends its call, and some pair compares signatures. */
TEST(ranks_with_different_routes_find_each_other) {
    for (uint64_t seed = 1; seed <= 4000; seed++) {
        af_layout *layout = random_layout(2 + (int)(seed % 23), (int)(seed % STYLES), seed);
        af_itinerary plans[2];
        for (int i = 0, rolls = 0; i < 2; rolls++) {
            const uint64_t random = ref_random(seed, 10 + rolls);
            plans[i] = random_details(layout, 1 + random % ALLFOLD_BARRIER,
                                      AF_DIRECT + random / 16 % 3, random);
            i += af_route_exists(plans[i].kind, plans[i].algorithm, false) &&
                 (i == 0 || !same_call(&(af_route){.itinerary = plans[0]},
                                       &(af_route){.itinerary = plans[1]}));
        }
        world w = make_world(layout, 1 + (int)(seed % 7));
        w.mixed = true;
        const int odd = 1 + (int)(ref_random(seed, 6) % (w.size - 1));
        for (int rank = 0; rank < w.size; rank++) {
            const bool differs = seed % 3 == 0   ? rank >= odd
                                 : seed % 3 == 1 ? rank && ref_random(seed, rank) % 2
                                                 : false;
            seat(&w, rank, plans[differs || rank == odd], AF_MOST_DEPTH);
        }
        run(&w, seed);
        CHECK(w.mismatched);
        for (int rank = 0; rank < w.size; rank++)
            CHECK(w.players[rank].pipeline.oldest == 0);
        clear(&w);
        free(layout);
    }
}

/* For bf16, with both sides staged. The limit is that of docs/contract.md. */
TEST(scratch_memory_is_bounded) {
    for (uint64_t seed = 1; seed <= 600; seed++) {
        af_layout *layout =
            random_layout(2 + (int)(ref_random(seed, 7) % 300), (int)(seed % STYLES), seed);
        const allfold_kind kind = 1 + ref_random(seed, 8) % ALLFOLD_ALLTOALL;
        const af_demand demand = {kind,  0,
                                  false, (size_t)1 << ref_random(seed, 9) % 33,
                                  2,     af_shape_of(kind).reduces ? 4 : 2};
        const af_estimate e = af_model_choose(layout, &af_tcp_prices, demand, AF_AUTOMATIC);
        const size_t frames = af_min(e.depth, af_divide_up(demand.count, e.tile_length));
        for (int rank = 0; rank < layout->size; rank += 1 + rank / 4) {
            af_route *route = af_route_build(layout, rank, e.itinerary);
            const size_t each = af_divide_up(af_min(e.tile_length, demand.count),
                                             af_is_parted(kind) ? 1 : route->parts);
            const size_t parts = route->pools[AF_RAW] + route->pools[AF_DONE] +
                                 2 * (route->pools[AF_WIDE] + route->parts);
            assert_in_range(frames * each * 2 * parts, 0, af_max(64 << 20, layout->size << 18));
            free(route);
        }
        free(layout);
    }
}

RUN_TESTS(T(scratch_memory_is_bounded), T(every_rank_count_to_130), T(a_sample_up_to_4096),
          T(ranks_with_different_routes_find_each_other))
