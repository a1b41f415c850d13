
/* ---- The same in all kernels that Allfold writes for a GPU ---------------------------------------- *
 * The loader defines AF_SPILLED if a block's tiles do not fit in shared memory. */

#define AF_UNROLL _Pragma("unroll")

/* So many elements in registers, which move as words of 16 bytes. */
#define AF_WORDS(type, count) union { uint4 words[count * sizeof(type) / 16]; type at[count]; }
#define AF_EACH_WORD(name) AF_UNROLL for (int word = 0; word < sizeof name / 16; word++)

#ifdef AF_SPILLED
#define AF_TILE AF_GLOBAL
#define af_tiles(cell_bytes) (af_spill + af_block * af_tile_bytes)
#define AF_FILL(to, from) ((to) = (from))
#else
#define AF_TILE AF_LOCAL
#define af_tiles(cell_bytes) ((AF_LOCAL u8 *)af_shared + (cell_bytes))
#define AF_FILL AF_COPY_LATER
#endif
#define af_privates (af_own + (af_block * af_lanes + af_lane) * af_own_bytes)

/* NVRTC 13.0 gives +32768 for a 16-bit negation of -32768 to the next operation, so it must see
 * none. */
#ifdef __CUDA_ARCH__
AF_INLINE i16 af_wrap_i16(u32 x) {
    i32 wrapped;
    asm("cvt.s32.s16 %0, %1;" : "=r"(wrapped) : "r"(x));
    return wrapped;
}
#else
#define af_wrap_i16(x) ((i16)(x))
#endif

AF_INLINE i64 af_passes(i64 a, i64 b) { return a <= 0 || b <= 0 ? 0 : (i64)((u64)a * (u64)b); }

/* ---- The row form. A warp covers AF_ROUNDS runs of af_seats groups, and its block has any number of
 * warps. A group is a lane's N adjacent elements. */

#ifdef AF_ROUNDS
#define AF_EACH_ROUND AF_UNROLL for (int round = 0; round < AF_ROUNDS; round++)
#define af_column(round, n) (((af_warp * AF_ROUNDS + (round)) * af_seats + af_seat) * (n))

template <typename T, int N> union af_group { uint4 words[N * sizeof(T) / 16]; T at[N]; };

template <typename T, int N>
AF_INLINE void af_load_group(af_group<T, N> *groups, const T *row, int length, int round) {
    const int column = af_column(round, N);
    if ((u64)row % 16 == 0 && column + N <= length) {
        AF_EACH_WORD(groups[0]) groups[round].words[word] = ((const uint4 *)(row + column))[word];
    } else {
        AF_UNROLL for (int k = 0; k < N; k++)
            if (column + k < length) groups[round].at[k] = row[column + k];
    }
}

/* In an unaligned row, lanes first trade elements, so that each store fills whole memory sectors. */
template <typename T, int N> AF_INLINE void af_store_row(const af_group<T, N> *groups, T *row, int length) {
    AF_EACH_ROUND {
        const int column = af_column(round, N), warp_column = column - af_seat * N;
        if ((u64)row % 16 != 0) {
            _Pragma("unroll 1") for (int offset = af_seat; offset < N * af_seats; offset += af_seats) {
                T value = 0, other;
                AF_UNROLL for (int k = 0; k < N; k++) {
                    AF_SHUFFLE(T, other, groups[round].at[k], offset / N);
                    value = offset % N == k ? other : value;
                }
                if (warp_column + offset < length) row[warp_column + offset] = value;
            }
        } else if (column + N <= length) {
            AF_EACH_WORD(groups[0]) af_store_word((uint4 *)(row + column) + word, groups[round].words[word]);
        } else {
            AF_UNROLL for (int k = 0; k < N; k++)
                if (column + k < length) row[column + k] = groups[round].at[k];
        }
    }
}
#endif

