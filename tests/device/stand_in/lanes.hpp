// What NVRTC has built in, for the host's C++ compiler, and the parts of the dialect that are PTX.
#include "stand_in.h"

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(lanes)
#define __shared__
#define af_shared (*stand_in_shared_words())
#define threadIdx (stand_in_here()->lane)
#define blockDim (stand_in_here()->lanes)
#define blockIdx (stand_in_here()->block)
#define gridDim (stand_in_here()->blocks)
#define __syncthreads() stand_in_barrier(__LINE__, 0)
#define __syncthreads_or(flag) stand_in_barrier(__LINE__, flag)
#define __syncwarp(team) stand_in_shuffle(team, 0, -1)
#define __any_sync(team, flag) stand_in_shuffle(team, (flag) != 0, -1)
#define AF_ADDRESS(type, bits) ((type *)stand_in_translate((const void *)(bits)))
#define __ffs __builtin_ffs
#define __fsqrt_rn __builtin_sqrtf
#define __dsqrt_rn __builtin_sqrt
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define af_widen_f16(bits) ((float)__builtin_bit_cast(_Float16, bits))
#define af_narrow_f16(x) __builtin_bit_cast(unsigned short, (_Float16)(x))
#define af_load_word(at) (*(at))
#define af_store_word(at, word) (*(at) = (word))
#define AF_COPY_LATER(to, from) stand_in_copy_later(&(to), &(from), sizeof(to))
#define af_await_copies stand_in_await_copies

// The dialect's own declaration of af_shared becomes one of this function.
inline uint4 (*stand_in_shared_words()) [] { return (uint4(*)[])stand_in_shared(); }

template <typename T>
T __shfl_sync(unsigned team, T value, int from, int width = 32) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = stand_in_shuffle(team, bits, (threadIdx.x & 31 & -width) + from % width);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// The lanes of a launch share a thread.
#define ATOMIC(Name, result)                                                                       \
    template <typename T> void atomic##Name(T *at, T value) {                                      \
        *at = (result);                                                                            \
    }
ATOMIC(Add, *at + value)
ATOMIC(Min, *at < value ? *at : value)
ATOMIC(Max, *at > value ? *at : value)
ATOMIC(And, value &at[0])
ATOMIC(Or, *at | value)
ATOMIC(Xor, *at ^ value)

template <typename T> T atomicExch(T *at, T value) {
    return __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST);
}

// Other ranks may run at each of these.
template <typename T> T af_load_acquire(const T *address, bool) {
    stand_in_yield(false);
    const T value = __atomic_load_n(address, __ATOMIC_ACQUIRE);
    stand_in_yield(false);
    return value;
}

template <typename T> void af_store_release(T *address, T value, bool) {
    stand_in_yield(true);
    __atomic_store_n(address, value, __ATOMIC_RELEASE);
}

template <typename T> T af_add_relaxed(T *address, T value) {
    stand_in_yield(true);
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

#define af_load_relaxed(address) __atomic_load_n(address, __ATOMIC_RELAXED)
#define af_get_nanoseconds stand_in_get_nanoseconds

template <typename T> struct argument {
    static T from(void *bytes) {
        return *(T *)bytes;
    }
};

template <typename T> struct argument<T *> {
    static T *from(void *bytes) {
        return *(T **)bytes ? (T *)stand_in_translate(*(T **)bytes) : nullptr;
    }
};

template <auto kernel> struct entry;

template <typename... Types, void (*kernel)(Types...)> struct entry<kernel> {
    static constexpr size_t sizes[] = {sizeof(Types)..., 0};

    template <size_t... i> static void spread(void **arguments) {
        kernel(argument<Types>::from(arguments[i])...);
    }

    static void call(void **arguments) {
        spread<__integer_pack(sizeof...(Types))...>(arguments);
    }
};

#define ENTRY(name)                                                                                \
    extern "C" const stand_in_entry entry_##name = {entry<name>::call, entry<name>::sizes};
