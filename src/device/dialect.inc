/* ---- One language for CUDA and OpenCL ----------------------------------------------------------- *
 * A block has a power of two of lanes, in warps of 32, except in a compiled kernel's row form. All its lanes must reach each barrier and
 * each shuffle. `af_shared` is the block's memory, as much as the launch asks for.
 *
 * On CUDA, AF_TEAM may be defined as a power of two up to 32. Each run of so many lanes then acts as
 * a block of one short warp, which has no use of `af_shared`. */

#ifdef __OPENCL_VERSION__
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define AF_HAS_F64
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif
typedef char i8;
typedef long i64;
typedef ulong u64;

#define AF_GLOBAL __global
#define AF_LOCAL __local
#define AF_INLINE static inline __attribute__((always_inline))
#define AF_KERNEL(name, most_lanes, ...) \
    __kernel void name(__VA_ARGS__, AF_SHARED_PARAMETERS)
#define AF_SHARED_PARAMETERS __local uint4 *af_shared, __local u64 *af_swap
#define AF_SHARED_ARGUMENTS af_shared, af_swap
#define AF_CONSTANT const
#define AF_ADDRESS(type, bits) ((__global type *)(bits))
#define af_lane ((int)get_local_id(0))
#define af_lanes ((int)get_local_size(0))
#define af_block ((i64)get_group_id(0))
#define af_blocks ((i64)get_num_groups(0))
#define af_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

/* `to` gets the `value` of lane `from` of this warp. */
#define AF_SHUFFLE(type, to, value, from) do { \
    *(__local type *)(af_swap + af_lane) = (value); \
    af_barrier(); \
    to = *(__local type *)(af_swap + (af_lane & -32) + (from)); \
    af_barrier(); } while (0)

/* A barrier that leaves `flag` set on all lanes if it was on any. */
#define AF_BARRIER_OR(flag) do { \
    if (af_lane == 0) af_swap[af_lanes] = 0; \
    af_barrier(); \
    if (flag) af_swap[af_lanes] = 1; \
    af_barrier(); \
    flag = af_swap[af_lanes]; \
    af_barrier(); } while (0)

#define af_load_word(at) (*(at))
#define af_store_word(at, word) (*(at) = (word))
#define AF_COPY_LATER(to, from) ((to) = (from))
#define af_await_copies()
#define AF_ATOMIC_32(op, Op, type, at, value) atomic_##op(at, (type)(value))
#define AF_ATOMIC_64(op, Op, type, at, value) atom_##op(at, (type)(value))
#define af_as_f32 as_float
#define af_as_u32 as_uint
#define af_as_f64 as_double
#define af_as_u64 as_ulong
#define af_sqrt_f32 sqrt
#define af_sqrt_f64 sqrt
#define af_find_first_set(mask) (31 - clz((mask) & -(mask)))

AF_INLINE float af_widen_f16(ushort bits) { return vload_half(0, (const half *)&bits); }
AF_INLINE ushort af_narrow_f16(float x) { ushort bits; vstore_half_rte(x, 0, (half *)&bits); return bits; }

#else /* CUDA. Compile it with --fmad=false. */
#define AF_HAS_F64
typedef signed char i8;
typedef long long i64;
typedef unsigned long long u64;

extern __shared__ uint4 af_shared[];
#define AF_GLOBAL
#define AF_LOCAL
#define AF_INLINE static __device__ __forceinline__
#define AF_KERNEL(name, most_lanes, ...) \
    extern "C" __global__ void __launch_bounds__(most_lanes) name(__VA_ARGS__)
#define AF_SHARED_PARAMETERS int /* a function sees af_shared without a parameter */
#define AF_SHARED_ARGUMENTS 0
#define AF_CONSTANT const __grid_constant__
#ifndef AF_ADDRESS /* with __cvta_global_to_generic here, NVRTC 13.0 never finishes some kernels */
#define AF_ADDRESS(type, bits) ((type *)(bits))
#endif

#ifdef AF_TEAM
#define af_lane ((int)(threadIdx.x % AF_TEAM))
#define af_lanes AF_TEAM
#define af_seats AF_TEAM
#define af_block ((i64)blockIdx.x * (blockDim.x / AF_TEAM) + threadIdx.x / AF_TEAM)
#define af_blocks ((i64)gridDim.x * (blockDim.x / AF_TEAM))
#define af_team (~0u >> (32 - AF_TEAM) << (threadIdx.x & 31 & -AF_TEAM))
#define af_barrier() __syncwarp(af_team)
#define AF_SHUFFLE(type, to, value, from) (to = (type)__shfl_sync(af_team, value, from, AF_TEAM))
#define AF_BARRIER_OR(flag) (af_barrier(), flag = __any_sync(af_team, flag))
#else
#define af_lane ((int)threadIdx.x)
#define af_lanes ((int)blockDim.x)
#define af_block ((i64)blockIdx.x)
#define af_blocks ((i64)gridDim.x)
#define af_barrier() __syncthreads()
#define AF_SHUFFLE(type, to, value, from) (to = (type)__shfl_sync(~0u, value, from))
#define AF_BARRIER_OR(flag) (flag = __syncthreads_or(flag))
#endif

/* Atomics that ignore the sign are defined only without one. */
#define AF_ATOMIC_32(op, Op, type, at, value) atomic##Op((type *)(at), (type)(value))
#define AF_ATOMIC_64 AF_ATOMIC_32
#define af_as_f32 __uint_as_float
#define af_as_u32 __float_as_uint
#define af_as_f64(x) __longlong_as_double((i64)(x))
#define af_as_u64(x) ((u64)__double_as_longlong(x))
#define af_sqrt_f32 __fsqrt_rn
#define af_sqrt_f64 __dsqrt_rn
#define af_find_first_set(mask) (__ffs(mask) - 1)

#ifdef __CUDA_ARCH__
AF_INLINE float af_widen_f16(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

AF_INLINE unsigned short af_narrow_f16(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}

/* From and to global memory. NVRTC may split a plain store into four. */
AF_INLINE uint4 af_load_word(const uint4 *at) {
    uint4 word;
    asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];" :
                 "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w) : "l"(at) : "memory");
    return word;
}

AF_INLINE void af_store_word(uint4 *at, uint4 word) {
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::
                 "l"(at), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w) : "memory");
}

/* An element of 4 or 8 bytes, from global to shared memory. It is there after af_await_copies. */
#if __CUDA_ARCH__ >= 800
#define AF_COPY_LATER(to, from) \
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" :: \
                 "r"((unsigned)__cvta_generic_to_shared(&(to))), "l"(&(from)), "n"(sizeof(to)) : "memory")
#define af_await_copies() asm volatile("cp.async.wait_all;" ::: "memory")
#else
#define AF_COPY_LATER(to, from) ((to) = (from))
#define af_await_copies()
#endif
#endif
#endif

#ifdef AF_HAS_F64
typedef double f64;
#endif
typedef float f32;
typedef short i16;
typedef int i32;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;

#ifndef af_seats
#define af_seats 32 /* in a warp */
#endif
#define af_warp (af_lane >> 5)
#define af_warps (af_lanes / af_seats)
#define af_seat (af_lane & 31) /* in the warp */

#define AF_EXTREMES(type) \
    AF_INLINE type af_min_##type(type a, type b) { return a < b ? a : b; } \
    AF_INLINE type af_max_##type(type a, type b) { return a > b ? a : b; }
AF_EXTREMES(i8) AF_EXTREMES(i16) AF_EXTREMES(i32) AF_EXTREMES(i64)
AF_EXTREMES(u8) AF_EXTREMES(u16) AF_EXTREMES(u32) AF_EXTREMES(u64)

/* A block folds `count` leaves by giving each warp one subtree, which that takes in rounds of `each`
 * leaves a lane. This is the size of those subtrees. */
AF_INLINE i64 af_subtree(i64 count, int each) {
    i64 size = af_seats * each;
    while (size * af_warps < count)
        size *= 2;
    return size;
}
