#include "join/view.h"

#include <sys/mman.h>

struct af_view_mapping {
    void *base;
    size_t bytes;
    _Atomic int references; /* those of views, and the arena's while this is its newest */
};

void af_view_release_mapping(af_view_mapping *mapping) {
    if (!mapping || atomic_fetch_sub(&mapping->references, 1) > 1)
        return;
    if (mapping->base)
        munmap(mapping->base, mapping->bytes);
    free(mapping);
}

static allfold_status replace_mapping(af_arena *arena, size_t bytes) {
    af_view_mapping *created = af_allocate(1, sizeof *created);
    if (!created)
        return ALLFOLD_ERROR_MEMORY;
    *created = (af_view_mapping){.bytes = bytes, .references = 1};
    const allfold_status status = af_arena_map(arena, 0, bytes, &created->base);
    af_view_release_mapping(status == ALLFOLD_OK ? arena->view_mapping : created);
    if (status == ALLFOLD_OK)
        arena->view_mapping = created;
    return status;
}

/* With the arena's lock held. mremap keeps the page tables, but a mapping in use must not move. */
static allfold_status resize_mapping(af_arena *arena, af_place end) {
    af_view_mapping *mapping = arena->view_mapping;
    const size_t bytes = af_max(af_max(end, af_peek(&arena->head->buffers_end)), af_page_size());
    if (!mapping || atomic_load(&mapping->references) > 1)
        return mapping && mapping->bytes >= bytes ? ALLFOLD_OK : replace_mapping(arena, bytes);
    void *base =
        AF_SYS_OR(MAP_FAILED, mremap(mapping->base, mapping->bytes, bytes, MREMAP_MAYMOVE));
    if (base == MAP_FAILED)
        return af_system_error("map the peers' buffers");
    mapping->base = base;
    mapping->bytes = bytes;
    return ALLFOLD_OK;
}

allfold_status af_view_resize_mapping(af_arena *arena, af_place end) {
    if (arena->between_threads)
        return ALLFOLD_OK;
    pthread_mutex_lock(&arena->lock);
    const allfold_status status = resize_mapping(arena, end);
    pthread_mutex_unlock(&arena->lock);
    return status;
}

allfold_status af_view_update(af_view *view, af_arena *arena) {
    const af_place end = af_peek(&arena->head->buffers_end);
    if (AF_LIKELY(end <= view->bytes))
        return ALLFOLD_OK;
    af_view_close(view);
    pthread_mutex_lock(&arena->lock);
    const bool is_covered = arena->view_mapping && arena->view_mapping->bytes >= end;
    const allfold_status status = is_covered ? ALLFOLD_OK : resize_mapping(arena, end);
    af_view_mapping *mapping = arena->view_mapping;
    if (status == ALLFOLD_OK && mapping) {
        atomic_fetch_add(&mapping->references, 1);
        *view = (af_view){.base = mapping->base, .bytes = mapping->bytes, .mapping = mapping};
    }
    pthread_mutex_unlock(&arena->lock);
    return status;
}

void af_view_close(af_view *view) {
    af_view_release_mapping(view->mapping);
    *view = (af_view){};
}
