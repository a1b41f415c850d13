/* The contract, one element at a time and as literally as it is written. It shares no code with the
 * library, whose results are checked against it. An element is its bits, in the low end of a word.
 */
#pragma once

#include <allfold.h>
#include <stdint.h>

size_t ref_size(allfold_type type);
bool ref_is_float(allfold_type type);

uint64_t ref_get(allfold_type type, const void *buffer, size_t index);
void ref_set(allfold_type type, void *buffer, size_t index, uint64_t element);

/* For floats. Rounding is to nearest even, and gives the canonical NaN. */
double ref_value(allfold_type type, uint64_t element);
uint64_t ref_round(allfold_type type, double value);

/* `elements` holds `inputs` for each of `ranks`, rank by rank. */
uint64_t ref_fold(allfold_type type, allfold_op op, allfold_type out, const uint64_t *elements,
                  int ranks, int inputs);

/* The epilogue's two halves. */
uint64_t ref_add_residual(allfold_type type, uint64_t sum, uint64_t residual);
void ref_norm(allfold_type type, const void *row, size_t columns, const void *weight,
              allfold_type weight_type, double eps, bool round_before_weight, void *normed);

/* Well-mixed bits that depend on both arguments. */
uint64_t ref_random(uint64_t seed, uint64_t index);

/* An integer at or next to an end of the type's range, or near zero, for one input of element
 * `index`. All inputs of an element are near the same end, for half of the indexes. */
uint64_t ref_sample_extreme(allfold_type integer, uint64_t input, uint64_t index);

/* A finite element for which the order of `op` matters, from such bits. */
uint64_t ref_sample(allfold_type type, allfold_op op, uint64_t random);
