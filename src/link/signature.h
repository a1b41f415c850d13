/* What all ranks must agree on for a collective call, as it travels between them. */
#pragma once

#include "base/error.h"

/* Calls that users make besides the allfold_kinds. */
enum {
    AF_KIND_INIT = ALLFOLD_RECEIVE + 1,
    AF_KIND_ALLOC,
    AF_KIND_SPLIT,
    AF_KIND_SET_THREADS,
    AF_KIND_REFUSED, /* the rank's arguments were bad, and its message is the payload */
    AF_KINDS
};

/* Set-up calls take several collectives each, and do not count in the call numbers of messages. */
static inline bool af_is_numbered(int kind) {
    return kind < AF_KIND_INIT || kind == AF_KIND_REFUSED;
}

/* Bits of af_headline.form. The jobs of an uneven call on device buffers are not all uneven. */
enum {
    AF_FORM_UNEVEN = 1,
    AF_FORM_DETAILED = 2,
    AF_FORM_DEVICE = 4,
    AF_FORM_DEVICE_UNEVEN = 8,
    AF_FORM_STREAM_ORDERED = 16,
    AF_FORM_CAPTURED = 32
};

/* Bits of af_detail.epilogue, beside the public flags that concern it. */
enum { AF_HAS_RESIDUAL = 16, AF_HAS_NORM = 32 };

typedef struct af_headline {
    uint64_t count;
    uint16_t root;
    uint8_t kind, type, op, algorithm, form, unused;
} af_headline;

/* Zero, and not sent, unless the headline has AF_FORM_DETAILED. */
typedef struct af_detail {
    uint64_t extra_inputs; /* the number less one, which wraps for none */
    uint64_t columns;
    double eps;
    uint16_t element_size;
    uint8_t out_type : 4, weight_type : 4;
    uint8_t epilogue;
    uint16_t residual_checksum, weight_checksum; /* with ALLFOLD_EQUAL_ON_ALL_RANKS */
} af_detail;

static_assert(sizeof(af_detail) == 32, "it has no padding, and fills a notice's first cache line");

typedef struct af_signature {
    af_headline headline;
    af_detail detail;
} af_signature;

static inline bool af_is_detailed(const af_signature *signature) {
    return signature->headline.form & AF_FORM_DETAILED;
}

const char *af_kind_name(int kind);

/* Whether one that came from the network can be described. */
bool af_signature_is_valid(const af_signature *signature);

/* "allreduce (call 7)": how messages about a call start. */
typedef struct af_call_name {
    char text[64];
} af_call_name;

AF_COLD af_call_name af_name_call(int kind, uint64_t number);

typedef struct af_party {
    int rank; /* global */
    const af_signature *signature;
    const char *refusal; /* for AF_KIND_REFUSED; need not end with a zero */
} af_party;

/* The error for two signatures that differ: the first field that does, or why one was refused.
 * `number` is that of `own`. */
AF_COLD allfold_status af_calls_differ(uint64_t number, af_party own, af_party other);

/* `arrived`: the ranks have made the call, and hold it up all the same. */
AF_COLD allfold_status af_call_timed_out(const char *doing, int64_t timeout, af_rank_list *ranks,
                                         bool arrived);

/* Adds to that message which collective a rank made last. */
AF_COLD void af_show_last_call(int rank, int kind, uint64_t number);
