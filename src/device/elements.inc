/* ---- What every instance of fold.inc shares: element types, conversions, and a pass's arguments -- */

typedef u16 f16, bf16;
typedef u8 truth;
typedef struct i128 { u64 low, high; } i128;

/* These two match af_kernel_view and af_kernel_pass in fold.h. Addresses are integers, since OpenCL
 * 1.2 takes no pointers in an argument struct. */
typedef struct view { u64 first, row, column, is_skewed; } view;
typedef struct pass {
    u64 residual, weight;
    view in, out, residual_view, normed_view;
    u64 columns, divisor, eps;
    int source_count, destination_count, normed_count, f32_weight, round_before_weight, unused;
} pass;

/* Tables of addresses. For each bit r of `peer_mask`, the dense buffer peers[r] gets the fold without
 * the epilogue, from its element `peer_first` on. */
typedef struct tables {
    const u64 *sources, *destinations, *normeds, *peers;
    u64 peer_first;
    u32 peer_mask;
} tables;

#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define EACH(k) UNROLL for (int k = 0; k < V; k++)

/* ---- Conversions -------------------------------------------------------------------------------- */

AF_INLINE u16 narrow_bf16(f32 x) {
    const u32 bits = af_as_u32(x);
    return x != x ? 0x7fc0 : bits + 0x7fff + (bits >> 16 & 1) >> 16;
}

#define widen_f16 af_widen_f16
#define widen_bf16(x) af_as_f32((u32)(x) << 16)
#define widen_truth(x) ((x) != 0)
#define narrow_f16(x) ((x) != (x) ? (u16)0x7e00 : af_narrow_f16(x))
#define narrow_f32(x) ((x) != (x) ? af_as_f32(0x7fc00000u) : (f32)(x))
#define narrow_f64(x) ((x) != (x) ? af_as_f64((u64)0x7ff8 << 48) : (x))
#define narrow_truth
#define widen_f32
#define widen_f64
#define bits_f32 af_as_u32
#define bits_f64 af_as_u64
#define eps_f32(bits) af_as_f32((u32)(bits))
#define eps_f64 af_as_f64

/* ---- The sums of 64-bit integer averages -------------------------------------------------------- */

AF_INLINE i128 make_i128(u64 low, u64 high) { const i128 x = {low, high}; return x; }
AF_INLINE i128 add_i128(i128 a, i128 b) { return make_i128(a.low + b.low, a.high + b.high + (a.low + b.low < a.low)); }

/* Long division of the magnitude, in 32-bit digits. A device call has fewer than 2^32 inputs. */
AF_INLINE i128 divide_i128(i128 sum, u64 divisor) {
    const bool is_negative = sum.high >> 63;
    if (is_negative)
        sum = make_i128(0 - sum.low, ~sum.high + (sum.low == 0));
    const u64 upper = sum.high << 32 | sum.low >> 32;
    const u64 quotient = upper / divisor << 32 | (upper % divisor << 32 | sum.low & 0xffffffff) / divisor;
    return make_i128(is_negative ? 0 - quotient : quotient, 0);
}

#define widen_signed(x) make_i128(x, (i64)(x) >> 63)
#define widen_unsigned(x) make_i128(x, 0)
#define widen_i32 widen_signed
#define widen_i64 widen_signed
#define widen_u32 widen_unsigned
#define widen_u64 widen_unsigned
#define widen_i128
#define narrow_i32(x) (x).low
#define narrow_i64(x) (x).low
#define narrow_u32(x) (x).low
#define narrow_u64(x) (x).low
#define narrow_i128

/* ---- Memory ------------------------------------------------------------------------------------- */

/* In elements. */
AF_INLINE u64 get_offset(view v, u64 columns, u64 index) {
    index += v.first;
    return v.column ? index / columns * v.row + index % columns * v.column : index;
}

/* Up to V consecutive elements of one row, at the same offset in each buffer of a view. */
typedef struct access {
    u64 offset, stride; /* in bytes and in elements */
    int count;
    bool is_vectorized; /* they are V adjacent elements at a multiple of 16 bytes */
} access;

/* Defines the type `name` of V elements, and locate_name, load_name and store_name. */
#define DEFINE_GROUP(name, type) \
    typedef union name { type at[V]; uint4 words[V * sizeof(type) / 16]; } name; \
    AF_INLINE access locate_##name(u64 buffer, view v, u64 columns, u64 index, int count) { \
        const u64 offset = get_offset(v, columns, index) * sizeof(type); \
        const access a = {offset, v.column ? v.column : 1, count, \
                          count == V && v.column <= 1 && !v.is_skewed && (buffer + offset) % 16 == 0}; \
        return a; \
    } \
    AF_INLINE name load_##name(u64 buffer, access a) { \
        name group = {{0}}; \
        if (a.is_vectorized) { \
            UNROLL for (int i = 0; i < sizeof group / 16; i++) \
                group.words[i] = af_load_word(AF_ADDRESS(const uint4, buffer + a.offset) + i); \
        } else { \
            EACH(k) if (k < a.count) group.at[k] = AF_ADDRESS(const type, buffer + a.offset)[k * a.stride]; \
        } \
        return group; \
    } \
    AF_INLINE void store_##name(u64 buffer, access a, name group) { \
        if (a.is_vectorized) { \
            UNROLL for (int i = 0; i < sizeof group / 16; i++) \
                af_store_word(AF_ADDRESS(uint4, buffer + a.offset) + i, group.words[i]); \
        } else { \
            EACH(k) if (k < a.count) AF_ADDRESS(type, buffer + a.offset)[k * a.stride] = group.at[k]; \
        } \
    }

#define SUM_OVER_WARP(sum) \
    UNROLL for (int distance = 1; distance < 32; distance *= 2) { \
        FINE other; \
        AF_SHUFFLE(FINE, other, sum, af_seat ^ distance); \
        sum += other; \
    }

