/* Which ranks of a communicator are still there, and why the others are not. */
#pragma once

#include "join/view.h"
#include "link/signature.h"

typedef enum af_standing { AF_ACTIVE, AF_LEFT, AF_FAILING, AF_FAILED } af_standing;

/* What a rank does about a failure: see succession.h. */
typedef enum af_wish { AF_UNDECIDED, AF_SHRINKS, AF_GIVES_UP } af_wish;

/* One rank's entry, in shared memory. */
typedef struct af_entry {
    alignas(AF_APART)
        af_bell bell; /* rung by the rank at each step of a collective; with a line, for it */
    _Atomic int standing;
    alignas(AF_APART) _Atomic int visits; /* its threads that are inside a peer's buffers */
    af_error failure;
    _Atomic int wish;
    af_rank_set proposal;
} af_entry;

typedef struct af_roster_memory {
    alignas(AF_APART) _Atomic int failures;
    _Atomic int testator; /* the rank whose proposal holds, plus one */
    af_bell succession;
    _Atomic af_place heirs_place;
    af_entry entries[];
} af_roster_memory;

typedef struct af_roster {
    af_arena *arena;
    af_roster_memory *shared;
    af_entry *self;
    int rank, size;
    int *members;         /* each rank's number in the job */
    struct af_line *line; /* if there are ranks on other hosts, whose entries are not used */

    /* The numbered calls that this rank has completed, and the kind of the last. For messages. */
    _Atomic uint64_t completed_calls;
    _Atomic uint8_t last_kind;
} af_roster;

/* The number by which messages name `rank`: that of its process, and not its index in a split. */
static inline int af_get_global_rank(const af_roster *roster, int rank) {
    return af_map_rank(roster->arena->global_ranks, roster->members[rank]);
}

static inline int af_get_own_global_rank(const af_roster *roster) {
    return af_get_global_rank(roster, roster->rank);
}

/* The number of the collective in progress, from 1, or 0 if calls of that `kind` have none. */
static inline uint64_t af_get_call_number(const af_roster *roster, int kind) {
    return af_is_numbered(kind) ? af_peek(&roster->completed_calls) + 1 : 0;
}

/* Call once at the end of each collective, however many lanes and jobs it took. */
static inline void af_count_call(af_roster *roster, int kind) {
    if (!af_is_numbered(kind))
        return;
    af_publish(&roster->last_kind, kind);
    af_publish(&roster->completed_calls, af_peek(&roster->completed_calls) + 1);
}

static inline size_t af_roster_bytes(int size) {
    return sizeof(af_roster_memory) + size * sizeof(af_entry);
}

static inline af_entry *af_roster_entry(const af_roster *roster, int rank) {
    return &roster->shared->entries[rank];
}

static inline bool af_roster_failed(const af_roster *roster) {
    return af_peek(&roster->self->standing) != AF_ACTIVE;
}

/* Fails the communicator with `status` and this thread's message, unless it has failed already.
 * Returns the first failure, once no peer is inside this rank's ordinary buffers. */
AF_COLD allfold_status af_roster_fail(af_roster *roster, allfold_status status);

/* Sets the message of the failure that af_roster_failed saw, and returns its status. The message
 * starts with the communicator's name and ranks, unless it is unnamed and spans the job. */
AF_COLD allfold_status af_roster_failure(af_roster *roster);

void af_roster_leave(af_roster *roster);

bool af_roster_is_active(const af_roster *roster, int rank);

/* The error of a rank that is not active, for a message that starts with `doing`. */
AF_COLD allfold_status af_roster_blame(const af_roster *roster, int rank, const char *doing);

/* Work inside a peer's buffers lies between these two. If either returns false, some rank has
 * failed, and the caller must make sure that the lender has not: it may have reused its buffers.
 * Threads lend ordinary memory, so a thread that fails also waits for its visitors to leave. */
static inline bool af_visit_begin(af_roster *roster) {
    if (roster->arena->between_threads)
        atomic_fetch_add(&roster->self->visits, 1);
    return atomic_load(&roster->shared->failures) == 0;
}

static inline bool af_visit_end(af_roster *roster) {
    if (roster->arena->between_threads) {
        atomic_fetch_sub(&roster->self->visits, 1);
        return true;
    }
    af_finish_reads();
    return af_observe(&roster->shared->failures) == 0;
}
