/* The memory that the ranks of one job share on a host.
 *
 * Between processes it is one anonymous file, so nothing is left when the last of them ends, and a
 * `place` is an offset in it. Between threads it is the address space, and a place is an address.
 * No range has the place 0. Communicators that are split from another keep its arena.
 */
#pragma once

#include "base/cores.h"
#include "base/fork.h"
#include "base/wait.h"

enum { AF_MOST_RANKS = 4096 };

typedef uint64_t af_place;

typedef enum af_presence { AF_ABSENT, AF_PRESENT, AF_GONE } af_presence;

typedef struct af_rank_set {
    uint64_t bits[AF_MOST_RANKS / 64];
} af_rank_set;

static inline void af_rank_set_add(af_rank_set *set, int rank) {
    set->bits[rank / 64] |= (uint64_t)1 << rank % 64;
}

static inline bool af_rank_set_has(const af_rank_set *set, int rank) {
    return set->bits[rank / 64] >> rank % 64 & 1;
}

/* These two belong to vigil.c. */
enum { AF_STALL_TEXT_BYTES = 400 };

typedef struct af_stall {
    _Atomic uint64_t state, condemned; /* the latter is the state that the verdict is for */
    _Atomic int64_t looked;
    char text[AF_STALL_TEXT_BYTES], verdict[AF_MESSAGE_BYTES];
} af_stall;

typedef struct af_inquiry {
    int member;
    bool is_second;
    int64_t ended, since_last;
    uint64_t digest, first_digest;
    char text[AF_MESSAGE_BYTES];
} af_inquiry;

/* The start of the file. A `member` is a process, numbered by its rank at start-up. */
typedef struct af_arena_head {
    char version[32];
    int members;           /* of the job */
    _Atomic int residents; /* those on this host */
    af_place first_segment;
    af_cores cores;

    _Atomic int stage;        /* of start-up: see meet.c */
    af_bell arrival, outcome; /* apart, or each rank that comes would wake all the others */
    af_error failure;

    _Atomic int64_t patrolled;
    _Atomic uint8_t presence[AF_MOST_RANKS];

    _Atomic af_place end;
    _Atomic af_place spare[64][512]; /* released ranges, by the logarithm of their size */
    _Atomic uint64_t unpunched[64];  /* the same, if they keep their pages: see arena.c */
    _Atomic af_place buffers_end;    /* no buffer that a rank may lend lies past this */
    af_stall stalls[AF_MOST_RANKS];
} af_arena_head;

typedef struct af_arena {
    af_arena_head *head;
    af_descriptor file;
    bool between_threads;
    int member;
    char name[64];     /* as in allfold_config; empty if there is none */
    int *global_ranks; /* as in allfold_config, by member */
    unsigned fork_depth;
    _Atomic int references;
    _Atomic int communicators; /* that this process has */
    _Atomic bool tainted; /* a call failed, so a peer may yet write into what this process lent */

    pthread_mutex_t lock;      /* guards the rest: see heap.h, view.h and vigil.h */
    struct af_buffer *buffers; /* sorted by address */
    _Atomic size_t buffer_count;
    size_t buffer_capacity;
    struct af_view_mapping *view_mapping; /* the newest: see view.h */
    LIST_HEAD(, af_vigil) vigils;
    uint64_t background_moves;
    int64_t threads_counted;
    af_inquiry inquiry;
} af_arena;

/* Each gives an arena with one reference. af_arena_open takes over `fd`, even if it fails. */
allfold_status af_arena_create(af_arena **arena, int members, bool between_threads);
allfold_status af_arena_open(af_arena **arena, int fd);

/* Copies the fields of allfold_config that error messages use. Either may be nullptr. */
allfold_status af_arena_set_names(af_arena *arena, const char *name, const int *global_ranks);

af_arena *af_arena_retain(af_arena *arena);
void af_arena_release(af_arena *arena);

static inline bool af_arena_inherited(const af_arena *arena) {
    return arena->fork_depth != af_fork_depth;
}

/* Whether a thread for each resident, and `extra` more, outnumber the cores. */
static inline bool af_arena_is_crowded(const af_arena *arena, int extra) {
    return af_peek(&arena->head->residents) + extra > af_cores_count(&arena->head->cores);
}

/* A zeroed range, whose pages come when they are first touched or committed. One rank reserves it,
 * any may map it, and one discards it. */
allfold_status af_arena_reserve(af_arena *arena, size_t bytes, af_place *place);
allfold_status af_arena_commit(af_arena *arena, af_place place, size_t bytes);
allfold_status af_arena_map(af_arena *arena, af_place place, size_t bytes, void **memory);
void af_arena_unmap(af_arena *arena, void *memory, size_t bytes);
allfold_status af_arena_discard(af_arena *arena, af_place place, size_t bytes);

/* Discards a range that nobody has touched, and lowers the arena's end past all free ranges. */
void af_arena_cancel(af_arena *arena, af_place place, size_t bytes);

/* Between threads, a place is an address. */
static inline char *af_add_offset(char *base, af_place place) {
    return (char *)((uintptr_t)base + place); /* NOLINT(performance-no-int-to-ptr) */
}

/* Marks this process as `member` for as long as it holds the arena. */
allfold_status af_arena_enter(af_arena *arena, int member);

/* Finds the members that have gone, unless one has looked in the last few milliseconds. An error
 * if the program has closed the arena's descriptor. */
allfold_status af_arena_patrol(af_arena *arena);

static inline bool af_arena_gone(const af_arena *arena, int member) {
    return af_observe(&arena->head->presence[member]) == AF_GONE;
}
