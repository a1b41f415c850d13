/* The samples depend on the elements' indexes alone, and not on their strides or addresses. */
#include "exec/checksum.h"

#include "base/hash.h"

/* An interval is odd, so that the samples do not keep to one column of rows of even length. */
enum { MIN_INTERVALS = 16, MAX_INTERVAL = 4095 };

/* Element i lies at i / columns * row_stride + i % columns, or at i if `row_stride` is 0. */
typedef struct sampled_buffer {
    const char *base;
    size_t element_size, columns, row_stride;
} sampled_buffer;

AF_INLINE uint64_t load_sample(const sampled_buffer *buffer, size_t index) {
    if (AF_UNLIKELY(buffer->row_stride))
        index = index / buffer->columns * buffer->row_stride + index % buffer->columns;
    const char *element = buffer->base + index * buffer->element_size;
    uint64_t bits = 0;
    if (buffer->element_size == 2)
        memcpy(&bits, element, 2);
    else if (buffer->element_size == 4)
        memcpy(&bits, element, 4);
    else
        memcpy(&bits, element, 8);
    return bits;
}

/* Both halves of the product count, so that a sign bit changes many bits and two cannot cancel. */
AF_INLINE uint64_t hash_sample(const sampled_buffer *buffer, size_t index) {
    const uint64_t factor = 0x9e3779b97f4a7c15U;
    const unsigned __int128 product =
        (unsigned __int128)(load_sample(buffer, index) ^ index * factor) * factor;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint16_t compute_checksum(sampled_buffer buffer, size_t first, size_t end) {
    if (first >= end)
        return 0;
    const size_t interval =
        (af_max(af_min((end - first) / MIN_INTERVALS, MAX_INTERVAL), 1) - 1) | 1;
    uint64_t hash = hash_sample(&buffer, end - 1);
    for (size_t index = first; index < end - 1; index += interval)
        hash += hash_sample(&buffer, index);
    return (uint16_t)(af_scramble(hash) >> 48);
}

void af_compute_checksums(af_detail *detail, const af_job *job, size_t first, size_t end) {
    const allfold_call *call = job->call;
    const size_t columns = call->columns;
    if (call->residual) {
        const size_t row_stride = job->residual_stride == columns ? 0 : job->residual_stride;
        const bool repeats = (call->flags & ALLFOLD_RESIDUAL_ROW) && call->count > columns;
        detail->residual_checksum =
            compute_checksum((sampled_buffer){call->residual, job->out.size, columns, row_stride},
                             repeats ? 0 : first, repeats ? columns : end);
    }
    if (job->norm)
        detail->weight_checksum = compute_checksum(
            (sampled_buffer){call->weight, .element_size = af_types[detail->weight_type].size}, 0,
            columns);
}
