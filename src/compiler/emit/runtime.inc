/* ---- The same in every file that Allfold writes ----------------------------------------------- */

#if defined(__FAST_MATH__) || __FLT_EVAL_METHOD__ == 2
#error "Fast math, or the x87, would change these kernels' bits."
#endif
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wunused-function"
#define AF_SIMD _Pragma("clang loop vectorize(assume_safety)")
#define AF_PICK(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
/* Jump threading takes a sixth of the compiler's time, and gains these loops nothing. */
#pragma GCC optimize("fp-contract=off", "no-trapping-math", "tree-vectorize", "vect-cost-model=dynamic", \
                     "peel-loops", "no-tree-loop-distribute-patterns", "no-thread-jumps")
#define AF_SIMD _Pragma("GCC ivdep")
#define AF_PICK(type, a, b, ...) __builtin_shuffle(a, b, (type){__VA_ARGS__})
#endif
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wshadow"
#pragma GCC diagnostic ignored "-Wtype-limits"
#define AF_INLINE static inline __attribute__((always_inline))

typedef double f64;
typedef float f32;
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#define AF_REINTERPRET(to, from) \
    AF_INLINE to af_as_##to(from x) { return (union { from given; to taken; }){x}.taken; }
AF_REINTERPRET(f32, u32) AF_REINTERPRET(u32, f32) AF_REINTERPRET(f64, u64) AF_REINTERPRET(u64, f64)

#define af_wrap_i16(x) ((i16)(x))

#define AF_EXTREMES(type) \
    AF_INLINE type af_min_##type(type a, type b) { return a < b ? a : b; } \
    AF_INLINE type af_max_##type(type a, type b) { return a > b ? a : b; }
AF_EXTREMES(i8) AF_EXTREMES(i16) AF_EXTREMES(i32) AF_EXTREMES(i64)
AF_EXTREMES(u8) AF_EXTREMES(u16) AF_EXTREMES(u32) AF_EXTREMES(u64)

#if defined(__NO_MATH_ERRNO__) && (defined(__SSE2__) || defined(__aarch64__) || __riscv_flen >= 64)
#define af_sqrt_f32 __builtin_sqrtf
#define af_sqrt_f64 __builtin_sqrt
#else
/* Digit by digit, for want of libm. The root has one digit more than it keeps, and is never a tie. */
static inline f64 af_sqrt_f64(f64 x) {
    if (!(x > 0) || x > 0x1.fffffffffffffp1023)
        return x < 0 ? af_as_f64((u64)0x7ff8 << 48) : x;
    const int tiny = x < 0x1p-1022;
    const u64 bits = af_as_u64(tiny ? x * 0x1p108 : x), one = (u64)1 << 52;
    u64 digits = ((bits & (one - 1)) | one) << (bits & one ? 10 : 11), root = 0, rest = 0;
    for (int i = 0; i < 54; i++, digits <<= 2) {
        rest = rest << 2 | digits >> 62;
        root <<= 1;
        if (rest > 2 * root)
            rest -= 2 * root++ + 1;
    }
    return af_as_f64((((bits >> 52) + 1021) / 2 - 54 * tiny) * one + (root + 1) / 2);
}
AF_INLINE f32 af_sqrt_f32(f32 x) { return (f32)af_sqrt_f64(x); }
#endif

/* ---- Threads ---------------------------------------------------------------------------------- */

/* The start of the workspace. */
typedef struct af_shared {
    u32 failed_at; /* the barrier at which all threads give up, counted from 1 */
    int code;
    _Alignas(64) size_t claimed;
} af_shared;

typedef struct af_thread {
    const allfold_host *host;
    af_shared *shared; /* or NULL if the kernel needs none */
    u32 barriers;
    size_t dealt;
} af_thread;

/* Returns the code of a failure before this barrier. A quick thread may already have one after it. */
static inline int af_barrier(af_thread *t) {
    if (t->host->threads > 1)
        t->host->barrier(t->host->context);
    t->barriers = t->barriers % 0x40000000 + 1;
    return t->shared && __atomic_load_n(&t->shared->failed_at, __ATOMIC_RELAXED) == t->barriers
               ? t->shared->code : 0;
}

/* Joins the others at whichever barrier they reach next. */
static __attribute__((cold, unused)) int af_fail(af_thread *t, int code) {
    u32 none = 0;
    if (__atomic_compare_exchange_n(&t->shared->failed_at, &none, t->barriers % 0x40000000 + 1, 0,
                                    __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        t->shared->code = code;
    return af_barrier(t);
}

static inline void af_share_workspace(af_thread *t) {
    af_shared *shared = (af_shared *)t->host->workspace;
    if (t->host->thread == 0)
        shared->failed_at = 0, shared->claimed = 0;
    af_barrier(t);
    t->shared = shared;
}

/* The first of `count` passes that belongs to this thread, or with `next` to the one after it. */
AF_INLINE i64 af_share(const af_thread *t, i64 count, int next) {
    const i64 thread = t->host->thread + next, threads = t->host->threads;
    return threads == 1 ? next * count : count / threads * thread + af_min_i64(count % threads, thread);
}

/* Takes the next run of passes, if one is left. The counter only rises, and never past a loop's own
 * runs, so it serves all loops with no barrier between them. */
static inline int af_claim(af_thread *t, i64 count, i64 *from, i64 *to) {
    const i64 run = count / (32 * t->host->threads) + 1;
    const size_t runs = (size_t)((count + run - 1) / run);
    size_t next = __atomic_load_n(&t->shared->claimed, __ATOMIC_RELAXED);
    while (next - t->dealt < runs)
        if (__atomic_compare_exchange_n(&t->shared->claimed, &next, next + 1, 1, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
            return *from = (i64)(next - t->dealt) * run, *to = af_min_i64(*from + run, count), 1;
    t->dealt += runs;
    return 0;
}

#define AF_ATOMIC(type, at, operand, result) do { \
    type *const cell = &(at), given = (operand), old = __atomic_load_n(cell, __ATOMIC_RELAXED); \
    if (host->threads == 1) *cell = (result); \
    else while ((type)(result) != old && !__atomic_compare_exchange_n( \
        cell, &old, (type)(result), 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {} } while (0)

/* ---- Sizes ------------------------------------------------------------------------------------ */

/* The passes of two loops, one in the other. More than this could never end. */
AF_INLINE i64 af_passes(i64 a, i64 b) {
    return a <= 0 || b <= 0 ? 0 : (f64)a * (f64)b > 0x1p62 ? (i64)1 << 62 : a * b;
}

/* Bytes times an extent, or -1 from the first that is negative or too large. */
AF_INLINE i64 af_bytes(i64 bytes, i64 extent) {
    const f64 most = sizeof(size_t) < 8 ? 0x1p31 : 0x1p48;
    return bytes < 0 || extent < 0 || extent >= (i64)1 << 48 || (f64)bytes * (f64)extent >= most
               ? -1 : bytes * extent;
}

/* Adds so many buffers to the workspace, and notes where they start and how far apart they lie. */
AF_INLINE i64 af_reserve(i64 total, i64 bytes, int copies, i64 *place) {
    place[0] = total, place[1] = (bytes + 127) / 128 * 128;
    const i64 more = bytes < 0 ? -1 : af_bytes(place[1], copies);
    return total < 0 || more < 0 ? -1 : af_bytes(1, total + more);
}

AF_INLINE int af_overlap(const void *a, i64 a_bytes, const void *b, i64 b_bytes) {
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + (size_t)b_bytes &&
           (uintptr_t)b < (uintptr_t)a + (size_t)a_bytes;
}

/* ---- Folds ------------------------------------------------------------------------------------ *
 * Whole subtrees of one size go on a stack, where two of a size make one of the next. */

#ifndef AF_STRIP
#define AF_STRIP 2048 /* columns that are folded side by side */
#endif
#define AF_CHUNK 512 /* leaves of a subtree, for an operator of the kernel's own */
#define AF_FEW 12    /* leaves that are quicker without vectors */
#define AF_PIECES 16 /* subtrees for each thread, at most */

AF_INLINE int af_merges(i64 earlier, int is_last, int depth) {
    return is_last ? depth : __builtin_ctzll(~(u64)earlier);
}

AF_INLINE i64 af_levels(i64 leaves) {
    return leaves < 1 ? 1 : 65 - __builtin_clzll((u64)leaves);
}

/* For the chunk that is 2 KiB on, unless the whole array fits in a core's own cache. */
AF_INLINE void af_prefetch(const void *start, int bytes, i64 array_bytes) {
    if (array_bytes > 1 << 20)
        _Pragma("GCC unroll 16") for (int at = 0; at < bytes; at += 64)
            __builtin_prefetch((const void *)((uintptr_t)start + 2048 + at));
}

/* The size of the subtrees that are dealt to the threads. */
static inline i64 af_piece(i64 count, int threads) {
    const i64 least = threads == 1 ? count : (count + AF_PIECES * threads - 1) / (AF_PIECES * threads);
    return least < 2 ? 1 : (i64)1 << (64 - __builtin_clzll((u64)least - 1));
}

/* Which elements of two vectors a step of the tree takes: with `o` 0 the left operands, with 1 the
 * right ones. Shuffles within 16 bytes are the quickest, so the first steps keep within such parts,
 * and the next pair whole parts. That leaves the sums in order, and later steps pair neighbours. */
#define AF_ALTERNATE_2(at) at, at + 2
#define AF_ALTERNATE_4(at) AF_ALTERNATE_2(at), AF_ALTERNATE_2(at + 4)
#define AF_ALTERNATE_8(at) AF_ALTERNATE_4(at), AF_ALTERNATE_4(at + 8)
#define AF_WITHIN(at, width) AF_ALTERNATE_2(at), AF_ALTERNATE_2(at + width)
#define AF_PART_2(at) 2 * (at), 2 * (at) + 1
#define AF_PART_4(at) AF_PART_2(2 * (at)), AF_PART_2(2 * (at) + 1)
#if defined(__AVX512F__)
enum { AF_VECTOR = 64 };
#define AF_LATER_f32(o) AF_ALTERNATE_8(o), AF_ALTERNATE_8(o + 16)
#define AF_STEP1_f32(o) AF_WITHIN(o, 16), AF_WITHIN(o + 4, 16), AF_WITHIN(o + 8, 16), AF_WITHIN(o + 12, 16)
#define AF_STEP3_f32(o) AF_PART_4(o), AF_PART_4(o + 2), AF_PART_4(o + 4), AF_PART_4(o + 6)
#define AF_STEP4_f32 AF_STEP3_f32
#define AF_LATER_f64 AF_ALTERNATE_8
#define AF_STEP1_f64(o) o, o + 8, o + 2, o + 10, o + 4, o + 12, o + 6, o + 14
#define AF_STEP2_f64(o) AF_PART_2(o), AF_PART_2(o + 2), AF_PART_2(o + 4), AF_PART_2(o + 6)
#define AF_STEP3_f64 AF_STEP2_f64
#elif defined(__AVX2__)
enum { AF_VECTOR = 32 };
#define AF_LATER_f32 AF_ALTERNATE_8
#define AF_STEP1_f32(o) AF_WITHIN(o, 8), AF_WITHIN(o + 4, 8)
#define AF_STEP3_f32(o) AF_PART_4(o), AF_PART_4(o + 2)
#define AF_STEP4_f32 AF_LATER_f32
#define AF_LATER_f64 AF_ALTERNATE_4
#define AF_STEP1_f64(o) o, o + 4, o + 2, o + 6
#define AF_STEP2_f64(o) AF_PART_2(o), AF_PART_2(o + 2)
#define AF_STEP3_f64 AF_LATER_f64
#else
enum { AF_VECTOR = 16 };
#define AF_LATER_f32 AF_ALTERNATE_4
#define AF_STEP1_f32 AF_LATER_f32
#define AF_STEP3_f32 AF_LATER_f32
#define AF_STEP4_f32 AF_LATER_f32
#define AF_LATER_f64 AF_ALTERNATE_2
#define AF_STEP1_f64 AF_LATER_f64
#define AF_STEP2_f64 AF_LATER_f64
#define AF_STEP3_f64 AF_LATER_f64
#endif
#define AF_STEP2_f32 AF_STEP1_f32
#define AF_STEP4_f64 AF_LATER_f64

enum { AF_CHUNK_f32 = 16 * AF_VECTOR / 4, AF_CHUNK_f64 = 16 * AF_VECTOR / 8 };
typedef f32 af_f32s __attribute__((vector_size(AF_VECTOR), may_alias));
typedef f64 af_f64s __attribute__((vector_size(AF_VECTOR), may_alias));
typedef i32 af_f32_picks __attribute__((vector_size(AF_VECTOR)));
typedef i64 af_f64_picks __attribute__((vector_size(AF_VECTOR)));

#define AF_STEP(name, type, op, picks, a, b) \
    AF_INLINE af_##type##s name(const af_##type##s *v) { \
        const af_##type##s left = a, right = b; \
        return AF_PICK(af_##type##_picks, left, right, picks##_##type(0)) op \
               AF_PICK(af_##type##_picks, left, right, picks##_##type(1)); \
    }

/* Sums and products of floats keep vectors of subtrees on their stack, at the level of their size.
 * NAME_push takes a chunk of up to 16 vectors of leaves, and NAME gives the root of all chunks.
 * Missing leaves are `blank`, which changes no bit. */
#define AF_TREE(name, type, op, blank) \
    AF_STEP(name##_2, type, op, AF_STEP1, v[0], v[1]) \
    AF_STEP(name##_4, type, op, AF_STEP2, name##_2(v), name##_2(v + 2)) \
    AF_STEP(name##_8, type, op, AF_STEP3, name##_4(v), name##_4(v + 4)) \
    AF_STEP(name##_16, type, op, AF_STEP4, name##_8(v), name##_8(v + 8)) \
    AF_STEP(name##_join, type, op, AF_LATER, v[0], v[1]) \
    AF_INLINE void name##_push(af_##type##s *stack, u64 earlier, type *leaves, i64 count) { \
        for (i64 i = count; i < AF_CHUNK_##type; i++) \
            leaves[i] = blank; \
        af_##type##s v = name##_16((af_##type##s *)leaves); \
        for (; earlier & 1; earlier >>= 1) \
            v = name##_join((af_##type##s[]){*stack++, v}); \
        *stack = v; \
    } \
    AF_INLINE type name(const af_##type##s *stack, u64 chunks) { \
        const af_##type##s none = -(-(type)blank + (af_##type##s){0}); \
        const int lowest = __builtin_ctzll(chunks); \
        af_##type##s v = stack[lowest]; \
        if (chunks >> lowest > 1) \
            v = name##_join((af_##type##s[]){v, none}); \
        for (int level = lowest + 1; chunks >> level; level++) \
            v = name##_join(chunks >> level & 1 ? (af_##type##s[]){stack[level], v} \
                                                : (af_##type##s[]){v, none}); \
        _Pragma("GCC unroll 4") for (size_t rest = AF_VECTOR / sizeof(type); rest > 1; rest /= 2) \
            v = name##_join((af_##type##s[]){v, v}); \
        return v[0]; \
    } \
    AF_INLINE type name##_few(type *leaves, i64 count) { \
        for (; count > 1; count = (count + 1) / 2) \
            for (i64 i = 0; i < count; i += 2) \
                leaves[i / 2] = i + 1 < count ? leaves[i] op leaves[i + 1] : leaves[i]; \
        return leaves[0]; \
    }
AF_TREE(af_sum_f32, f32, +, -0.0f) AF_TREE(af_prod_f32, f32, *, 1)
AF_TREE(af_sum_f64, f64, +, -0.0) AF_TREE(af_prod_f64, f64, *, 1)
