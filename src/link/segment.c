#include "link/segment.h"

/* The first page counts the ranks that have left. */
static size_t with_header(size_t bytes) {
    return af_page_size() + bytes;
}

allfold_status af_segment_reserve(af_arena *arena, size_t bytes, af_place *place) {
    return af_arena_reserve(arena, with_header(bytes), place);
}

void af_segment_unreserve(af_arena *arena, size_t bytes, af_place place) {
    af_arena_discard(arena, place, with_header(bytes));
}

allfold_status af_segment_attach(af_segment *segment, af_arena *arena, af_place place, size_t bytes,
                                 int ranks) {
    *segment = (af_segment){arena, place, with_header(bytes), ranks, nullptr, nullptr};
    AF_TRY(af_arena_map(arena, place, segment->bytes, &segment->mapping));
    segment->memory = (char *)segment->mapping + af_page_size();
    return ALLFOLD_OK;
}

void af_segment_leave(af_segment *segment) {
    if (!segment->mapping)
        return;
    _Atomic int *left = segment->mapping;
    bool last = atomic_fetch_add(left, 1) == segment->ranks - 1;
    af_arena_unmap(segment->arena, segment->mapping, segment->bytes);
    if (last)
        af_arena_discard(segment->arena, segment->place, segment->bytes);
    segment->mapping = nullptr;
}
