/* The exchange of notices that starts every collective: it checks that all ranks make the same
 * call, and tells each where the others' data lies. */
#pragma once

#include <string.h>

#include "exec/lane.h"

static inline af_call_name af_channel_call_name(const af_channel *channel,
                                                const af_signature *signature) {
    const int kind = signature->headline.kind;
    return af_name_call(kind, af_get_call_number(channel->roster, kind));
}

/* How much of the peers' notices to fetch while waiting, if they carry `bytes`. */
static inline size_t af_eager_bytes(size_t bytes, bool detailed) {
    return bytes > AF_SHORT_BYTES || (bytes <= AF_TINY_BYTES && !detailed) ? 0 : bytes;
}

/* Before folding a peer's carried data: asks for the start of it at once. A kernel's own loads
 * would keep fewer lines in flight. */
static inline void af_fetch_carried(const af_channel *channel, const char *data, size_t bytes) {
    const size_t budget = 6 * AF_KIB; /* for all peers */
    for (size_t at = 0; at < bytes && at * (channel->size - 1) < budget; at += AF_LINE)
        __builtin_prefetch(data + at);
}

/* Publishes the notice, whose data or flows must be in place. */
static inline void af_announce(af_channel *channel, af_notice *notice,
                               const af_signature *signature, unsigned lends) {
    notice->headline = signature->headline;
    notice->lends = lends;
    if (af_is_detailed(signature))
        notice->detail = signature->detail;
    af_channel_publish(channel, &notice->sequence, channel->sequence);
}

static inline bool af_notice_matches(const af_notice *notice, const af_signature *signature) {
    /* NOLINTBEGIN(*-memory-comparison, cert-*): no padding, and eps must match in bits */
    return memcmp(&notice->headline, &signature->headline, sizeof notice->headline) == 0 &&
           (!af_is_detailed(signature) ||
            memcmp(&notice->detail, &signature->detail, sizeof notice->detail) == 0);
    /* NOLINTEND(*-memory-comparison, cert-*) */
}

/* The error for a peer's notice that does not match. */
AF_COLD allfold_status af_notice_mismatch(const af_channel *channel, const af_signature *signature,
                                          int peer);

/* Checks the notices of ranks from `*met` on, as far as they have arrived. While it waits for one,
 * it fetches the first `eager_bytes` that follow the signature, which saves a cache miss later. */
static inline allfold_status af_meet_peers(const af_channel *channel, const af_signature *signature,
                                           size_t eager_bytes, int *met) {
    for (; *met < channel->size; ++*met) {
        if (*met == channel->rank)
            continue;
        const af_notice *notice = af_notice_of(channel, *met);
        for (size_t at = 0; at < eager_bytes; at += AF_LINE)
            __builtin_prefetch(notice->payload + at);
        if (!af_has_arrived(channel, notice))
            break;
        if (AF_UNLIKELY(!af_notice_matches(notice, signature)))
            return af_notice_mismatch(channel, signature, *met);
    }
    return ALLFOLD_OK;
}

/* Writes an uneven call's flows into this rank's notice. */
void af_declare_flows(af_notice *notice, const af_work *work);

/* Once all notices are there: checks that each rank expects what the others send it, and gives the
 * longest part of any rank. */
allfold_status af_check_flows(const af_channel *channel, const af_signature *signature,
                              size_t *longest);

/* After a sleep: an error if a peer that the call needs is gone, or if `stalled` is past the
 * timeout. `announced`: this rank's notice is out. */
allfold_status af_patrol_call(const af_channel *channel, const af_signature *signature,
                              bool announced, int64_t stalled, int64_t timeout);
