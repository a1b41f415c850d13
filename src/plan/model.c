#include "plan/model.h"

#include <math.h>

const af_prices af_tcp_prices = {12000, 6000, 0.8, 0.1, 0.05, 256 << 10, true}; /* 10 Gbit/s */
const af_prices af_loopback_prices = {1000, 6000, 0, 0.1, 0.1, 256 << 10, false};
const af_prices af_ucx_prices = {2000, 400, 0.08, 0.1, 0.05, 256 << 10, true}; /* 100 Gbit/s */

/* With these, a few kilobytes take each algorithm and fill the pipeline. */
const af_prices af_simulated_prices = {100, 20, 0.8, 0.1, 0.05, 512, true};

/* Within a host: a message, a byte of it, and a byte that is folded. */
constexpr double local_message = 300;
constexpr double local_byte = 0.1;
constexpr double folded_byte = 0.02;

/* What the kernel sends at once. A longer message costs as much as several. */
constexpr double packet_bytes = 65000;

/* Volumes are in units of the whole buffer, as it is offered. */
typedef struct traffic {
    double steps, messages;
    double volume; /* through the busiest host's link, in one direction */
    double kept;   /* that the busiest host receives into scratch memory */
} traffic;

typedef struct question {
    const af_layout *layout;
    af_shape shape;
    double widening;
    int base, extras;
} question;

/* What a block of 2^level hosts has to give of each part. */
static double givings(const question *q, int level) {
    const af_layout *l = q->layout;
    if (!q->shape.reduces)
        return q->shape.root_in ? 1 : (double)(1 << level) / l->hosts;
    const double singles = level ? 0 : l->singles;
    return singles + (l->partials[level] - singles) * q->widening;
}

static traffic doubling(const question *q) {
    const int levels = q->layout->levels;
    traffic t = {levels, levels, 0, 0};
    for (int level = 0; level < levels; level++)
        t.kept += givings(q, level) * (q->extras && !q->shape.root_in ? 2 : 1) /
                  (q->shape.parted_in ? 2 << level : 1);
    if (q->extras) {
        t.steps += 2;
        t.messages += 1;
        t.kept += givings(q, 0);
        t.volume = q->shape.parted_in ? 1.0 / q->layout->hosts : 1;
    }
    t.volume += t.kept;
    return t;
}

/* A smaller block adds the way of its shards up and back, and has several partners for each. */
static traffic halving(const question *q) {
    const int levels = q->layout->levels;
    traffic t = {2 * levels + (q->extras > 0), 2 * levels, 0, 0};
    for (int level = 0; level < levels; level++)
        t.kept += givings(q, level) / (2 << level);
    t.volume = t.kept + 1 - 1.0 / q->base;
    if (q->extras) {
        const int second = af_log2(q->extras);
        t.messages += 2 * (q->base >> second) - 1;
        t.volume += (givings(q, second) + 1) / (1 << second);
        t.kept += givings(q, second) / q->base;
    }
    return t;
}

static traffic direct(const question *q, bool in_pairs) {
    const af_layout *l = q->layout;
    const double others = l->hosts - 1, meeting = l->levels + (q->extras > 0);
    if (in_pairs)
        return (traffic){meeting + (q->extras > 0), l->size - 1 + meeting, others / l->hosts, 0};
    const double inward = q->shape.parted_out ? 0 : givings(q, 0), outward = !q->shape.parted_in;
    return (traffic){meeting + 1, others * ((inward > 0) + outward) + meeting,
                     (inward + outward) * others / l->hosts, inward};
}

/* A message should be long enough to pay for its system call, and a tile's scratch memory short
 * enough to stay in cache. `scratch` is that memory for each byte of the tile. */
static void cut(af_estimate *e, const af_layout *layout, af_demand demand, double message,
                double scratch) {
    const double budget = 16 * message, shortest = message / 16;
    const int shards = (int)af_max(af_shards_of(layout, e->itinerary.algorithm),
                                   e->itinerary.algorithm == AF_HALVING ? 4 : 1);
    double bytes = budget / fmax(scratch, 1);
    if (af_is_parted(demand.kind) && e->itinerary.algorithm == AF_DIRECT) { /* a message a part */
        bytes = fmin(fmax(bytes / layout->size, shortest), message);
        e->depth = (int)af_min(e->depth, 2);
    } else if (af_is_parted(demand.kind)) {
        bytes = fmin(bytes / layout->size, message);
    } else {
        bytes = fmin(fmax(bytes, shortest), message * e->itinerary.rails * shards);
    }
    e->tile_length = af_max((size_t)bytes / demand.raw_size / AF_LINE, 1) * AF_LINE;
}

static af_estimate estimate(const af_layout *layout, const af_prices *prices, af_demand demand,
                            af_algorithm algorithm, int rails) {
    const int base = 1 << layout->levels;
    const question q = {layout, af_shape_of(demand.kind),
                        (double)demand.wide_size / (double)demand.raw_size, base,
                        layout->hosts - base};
    const bool in_pairs = af_goes_in_pairs(demand.kind, algorithm);
    const traffic t = algorithm == AF_DOUBLING  ? doubling(&q)
                      : algorithm == AF_HALVING ? halving(&q)
                                                : direct(&q, in_pairs);
    const double whole =
        (double)demand.count * (double)demand.raw_size * af_parts_of(demand.kind, layout->size);
    const int others = in_pairs ? 0 : layout->widest - 1;
    const double inward = q.shape.reduces ? others : 0;
    const double outward = q.shape.parted_in || q.shape.root_out ? 0 : others;

    af_estimate e = {{demand.kind, algorithm, q.widening > 1, demand.root, rails},
                     t.steps,
                     t.messages,
                     .bytes = t.volume * whole};
    const double more_packets = t.messages * floor(e.bytes / rails / t.messages / packet_bytes);
    const double sending = more_packets * prices->message + e.bytes * prices->core_byte / rails;
    const double byte_price =
        (inward + outward) * local_byte + inward * folded_byte + t.kept * prices->kept_byte;
    e.nanoseconds = t.steps * prices->latency + t.messages * prices->message +
                    fmax(e.bytes * prices->wire_byte, sending) + byte_price * whole / rails +
                    ((rails - 1) * (t.messages + 2) + 2 * others) * local_message;
    e.depth = !prices->overlaps ? 1 : t.steps > 2 ? AF_MOST_DEPTH : 2;
    cut(&e, layout, demand, prices->tile_message,
        (inward + t.kept + q.widening) / rails + (layout->widest > 1));
    return e;
}

af_estimate af_model_choose(const af_layout *layout, const af_prices *prices, af_demand demand,
                            af_algorithm forced) {
    const bool is_forced = af_route_exists(demand.kind, forced, demand.uneven);
    af_estimate best = {.nanoseconds = INFINITY};
    for (af_algorithm algorithm = AF_DIRECT; algorithm < AF_ALGORITHMS; algorithm++) {
        if (is_forced ? algorithm != forced
                      : !af_route_exists(demand.kind, algorithm, demand.uneven))
            continue;
        for (int rails = 1; rails < 2 * layout->widest; rails *= 2) {
            const af_estimate e =
                estimate(layout, prices, demand, algorithm, (int)af_min(rails, layout->widest));
            if (e.nanoseconds < best.nanoseconds)
                best = e;
        }
    }
    return best;
}
