/* Which receive gets which message: the oldest of either that fits the other. */
#pragma once

#include "base/index.h"
#include "link/inbox.h"

/* A source or ALLFOLD_ANY, with a tag or ALLFOLD_ANY: so many kinds of receive fit one message. */
enum { AF_PATTERNS = 4 };

/* A receive that came before its message. */
typedef struct af_posted {
    af_item item;
    uint64_t number;
} af_posted;

/* A message that came before its receive. */
typedef struct af_early {
    af_item items[AF_PATTERNS];
    af_envelope envelope;
    char data[];
} af_early;

typedef struct af_matcher {
    af_index posted, early;
    uint64_t receives; /* posted so far */
} af_matcher;

void af_matcher_open(af_matcher *matcher);
void af_matcher_close(af_matcher *matcher);

/* Takes the receive for a message or, with nullptr in `posted`, keeps a copy of the message. */
allfold_status af_match_message(af_matcher *matcher, const af_envelope *envelope, const char *data,
                                af_posted **posted);

/* Takes the message for a receive, which the caller frees, or with nullptr in `early` posts it. */
allfold_status af_match_receive(af_matcher *matcher, af_posted *receive, int source, int tag,
                                af_early **early);
