/* A stand-in for NVIDIA's driver and for NVRTC, written against their own headers, so that the CUDA
 * path runs on a machine with no GPU. It is as unkind as CUDA's rules allow:
 *
 * - The host cannot touch device memory, nor a device that of another without peer access.
 * - A stream does nothing until someone waits for it, and an asynchronous copy likewise.
 * - One warp, or one team within it, runs as far as it can before the next goes on. Shared memory
 *   starts as rubbish.
 * - Kernels that synchronize with each other interleave at random, at each of their atomic
 * operations.
 * - It aborts if memory is freed while another process has it open, or if a stream, event or module
 *   is used after a reset of its device.
 *
 * There are three devices, of which 0 and 1 are peers. Kernels are compiled as C++ with lanes.hpp.
 * It cannot show what a real driver or chip does beyond those rules, such as reordering accesses.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { STAND_IN_SHARED_BYTES = 100 << 10 };

typedef struct stand_in_index {
    unsigned x;
} stand_in_index;

typedef struct stand_in_place {
    stand_in_index lane, lanes, block, blocks;
} stand_in_place;

/* What a compiled kernel exports, under its name after "entry_". */
typedef struct stand_in_entry {
    void (*call)(void **arguments);
    const size_t *sizes; /* of the arguments, and then 0 */
} stand_in_entry;

/* For kernels: */
const stand_in_place *stand_in_here(void);
void *stand_in_shared(void);
void *stand_in_translate(const void *address);
int stand_in_barrier(int line, int flag);
uint64_t stand_in_shuffle(unsigned team, uint64_t bits, int from); /* from -1: all of them, ORed */
void stand_in_copy_later(void *to, const void *from, size_t bytes);
void stand_in_await_copies(void);
uint64_t stand_in_get_nanoseconds(void);
void stand_in_yield(int has_advanced); /* to other blocks and streams */

[[noreturn]] void stand_in_die(const char *reason);

/* For tests: while this is set, no event passes. */
extern int stand_in_holds_events;

/* For tests: seeds the interleaving of streams and blocks. */
void stand_in_set_seed(uint64_t seed);

#ifdef __cplusplus
}
#endif
