/* Turns a draft's legs, which are for one part each and in no useful order, into a route. */
#include <string.h>

#include "base/sys.h"
#include "plan/draft.h"

static bool is_transfer(const af_leg *leg) {
    return leg->action >= AF_SEND;
}

/* Each rank starts with its neighbour, which spreads the traffic. */
static uint64_t sort_key(const af_draft *d, const af_draft_leg *l) {
    const af_leg *leg = &l->leg;
    const int size = d->layout->size;
    const int distance = leg->action == AF_SEND ? leg->peer - d->rank : d->rank - leg->peer;
    uint64_t key = leg->phase;
    key = key << 2 | (is_transfer(leg) ? leg->action : 0);
    key = key << 16 | (distance + size) % size;
    key = key << 16 | (l->order + 1);
    return key << 24 | leg->part;
}

static int by_key(const void *left, const void *right, void *draft) {
    const uint64_t a = sort_key(draft, left), b = sort_key(draft, right);
    return (a > b) - (a < b);
}

/* In the order of the legs, so that a value of neighbouring parts lies in one piece. */
static void place_values(af_draft *d, const af_leg *leg, int pools[AF_POOLS]) {
    af_operand *operand = (af_operand *)d->operands.items + leg->operands;
    int *places = d->values.items;
    for (int i = 0; i < leg->operand_count; i++, operand++) {
        if (operand->store >= AF_POOLS)
            continue;
        if (places[operand->index] < 0)
            places[operand->index] = pools[operand->store]++;
        operand->index = places[operand->index];
    }
}

static bool continues(const af_draft *d, const af_leg *last, const af_leg *leg) {
    if (af_is_parted(d->itinerary.kind) || !last->parts || last->action != leg->action ||
        last->phase != leg->phase || last->due != leg->due || last->peer != leg->peer ||
        last->part + last->parts != leg->part || last->operand_count != leg->operand_count)
        return false;
    const af_operand *operands = d->operands.items;
    for (int i = 0; i < leg->operand_count; i++) {
        const af_operand a = operands[last->operands + i], b = operands[leg->operands + i];
        if (a.store != b.store || (a.store < AF_POOLS && a.index + last->parts != b.index))
            return false;
    }
    return true;
}

/* Returns how many legs are left. */
static int join_legs(af_draft *d, int pools[AF_POOLS]) {
    af_draft_leg *legs = d->legs.items;
    int kept = 0;
    qsort_r(legs, d->legs.count, sizeof *legs, by_key, d);
    for (int i = 0; i < d->legs.count; i++) {
        place_values(d, &legs[i].leg, pools);
        if (kept && continues(d, &legs[kept - 1].leg, &legs[i].leg))
            legs[kept - 1].leg.parts++;
        else
            legs[kept++] = legs[i];
    }
    return kept;
}

static void copy_legs(const af_draft *d, int count, af_route *route, uint8_t *greeted) {
    af_leg *next = route->legs;
    int operands = 0;
    for (const af_draft_leg *l = d->legs.items; count--; l++) {
        af_leg leg = l->leg;
        if (is_transfer(&leg)) {
            if (leg.parts && !(greeted[leg.peer] >> leg.action & 1))
                *next++ = (af_leg){leg.action, leg.phase, leg.due, leg.peer, .parts = 0};
            greeted[leg.peer] |= 1 << leg.action;
        }
        for (int i = 0; i < leg.operand_count; i++)
            route->operands[operands + i] = ((af_operand *)d->operands.items)[leg.operands + i];
        leg.operands = operands;
        operands += leg.operand_count;
        route->most_operands = (int)af_max(route->most_operands, leg.operand_count);
        *next++ = leg;
        route->starts[leg.phase + 1] = (int)(next - route->legs);
    }
    for (int phase = 1; phase <= route->phases; phase++)
        route->starts[phase] = (int)af_max(route->starts[phase], route->starts[phase - 1]);
}

af_route *af_assemble(af_draft *d, int parts, int phases) {
    af_route head = {d->itinerary, parts, phases, .pools = {}};
    const int size = d->layout->size, count = join_legs(d, head.pools);
    const size_t legs = count + af_min(count, 2 * size);
    size_t operands = 0;
    for (int i = 0; i < count; i++)
        operands += ((af_draft_leg *)d->legs.items)[i].leg.operand_count;

    af_route *route = af_allocate(1, sizeof *route + legs * sizeof(af_leg) +
                                         operands * sizeof(af_operand) + size);
    if (route) {
        *route = head;
        route->legs = (af_leg *)(route + 1);
        route->operands = (af_operand *)(route->legs + legs);
        copy_legs(d, count, route, (uint8_t *)(route->operands + operands));
    }
    return route;
}
