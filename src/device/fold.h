/* The fold kernel on a device: fold.inc, compiled once for each variant of a pass that is used. */
#pragma once

#include "device/programs.h"
#include "fold/types.h"

enum { AF_MOST_OPERANDS = 32 };

/* Element i of a pass is element first + i of these buffers. With a `column` stride, that lies as
 * allfold_strides says. */
typedef struct af_operands {
    void *const *buffers;
    int count;
    size_t first;
    allfold_strides strides;
} af_operands;

typedef struct af_device_pass {
    allfold_type in, out;
    allfold_op op;
    uint64_t divisor; /* of an average, or 0 */
    size_t count, columns;
    af_operands sources, destinations;

    /* Each may have no buffer. With normed ones, the pass is whole rows, and it needs no
     * destination if it has one source and no residual. */
    af_operands residual, normed;
    const void *weight;
    bool f32_weight, round_before_weight;
    double eps;

    /* The order is a + (b + (c + ...)), and all sources but the last have the accumulator type. */
    bool is_chain;
} af_device_pass;

/* The type whose pass with one source keeps the bits of elements of `size` bytes. */
static inline allfold_type af_get_copy_type(size_t size) {
    return size == af_types[AF_I128].size ? AF_I128
                                          : (allfold_type)(ALLFOLD_U8 + af_log2((int)size));
}

/* Adds the pass to the stream. Addresses are aligned as their elements are. */
allfold_status af_device_fold(allfold_stream stream, const af_device_pass *pass);

/* The RMSNorm of `pass` alone, which reads its first destination. */
af_device_pass af_get_norm_pass(const af_device_pass *pass);

/* ---- For kernels that contain a pass ------------------------------------------------------- */

/* The compile-time arguments of fold.inc. */
typedef struct af_fold_variant {
    uint8_t in, wide, out, op, levels;
    bool averages, norms, is_chain;
} af_fold_variant;

af_fold_variant af_get_fold_variant(const af_device_pass *pass);

/* The elements that one thread handles at once. */
size_t af_get_group_length(af_fold_variant variant);

/* Writes what precedes the first instance of fold.inc, and one instance. */
void af_write_fold_prelude(FILE *file);
void af_write_fold_instance(FILE *file, af_fold_variant variant);

/* The run-time arguments, as in elements.inc. */
typedef struct af_kernel_view {
    uint64_t first, row, column;
    uint64_t is_skewed; /* its buffers differ in their alignment to 16 bytes */
} af_kernel_view;

typedef struct af_kernel_pass {
    const void *residual, *weight;
    af_kernel_view in, out, residual_view, normed_view;
    uint64_t columns, divisor;
    union {
        double wide;
        float narrow;
    } eps;
    int source_count, destination_count, normed_count, f32_weight, round_before_weight, unused;
} af_kernel_pass;

af_kernel_pass af_encode_pass(const af_device_pass *pass);

/* Its key is an af_fold_variant. */
extern const af_program_kind af_fold_program;
