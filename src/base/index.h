/* Finds the oldest item with a key, in constant time however many there are. The items are fields
 * of the caller's own structs. */
#pragma once

#include <sys/queue.h>

#include "base/hash.h"
#include "base/sys.h"

typedef struct af_item {
    TAILQ_ENTRY(af_item) link;
    uint64_t key;
} af_item;

TAILQ_HEAD(af_bucket, af_item);

typedef struct af_index {
    struct af_bucket *buckets, only; /* a few items need no allocation */
    size_t mask, count;
} af_index;

void af_index_open(af_index *index);
void af_index_close(af_index *index);

/* Makes room for `more` items, at most AF_INDEX_SLACK. */
enum { AF_INDEX_SLACK = 16 };
allfold_status af_index_reserve(af_index *index, size_t more);

static inline struct af_bucket *af_bucket_of(const af_index *index, uint64_t key) {
    return &index->buckets[index->mask ? af_scramble(key) & index->mask : 0];
}

static inline void af_index_add(af_index *index, af_item *item, uint64_t key) {
    struct af_bucket *bucket = af_bucket_of(index, key);
    item->key = key;
    TAILQ_INSERT_TAIL(bucket, item, link);
    index->count++;
}

static inline void af_index_remove(af_index *index, af_item *item) {
    TAILQ_REMOVE(af_bucket_of(index, item->key), item, link);
    index->count--;
}

/* nullptr if there is none. */
static inline af_item *af_index_find(const af_index *index, uint64_t key) {
    af_item *item = TAILQ_FIRST(af_bucket_of(index, key));
    while (item && item->key != key)
        item = TAILQ_NEXT(item, link);
    return item;
}
