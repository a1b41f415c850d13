/* Mixing of bits, for names and checksums. Nothing here resists an attacker. */
#pragma once

#include <stdint.h>

/* One-to-one. */
static inline uint64_t af_scramble(uint64_t value) {
    for (int round = 0; round < 3; round++)
        value = (value ^ value >> 31) * 0x9e3779b97f4a7c15U;
    return value;
}

/* Adds `string`, and its end, to `hash`. */
static inline uint64_t af_hash_text(uint64_t hash, const char *string) {
    do
        hash = af_scramble(hash + 1 + (unsigned char)*string);
    while (*string++);
    return hash;
}
