/* News of failures and departures, which the porters pass along a tree of connections. So it
 * reaches ranks that have no link to the rank concerned, and ranks that are not in a call.
 *
 * Each member of the job has a branch to a lower one. When that ends, it tries its further
 * ancestors and then all lower members in turn, so the living stay connected. A new branch first
 * carries all that either end knows. The first death is in the petition already, since the caller
 * may exit before the answer, and must not be taken for the cause.
 */
#pragma once

#include "base/atomic.h"
#include "link/handshake.h"

struct af_porter;
struct af_connection;

typedef enum af_departure {
    AF_STAYS,
    AF_LEAVES,
    AF_DIES,
    AF_IS_CUT_OFF,
    AF_DEPARTURES
} af_departure;

typedef enum af_topic {
    AF_DEPARTURE, /* of `member`; `detail` is an af_departure */
    AF_FAILURE,   /* a rank of `line` has failed; `detail` is the status */
    AF_ABSENCE,   /* a rank of `line` has departed */
    AF_DEADLOCK,  /* of the whole job */
    AF_TOPICS
} af_topic;

/* Only `length` bytes of the message travel. */
typedef struct af_bulletin {
    uint8_t topic, detail;
    uint16_t length;
    uint32_t member;
    uint64_t line;
    uint64_t sequence; /* the first call of the line that cannot succeed */
    char message[AF_MESSAGE_BYTES];
} af_bulletin;

typedef struct af_branch {
    af_bulletin incoming;
    size_t got;
    char *unsent;
    size_t unsent_count, unsent_capacity;
} af_branch;

typedef struct af_news {
    _Atomic uint8_t *departures; /* by member */
    af_bulletin recent[32];      /* about lines, also those that this member is not in */
    unsigned recent_count;
    uint32_t first_death; /* the member plus one, or 0 */
    int candidate;        /* the last member that was tried as the parent */
    bool scans;           /* the ancestors are used up */
    _Atomic bool settled; /* the search for a parent has ended once */
} af_news;

/* All of these need the porter's lock. */
void af_news_seek_parent(struct af_porter *porter);
void af_news_branch_grew(struct af_porter *porter, struct af_connection *connection);
void af_news_serve(struct af_porter *porter, struct af_connection *connection);
void af_news_leave(struct af_porter *porter);

void af_news_tell_branches(struct af_porter *porter, const af_bulletin *bulletin);

/* Takes note, and tells nobody. */
void af_news_hear(struct af_porter *porter, const af_bulletin *bulletin);

/* Tells everyone, this member included, unless as much is known. */
void af_news_announce(struct af_porter *porter, const af_bulletin *bulletin);

/* How long the bulletin is, given its first `got` bytes, or 0 if those are wrong. */
size_t af_bulletin_bytes(const af_bulletin *bulletin, size_t got, int members);
