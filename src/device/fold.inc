/* ---- One pass: the tree over the sources, the average, the residual and RMSNorm ------------------ *
 * fold.c defines these before each instance of this text, which undefines them at its end:
 *
 *     IN, OUT, WIDE, FINE    the types, and their accumulator types; an integer average's cannot overflow
 *     JOIN                   the operator
 *     IS_FLOAT, IS_TRUTH, IS_I128 (of WIDE), IS_AVERAGE, NORM
 *     LEVELS                 of the tree above its subtrees of four sources
 *     CHAIN                  the order is a + (b + (c + ...)), and only the last source is IN, not WIDE
 *     V                      the elements in a group, which one thread handles at once */

#if IS_FLOAT || IS_TRUTH || IS_I128
#define WIDEN(type, x) PASTE(widen_, type)(x)
#define NARROW(x) PASTE(narrow_, OUT)(x)
#else
#define WIDEN(type, x) (x)
#define NARROW(x) (x)
#endif

/* Equal floats have equal bits but for the sign of zero. */
#if IS_FLOAT
#define BITWISE(a, op, b) PASTE(af_as_, WIDE)(PASTE(bits_, WIDE)(a) op PASTE(bits_, WIDE)(b))
#define join_sum(a, b) a + b
#define join_prod(a, b) a * b
#define join_min(a, b) a == b ? BITWISE(a, |, b) : a < b || a != a ? a : b
#define join_max(a, b) a == b ? BITWISE(a, &, b) : a > b || a != a ? a : b
#define AVERAGE(sum, count) (sum) / (WIDE)(count)
#elif IS_I128
#define join_sum add_i128
#define AVERAGE divide_i128
#else
#define join_sum(a, b) (u64)a + (u64)b
#define join_prod(a, b) (u64)a * (u64)b
#define join_min(a, b) a < b ? a : b
#define join_max(a, b) a > b ? a : b
#define join_and(a, b) a & b
#define join_or(a, b) a | b
#define join_xor(a, b) a ^ b
#define AVERAGE(sum, count) (WIDE)((i64)(sum) / (i64)(count))
#endif

AF_INLINE WIDE join(WIDE a, WIDE b) { return JOIN(a, b); }

DEFINE_GROUP(ins, IN)
DEFINE_GROUP(outs, OUT)

/* ---- The fold over the sources ------------------------------------------------------------------ */

#if CHAIN

DEFINE_GROUP(wides, WIDE)

AF_INLINE wides fold_sources(const pass *p, const tables *t, u64 index, int count) {
    const u64 last = t->sources[p->source_count - 1];
    const ins input = load_ins(last, locate_ins(last, p->in, p->columns, index, count));
    wides value;
    EACH(k) value.at[k] = WIDEN(IN, input.at[k]);
    for (int i = p->source_count - 2; i >= 0; i--) {
        const wides left = load_wides(t->sources[i], locate_wides(t->sources[i], p->in, p->columns, index, count));
        EACH(k) value.at[k] = join(left.at[k], value.at[k]);
    }
    return value;
}

#else

typedef struct wides { WIDE at[V]; } wides;

/* All loads come first, so that they are in flight together. */
AF_INLINE wides fold_four(const u64 *sources, int count, access where) {
    ins a = load_ins(sources[0], where), b = a, c = a, d = a;
    if (count > 1) b = load_ins(sources[1], where);
    if (count > 2) c = load_ins(sources[2], where);
    if (count > 3) d = load_ins(sources[3], where);
    wides left, right;
    EACH(k) left.at[k] = WIDEN(IN, a.at[k]);
    if (count > 1) EACH(k) left.at[k] = join(left.at[k], WIDEN(IN, b.at[k]));
    if (count > 2) {
        EACH(k) right.at[k] = WIDEN(IN, c.at[k]);
        if (count > 3) EACH(k) right.at[k] = join(right.at[k], WIDEN(IN, d.at[k]));
        EACH(k) left.at[k] = join(left.at[k], right.at[k]);
    }
    return left;
}

/* Subtrees of four merge as the bits of a counter carry, and the last takes all that are pending. */
AF_INLINE wides fold_sources(const pass *p, const tables *t, u64 index, int count) {
    const access where = locate_ins(t->sources[0], p->in, p->columns, index, count);
    wides value = fold_four(t->sources, p->source_count, where);
#if LEVELS
    wides pending[LEVELS];
    UNROLL for (int level = 0; level < LEVELS; level++) pending[level] = value;
    for (int four = 1; four < 1 << LEVELS && 4 * four < p->source_count; four++) {
        bool carries = true;
        value = fold_four(t->sources + 4 * four, p->source_count - 4 * four, where);
        UNROLL for (int level = 0; level < LEVELS; level++) {
            if (carries && four >> level & 1) {
                EACH(k) value.at[k] = join(pending[level].at[k], value.at[k]);
            } else if (carries && 4 * four + 4 < p->source_count) {
                pending[level] = value;
                carries = false;
            }
        }
    }
#endif
    return value;
}

#endif

/* ---- Groups ------------------------------------------------------------------------------------- */

AF_INLINE void store_to_all(const u64 *buffers, int buffer_count, view v, u64 columns, u64 index, int count,
                            outs group) {
    const access where = locate_outs(buffers[0], v, columns, index, count);
    NO_UNROLL for (int i = 0; i < buffer_count; i++)
        store_outs(buffers[i], where, group);
}

/* `count` elements from `index` on: folded, rounded, added to the residual, and stored. */
AF_INLINE void fold_group(const pass *p, const tables *t, u64 index, int count) {
    outs result, residual;
    if (IS_FLOAT && p->residual)
        residual = load_outs(p->residual, locate_outs(p->residual, p->residual_view, p->columns, index, count));
    wides value = fold_sources(p, t, index, count);
#if IS_AVERAGE
    EACH(k) value.at[k] = AVERAGE(value.at[k], p->divisor);
#endif
    EACH(k) result.at[k] = NARROW(value.at[k]);
    const view dense = {t->peer_first};
    NO_UNROLL for (u32 mask = t->peer_mask; mask; mask &= mask - 1)
        store_outs(t->peers[af_find_first_set(mask)], locate_outs(0, dense, 0, index, count), result);
#if IS_FLOAT
    if (p->residual) {
        EACH(k) {
            const FINE sum = WIDEN(OUT, result.at[k]) + WIDEN(OUT, residual.at[k]);
            result.at[k] = NARROW(sum);
        }
    }
#endif
    store_to_all(t->destinations, p->destination_count, p->out, p->columns, index, count, result);
}

/* The elements by which element `index` of a buffer lies past a multiple of V in memory. */
AF_INLINE int get_skew(u64 buffer, view v, u64 columns, u64 index) {
    return v.column > 1 ? 0 : (buffer / sizeof(OUT) + get_offset(v, columns, index)) % V;
}

/* Thread `thread` of `thread_count` does its share of the elements from `begin` to `end`. Groups start
 * at aligned addresses of the first destination, or else of the peers' buffers, wherever the range
 * starts. If any view has strides, the range is split into rows, so that no group spans two. */
AF_INLINE void fold_range(const pass *p, const tables *t, i64 begin, i64 end, i64 thread, i64 thread_count) {
    const view strided = p->in.column ? p->in : p->out.column ? p->out : p->residual_view;
    const i64 width = strided.column ? p->columns : end - begin;
    const i64 origin = strided.column ? begin - (strided.first + begin) % width : begin;
    const i64 groups_per_row = (u64)(width + 2 * V - 2) / V;
    const i64 group_count = strided.column ? (end - origin + width - 1) / width * groups_per_row : groups_per_row;
    for (i64 group = thread; group < group_count; group += thread_count) {
        const i64 row = strided.column ? group / groups_per_row : 0, start = origin + row * width;
        const int skew = p->destination_count ? get_skew(t->destinations[0], p->out, p->columns, start) : (u64)start % V;
        const i64 index = start - skew + (group - row * groups_per_row) * V;
        const i64 low = af_max_i64(index, af_max_i64(start, begin));
        const i64 high = af_min_i64(index + V, af_min_i64(start + width, end));
        if (low < high)
            fold_group(p, t, low, high - low);
    }
}

#if NORM

/* ---- RMSNorm of one row, by one block ----------------------------------------------------------- *
 * No square is -0, so zeros past the row's end leave the tree as it is. Addition commutes, so both
 * partners of a shuffle get the same sum. */

/* A pass with no destination normalizes its source. */
AF_INLINE outs load_result(const pass *p, const tables *t, u64 index, int count) {
    const u64 buffer = p->destination_count ? t->destinations[0] : t->sources[0];
    return load_outs(buffer, locate_outs(buffer, p->destination_count ? p->out : p->in, p->columns, index, count));
}

AF_INLINE FINE sum_squares(outs h) {
    FINE squares[V];
    EACH(k) squares[k] = WIDEN(OUT, h.at[k]) * WIDEN(OUT, h.at[k]);
    UNROLL for (int distance = 1; distance < V; distance *= 2)
        EACH(k) if (k % (2 * distance) == 0) squares[k] += squares[k + distance];
    return squares[0];
}

/* Each warp sums one subtree, in rounds. Lane h keeps the left subtree of 2^h rounds. */
AF_INLINE FINE sum_row_squares(const pass *p, const tables *t, u64 row, AF_SHARED_PARAMETERS) {
    AF_LOCAL FINE *const warp_sums = (AF_LOCAL FINE *)af_shared;
    const u64 subtree = af_subtree(p->columns, V);
    FINE sum = 0, pending = 0;
    for (u64 round = 0; round * 32 * V < subtree; round++) {
        const u64 column = af_warp * subtree + (round * 32 + af_seat) * V;
        sum = column < p->columns ? sum_squares(load_result(p, t, row + column, af_min_u64(p->columns - column, V))) : 0;
        SUM_OVER_WARP(sum)
        int level = 0;
        for (; round >> level & 1; level++) {
            FINE left;
            AF_SHUFFLE(FINE, left, pending, level);
            sum += left;
        }
        pending = af_seat == level ? sum : pending;
    }
    if (af_seat == 0)
        warp_sums[af_warp] = sum;
    af_barrier();
    sum = af_seat < af_warps ? warp_sums[af_seat] : 0;
    SUM_OVER_WARP(sum)
    return sum;
}

AF_INLINE void scale_group(const pass *p, const tables *t, u64 row, u64 column, int count, FINE inverse) {
    const view dense = {0};
    const outs h = load_result(p, t, row + column, count);
    FINE weights[V];
    outs y;
    if (p->f32_weight) {
        EACH(k) weights[k] = k < count ? AF_ADDRESS(const f32, p->weight)[column + k] : 0;
    } else {
        y = load_outs(p->weight, locate_outs(p->weight, dense, 0, column, count));
        EACH(k) weights[k] = WIDEN(OUT, y.at[k]);
    }
    EACH(k) {
        FINE value = WIDEN(OUT, h.at[k]) * inverse;
        if (p->round_before_weight)
            value = WIDEN(OUT, NARROW(value));
        value *= weights[k];
        y.at[k] = NARROW(value);
    }
    store_to_all(t->normeds, p->normed_count, p->normed_view, p->columns, row + column, count, y);
}

/* `row` is the index of the row's first element. Call this after a barrier that follows both the
 * row's fold_range and the block's previous call of this. */
AF_INLINE void normalize_row(const pass *p, const tables *t, u64 row, AF_SHARED_PARAMETERS) {
    const FINE sum = sum_row_squares(p, t, row, AF_SHARED_ARGUMENTS);
    const FINE inverse = 1 / PASTE(af_sqrt_, FINE)(sum / (FINE)p->columns + PASTE(eps_, FINE)(p->eps));
    const i64 columns = p->columns, skew = get_skew(t->normeds[0], p->normed_view, p->columns, row);
    for (i64 column = af_lane * V - skew; column < columns; column += af_lanes * V) {
        const i64 low = af_max_i64(column, 0);
        scale_group(p, t, row, low, af_min_i64(column + V, columns) - low, inverse);
    }
}

#endif

/* One block does all of the pass for the elements from `begin` to `end`: whole rows, with NORM. */
AF_INLINE void run_in_block(const pass *p, const tables *t, u64 begin, u64 end, AF_SHARED_PARAMETERS) {
    if (p->destination_count || t->peer_mask)
        fold_range(p, t, begin, end, af_lane, af_lanes);
#if NORM
    for (u64 row = begin; row < end; row += p->columns) {
        af_barrier();
        normalize_row(p, t, row, AF_SHARED_ARGUMENTS);
    }
#endif
}

#undef IN
#undef OUT
#undef WIDE
#undef FINE
#undef JOIN
#undef IS_FLOAT
#undef IS_TRUTH
#undef IS_I128
#undef IS_AVERAGE
#undef NORM
#undef LEVELS
#undef CHAIN
#undef V
#undef WIDEN
#undef NARROW
#undef AVERAGE
#undef join_sum
#undef join_prod
#undef join_min
#undef join_max

