#include "base/index.h"

void af_index_open(af_index *index) {
    *index = (af_index){.buckets = &index->only};
    TAILQ_INIT(&index->only);
}

void af_index_close(af_index *index) {
    if (index->mask)
        free(index->buckets);
}

allfold_status af_index_reserve(af_index *index, size_t more) {
    if (AF_LIKELY(index->count + more <= index->mask + AF_INDEX_SLACK))
        return ALLFOLD_OK;
    af_index larger = {.mask = index->mask ? 4 * index->mask + 3 : 4 * AF_INDEX_SLACK - 1};
    larger.buckets = af_allocate(larger.mask + 1, sizeof *larger.buckets);
    if (!larger.buckets)
        return ALLFOLD_ERROR_MEMORY;
    for (size_t i = 0; i <= larger.mask; i++)
        TAILQ_INIT(&larger.buckets[i]);
    for (size_t i = 0; i <= index->mask; i++) {
        for (af_item *item = TAILQ_FIRST(&index->buckets[i]), *next; item; item = next) {
            next = TAILQ_NEXT(item, link);
            af_index_add(&larger, item, item->key);
        }
    }
    af_index_close(index);
    *index = larger;
    return ALLFOLD_OK;
}
