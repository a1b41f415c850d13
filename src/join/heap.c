#include "join/heap.h"

#include <string.h>
#include <sys/sysinfo.h>

#include "base/cgroup.h"

/* The number of buffers that start at or below `memory`. */
static size_t count_up_to(const af_arena *arena, const void *memory) {
    size_t low = 0, high = af_peek(&arena->buffer_count);
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)arena->buffers[middle].memory <= (uintptr_t)memory)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

af_place af_heap_search(af_arena *arena, const void *memory, size_t bytes) {
    af_place place = 0;
    pthread_mutex_lock(&arena->lock);
    size_t below = count_up_to(arena, memory);
    if (below) {
        const af_buffer *buffer = &arena->buffers[below - 1];
        size_t offset = (uintptr_t)memory - (uintptr_t)buffer->memory;
        if (offset < buffer->bytes && bytes <= buffer->bytes - offset)
            place = buffer->place + offset;
    }
    pthread_mutex_unlock(&arena->lock);
    return place;
}

static allfold_status insert(af_arena *arena, const af_buffer *buffer) {
    size_t count = af_peek(&arena->buffer_count);
    if (count == arena->buffer_capacity) {
        size_t capacity = 2 * count + 8;
        af_buffer *larger =
            AF_SYS_OR(nullptr, reallocarray(arena->buffers, capacity, sizeof *larger));
        if (!larger)
            return af_system_error("record a buffer");
        arena->buffers = larger;
        arena->buffer_capacity = capacity;
    }
    size_t at = count_up_to(arena, buffer->memory);
    memmove(&arena->buffers[at + 1], &arena->buffers[at], (count - at) * sizeof *buffer);
    arena->buffers[at] = *buffer;
    af_publish(&arena->buffer_count, count + 1);
    return ALLFOLD_OK;
}

static allfold_status release(af_arena *arena, const af_buffer *buffer) {
    if (buffer->mapping)
        af_unregister_mapping(buffer->mapping);
    free(buffer->mapping);
    af_arena_unmap(arena, buffer->memory, buffer->bytes);
    return af_arena_discard(arena, buffer->place, buffer->bytes);
}

allfold_status af_heap_reserve(af_arena *arena, size_t bytes, af_buffer *buffer) {
    struct sysinfo system;
    if (AF_SYS(sysinfo(&system)) != 0)
        return af_system_error("read the size of memory");
    size_t installed = (system.totalram + system.totalswap) * system.mem_unit;
    if (bytes > installed)
        return af_fail(ALLFOLD_ERROR_MEMORY, "cannot allocate %zu bytes on a host that has %zu",
                       bytes, installed);
    buffer->bytes = af_round_up(af_max(bytes, 1), af_page_size());
    AF_TRY(af_arena_reserve(arena, buffer->bytes, &buffer->place));
    return af_arena_map(arena, buffer->place, buffer->bytes, (void **)&buffer->memory);
}

static allfold_status commit_pages(af_arena *arena, const af_buffer *buffer, size_t offset,
                                   size_t bytes) {
    for (size_t page = 0; arena->between_threads && page < bytes; page += af_page_size())
        buffer->memory[offset + page] = 0;
    return af_arena_commit(arena, buffer->place + offset, bytes);
}

/* Committing on this thread puts the pages on its NUMA node. Past a cgroup's limit the kernel would
 * kill a process, and not refuse. The host's other ranks may be committing in the same cgroup, so
 * each takes only a share of the free memory before it reads that again. */
allfold_status af_heap_commit(af_arena *arena, const af_buffer *buffer) {
    const size_t rank_count = af_max(af_peek(&arena->head->residents), 1);
    const size_t smallest_step = 256 * AF_KIB, margin = 4 * smallest_step * (rank_count + 1);
    for (size_t offset = 0; offset < buffer->bytes;) {
        const size_t remaining = buffer->bytes - offset;
        const size_t free_bytes = af_get_cgroup_free_memory(AF_CGROUP_MEMBERSHIP, AF_CGROUP_ROOT);
        if (remaining + margin > free_bytes)
            return af_fail(ALLFOLD_ERROR_MEMORY,
                           "cannot allocate %zu bytes: that would pass the cgroup's memory limit",
                           buffer->bytes);
        const size_t step =
            af_min(remaining, af_round_up(free_bytes / (4 * rank_count), smallest_step));
        AF_TRY(commit_pages(arena, buffer, offset, step));
        offset += step;
    }
    return ALLFOLD_OK;
}

static allfold_status share_buffer(af_arena *arena, af_buffer *buffer) {
    if (!(buffer->mapping = af_allocate(1, sizeof *buffer->mapping)))
        return ALLFOLD_ERROR_MEMORY;
    *buffer->mapping = (af_shared_mapping){.memory = buffer->memory,
                                           .bytes = buffer->bytes,
                                           .file = &arena->file,
                                           .offset = (off_t)buffer->place};
    af_register_mapping(buffer->mapping);
    const af_place end = buffer->place + buffer->bytes;
    for (af_place known = af_peek(&arena->head->buffers_end);
         known < end && !atomic_compare_exchange_weak(&arena->head->buffers_end, &known, end);) {
    }
    return ALLFOLD_OK;
}

allfold_status af_heap_insert(af_arena *arena, af_buffer *buffer) {
    if (!arena->between_threads)
        AF_TRY(share_buffer(arena, buffer));
    pthread_mutex_lock(&arena->lock);
    allfold_status status = insert(arena, buffer);
    pthread_mutex_unlock(&arena->lock);
    return status;
}

void af_heap_cancel(af_arena *arena, const af_buffer *buffer, bool is_untouched) {
    if (!is_untouched) {
        release(arena, buffer);
        return;
    }
    if (buffer->memory)
        af_arena_unmap(arena, buffer->memory, buffer->bytes);
    if (buffer->place)
        af_arena_cancel(arena, buffer->place, buffer->bytes);
}

allfold_status af_heap_free(af_arena *arena, void *buffer) {
    af_buffer found = {};
    pthread_mutex_lock(&arena->lock);
    size_t count = af_peek(&arena->buffer_count), after = count_up_to(arena, buffer);
    if (after && arena->buffers[after - 1].memory == buffer) {
        found = arena->buffers[after - 1];
        memmove(&arena->buffers[after - 1], &arena->buffers[after], (count - after) * sizeof found);
        af_publish(&arena->buffer_count, count - 1);
    }
    pthread_mutex_unlock(&arena->lock);
    if (!found.memory)
        return af_bad_argument("%p did not come from allfold_alloc, or was freed before", buffer);
    return release(arena, &found);
}

void af_heap_free_owned(af_arena *arena, const void *owner) {
    pthread_mutex_lock(&arena->lock);
    size_t count = af_peek(&arena->buffer_count), kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (arena->buffers[i].owner == owner)
            release(arena, &arena->buffers[i]);
        else
            arena->buffers[kept++] = arena->buffers[i];
    }
    af_publish(&arena->buffer_count, kept);
    pthread_mutex_unlock(&arena->lock);
}
