/* Exact integer averages, a block at a time, with the sums in the first-level cache. */
#include "fold/average.h"

enum { BLOCK_BYTES = 4096 };

static __int128 load_integer(allfold_type type, const void *values, size_t index) {
    const size_t size = af_types[type].size, unused_bits = 8 * (sizeof(__int128) - size);
    unsigned __int128 bits = 0;
    memcpy(&bits, (const char *)values + index * size, size);
    return af_is_signed(type) ? (__int128)(bits << unused_bits) >> unused_bits : (__int128)bits;
}

static void store_integer(allfold_type type, void *values, size_t index, __int128 value) {
    memcpy((char *)values + index * af_types[type].size, &value, af_types[type].size);
}

/* Adds elements [first, first + count) of each source to a block of sums. */
static void add_sources(const af_isa *isa, allfold_type sum_type, void *sums,
                        allfold_type source_type, const void *const *sources, int source_count,
                        size_t first, size_t count) {
    alignas(AF_LINE) static const char zeros[BLOCK_BYTES] = {};
    af_add_kernel *kernel = isa->add_integers(source_type, sum_type);
    for (int k = 0; k < source_count && !kernel; k++)
        for (size_t i = 0; i < count; i++)
            store_integer(sum_type, sums, i,
                          load_integer(sum_type, sums, i) +
                              load_integer(source_type, sources[k], first + i));
    for (int k = 0; k < source_count && kernel; k += AF_RADIX) {
        const void *operands[AF_RADIX];
        for (int i = 0; i < AF_RADIX; i++)
            operands[i] = k + i < source_count
                              ? (const char *)sources[k + i] + first * af_types[source_type].size
                              : zeros;
        kernel(sums, operands, count);
    }
}

void af_add_integers(const af_isa *isa, allfold_type sum_type, void *sums, allfold_type source_type,
                     const void *source, size_t count) {
    const size_t sum_size = af_types[sum_type].size, block_length = BLOCK_BYTES / sum_size;
    for (size_t first = 0; first < count; first += block_length)
        add_sources(isa, sum_type, (char *)sums + first * sum_size, source_type, &source, 1, first,
                    af_min(block_length, count - first));
}

static void divide_sums(const af_fold *fold, void *quotients, const void *sums, size_t count) {
    if (fold->divisor <= AF_MAX_KERNEL_DIVISOR) {
        fold->isa->divide(fold->accumulator, fold->out)(quotients, sums, count, fold->divisor);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store_integer(fold->out, quotients, i,
                      load_integer(fold->accumulator, sums, i) / fold->divisor);
}

/* Computes elements [first, first + count) of the pass into `result`. */
static void compute_block(const af_fold *fold, const af_pass *pass, size_t first, size_t count,
                          void *result) {
    const size_t offset = first * af_types[fold->in].size;
    if (fold->divisor == 2 && fold->in == fold->out) {
        fold->isa->average_pair(fold->in)(result, (const char *)pass->sources[0] + offset,
                                          (const char *)pass->sources[1] + offset, count);
        return;
    }
    alignas(AF_LINE) char scratch[BLOCK_BYTES];
    void *sums = fold->divisor ? scratch : result;
    memset(sums, 0, count * af_types[fold->accumulator].size);
    add_sources(fold->isa, fold->accumulator, sums, fold->in, pass->sources, pass->source_count,
                first, count);
    if (fold->divisor)
        divide_sums(fold, result, sums, count);
}

void af_average_integers(const af_fold *fold, const af_pass *pass) {
    const size_t block_length = BLOCK_BYTES / af_types[fold->accumulator].size;
    const size_t out_size = af_types[fold->out].size;
    alignas(AF_LINE) char result[BLOCK_BYTES];
    for (size_t first = 0; first < pass->count; first += block_length) {
        const size_t count = af_min(block_length, pass->count - first);
        compute_block(fold, pass, first, count, result);
        for (int i = 0; i < pass->destination_count; i++)
            af_copy((char *)pass->destinations[i] + first * out_size, result, count * out_size);
    }
}
