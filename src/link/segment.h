/* A range of the arena that all ranks of a communicator map. The last to leave discards it. */
#pragma once

#include "join/arena.h"

typedef struct af_segment {
    af_arena *arena;
    af_place place;
    size_t bytes;
    int ranks;
    void *mapping;
    char *memory; /* page-aligned and zeroed at first */
} af_segment;

/* One rank reserves it, and tells the others the place. */
allfold_status af_segment_reserve(af_arena *arena, size_t bytes, af_place *place);
void af_segment_unreserve(af_arena *arena, size_t bytes, af_place place);
allfold_status af_segment_attach(af_segment *segment, af_arena *arena, af_place place, size_t bytes,
                                 int ranks);

/* Does nothing to one that is zeroed or failed to attach. */
void af_segment_leave(af_segment *segment);
