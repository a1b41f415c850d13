/* The kernels of one instruction set, and the choice among the sets. */
#pragma once

#include "fold/types.h"

/* The most sources that a kernel folds in registers. af_fold builds larger trees from these. */
enum { AF_RADIX = 4 };

/* One pass over `count` elements. A destination may be exactly a source or the residual. */
typedef struct af_pass {
    const void *const *sources;
    void *const *destinations;
    int source_count, destination_count;
    size_t count;
    uint64_t divisor;     /* floats: above 1, it divides the result before the rounding */
    const void *residual; /* floats: of the destinations' type, or nullptr */
    int raw_count;        /* with a residual: the first destinations, which do not get it */
} af_pass;

/* RMSNorm of one row. No destination overlaps the row or the weight. */
typedef struct af_row {
    const void *values, *weight;
    void *const *destinations;
    int destination_count;
    size_t columns;
    double eps;
    bool f32_weight, round_before_weight;
    const void *next; /* a peer's memory that the caller needs next, to be claimed meanwhile */
    size_t next_bytes;
} af_row;

typedef void af_fold_kernel(const af_pass *pass);
typedef void af_norm_kernel(const af_row *row);

/* The steps of an integer average. A destination overlaps no source. */
typedef void af_add_kernel(void *sums, const void *const sources[AF_RADIX], size_t count);
typedef void af_divide_kernel(void *quotients, const void *sums, size_t count, uint64_t divisor);
typedef void af_pair_average_kernel(void *averages, const void *left, const void *right,
                                    size_t count);
enum { AF_MAX_KERNEL_DIVISOR = 32768 };

typedef struct af_isa {
    const char *name;
    /* For any pair that af_has_op, with `in` and `out` equal, or one of them the other's
     * accumulator, or F64 and F32. */
    af_fold_kernel *(*fold)(allfold_type in, allfold_op op, allfold_type out);
    af_norm_kernel *(*norm)(allfold_type type);
    /* nullptr for a pair that only more than AF_MAX_KERNEL_DIVISOR inputs need */
    af_add_kernel *(*add_integers)(allfold_type source, allfold_type sum);
    /* For a divisor from 2 to AF_MAX_KERNEL_DIVISOR, and its af_get_sum_type. */
    af_divide_kernel *(*divide)(allfold_type sum, allfold_type out);
    af_pair_average_kernel *(*average_pair)(allfold_type integer);
    /* memcpy that leaves the destination out of the caches */
    void (*stream)(void *to, const void *from, size_t bytes);
} af_isa;

/* The sets that this build has and this CPU runs, from worst to best. Returns their number. */
enum { AF_MOST_ISAS = 3 };
int af_isa_list(const af_isa *sets[AF_MOST_ISAS]);

/* The set that ALLFOLD_ISA names, or else the best. */
allfold_status af_isa_choose(const af_isa **isa);
