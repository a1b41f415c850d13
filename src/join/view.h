/* A process's mapping of the arena up to its last buffer, for reaching what peers lend.
 * allfold_alloc grows it, so that a lack of address space is reported there. All lanes share it,
 * and each keeps the mapping that it uses alive until its next update. */
#pragma once

#include "join/arena.h"

typedef struct af_view_mapping af_view_mapping;

/* One thread's reference to a mapping. It starts zeroed. */
typedef struct af_view {
    char *base;
    size_t bytes;
    af_view_mapping *mapping;
} af_view;

/* Makes the view cover every buffer that a peer can lend. That may move it. */
allfold_status af_view_update(af_view *view, af_arena *arena);

/* Leaves it zeroed. */
void af_view_close(af_view *view);

static inline char *af_view_at(const af_view *view, af_place place) {
    return af_add_offset(view->base, place);
}

/* Makes the process's mapping cover the lendable buffers and all below `end`. If no view refers to
 * it, it also shrinks to that. */
allfold_status af_view_resize_mapping(af_arena *arena, af_place end);

/* nullptr is allowed. */
void af_view_release_mapping(af_view_mapping *mapping);
