#include "exec/match.h"

#include "base/copy.h"

static uint64_t key_of(int source, int tag) {
    return (uint64_t)(uint32_t)source << 32 | (uint32_t)tag;
}

static int pattern_of(int source, int tag) {
    return (source == ALLFOLD_ANY) + 2 * (tag == ALLFOLD_ANY);
}

static uint64_t key_in_pattern(const af_envelope *envelope, int pattern) {
    return key_of(pattern & 1 ? ALLFOLD_ANY : envelope->source,
                  pattern & 2 ? ALLFOLD_ANY : envelope->tag);
}

static af_early *take_early(af_matcher *matcher, int source, int tag) {
    af_item *item = af_index_find(&matcher->early, key_of(source, tag));
    if (!item)
        return nullptr;
    af_early *early = (af_early *)(item - pattern_of(source, tag));
    for (int pattern = 0; pattern < AF_PATTERNS; pattern++)
        af_index_remove(&matcher->early, &early->items[pattern]);
    return early;
}

static allfold_status keep_early(af_matcher *matcher, const af_envelope *envelope,
                                 const char *data) {
    AF_TRY(af_index_reserve(&matcher->early, AF_PATTERNS));
    af_early *early = af_allocate_raw(sizeof *early + af_envelope_data_bytes(envelope));
    if (!early)
        return ALLFOLD_ERROR_MEMORY;
    early->envelope = *envelope;
    af_copy(early->data, data, af_envelope_data_bytes(envelope));
    for (int pattern = 0; pattern < AF_PATTERNS; pattern++)
        af_index_add(&matcher->early, &early->items[pattern], key_in_pattern(envelope, pattern));
    return ALLFOLD_OK;
}

void af_matcher_open(af_matcher *matcher) {
    af_index_open(&matcher->posted);
    af_index_open(&matcher->early);
    matcher->receives = 0;
}

void af_matcher_close(af_matcher *matcher) {
    while (matcher->early.count)
        free(take_early(matcher, ALLFOLD_ANY, ALLFOLD_ANY));
    af_index_close(&matcher->posted);
    af_index_close(&matcher->early);
}

allfold_status af_match_message(af_matcher *matcher, const af_envelope *envelope, const char *data,
                                af_posted **posted) {
    af_posted *oldest = nullptr;
    for (int pattern = 0; pattern < AF_PATTERNS; pattern++) {
        af_posted *found =
            (af_posted *)af_index_find(&matcher->posted, key_in_pattern(envelope, pattern));
        if (found && (!oldest || found->number < oldest->number))
            oldest = found;
    }
    *posted = oldest;
    if (!oldest)
        return keep_early(matcher, envelope, data);
    af_index_remove(&matcher->posted, &oldest->item);
    return ALLFOLD_OK;
}

allfold_status af_match_receive(af_matcher *matcher, af_posted *receive, int source, int tag,
                                af_early **early) {
    *early = take_early(matcher, source, tag);
    if (*early)
        return ALLFOLD_OK;
    AF_TRY(af_index_reserve(&matcher->posted, 1));
    receive->number = matcher->receives++;
    af_index_add(&matcher->posted, &receive->item, key_of(source, tag));
    return ALLFOLD_OK;
}
