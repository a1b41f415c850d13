/* The buffers that this process has from allfold_alloc. Any communicator of the arena can lend
 * them. */
#pragma once

#include "join/arena.h"

typedef struct af_buffer {
    char *memory;
    size_t bytes;
    af_place place;
    const void *owner;          /* the communicator whose destruction frees it */
    af_shared_mapping *mapping; /* nullptr between threads */
} af_buffer;

/* An allocation takes a range and its addresses first, then its pages, and is then entered in the
 * heap. `buffer` starts zeroed but for its owner. Until the last step has succeeded, af_heap_cancel
 * undoes the others, and `is_untouched` says that af_heap_commit has not been called. */
allfold_status af_heap_reserve(af_arena *arena, size_t bytes, af_buffer *buffer);
allfold_status af_heap_commit(af_arena *arena, const af_buffer *buffer);
allfold_status af_heap_insert(af_arena *arena, af_buffer *buffer);
void af_heap_cancel(af_arena *arena, const af_buffer *buffer, bool is_untouched);

allfold_status af_heap_free(af_arena *arena, void *buffer);
void af_heap_free_owned(af_arena *arena, const void *owner);

af_place af_heap_search(af_arena *arena, const void *memory, size_t bytes);

/* Where peers can reach the `bytes` at `memory`, or 0 if they cannot. */
static inline af_place af_heap_locate(af_arena *arena, const void *memory, size_t bytes) {
    if (arena->between_threads)
        return (uintptr_t)memory;
    return af_peek(&arena->buffer_count) ? af_heap_search(arena, memory, bytes) : 0;
}
