/* memcpy for payloads, without its cliff on AMD's Zen 3 and 4.
 *
 * Above 2 KiB glibc takes `rep movsb`, which there can run at a tenth of its speed, as it does
 * between a large block from malloc and a slot. Sparing only a destination that lies just further
 * into its page than the source, the known case, is not enough. */
#pragma once

#include <string.h>

#include "base/common.h"

constexpr size_t AF_COPY_STEP = 2048;

void af_copy_in_steps(void *to, const void *from, size_t bytes);

static inline void af_copy(void *to, const void *from, size_t bytes) {
#if defined(__x86_64__)
    if (bytes > AF_COPY_STEP && __builtin_cpu_is("amdfam19h")) {
        af_copy_in_steps(to, from, bytes);
        return;
    }
#endif
    memcpy(to, from, bytes);
}
