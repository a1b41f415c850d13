/* The memory orderings that Allfold uses, each with its reason. Anything rarer than these uses
 * C's sequentially consistent operations. */
#pragma once

#include <stdatomic.h>

/* Raises a flag after writing, or after reading, the memory that it guards. */
#define af_publish(flag, value) atomic_store_explicit(flag, value, memory_order_release)

/* Reads a flag before using the memory that it guards. Pairs with af_publish. */
#define af_observe(flag) atomic_load_explicit(flag, memory_order_acquire)

/* Reads a word that guards no other memory, where a stale value costs only time. */
#define af_peek(word) atomic_load_explicit(word, memory_order_relaxed)

/* Before a flag that tells whether what was just read from another process is valid. This is an
 * acquire fence, spelt out because GCC's ThreadSanitizer does not compile one. */
#if defined(__x86_64__)
#define af_finish_reads() atomic_signal_fence(memory_order_acquire)
#else
#define af_finish_reads() __asm__ volatile("dmb ishld" ::: "memory")
#endif

/* Keeps the compiler, but not the CPU, from moving a load above a store. See af_bell_ring. */
#define af_keep_order() atomic_signal_fence(memory_order_seq_cst)
