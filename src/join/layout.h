/* Which ranks of a communicator share a host, and what that leaves of the contract's tree. */
#pragma once

#include "base/error.h"

enum { AF_MOST_LEVELS = 13 }; /* of blocks of 1, 2, 4, ... 4,096 hosts */

/* Hosts are numbered in the order of their lowest ranks. */
typedef struct af_layout {
    int size, hosts;
    int widest;   /* the most ranks on one host */
    int levels;   /* the logarithm of the largest power of two up to `hosts` */
    int *host_of; /* by rank */
    int *seat_of; /* by rank: its place among those of its host */
    int *ranks;   /* host by host, ascending */
    int *starts;  /* of each host in `ranks`, and their end */

    /* How many partial results an aligned block of 2^k hosts is left with, on average, when it has
     * folded all that it can. Of these, `singles` are bare inputs on one host. */
    double partials[AF_MOST_LEVELS], singles;
} af_layout;

/* Ranks with equal labels share a host. For free(); nullptr, with a message, if memory ran out. */
af_layout *af_layout_make(int size, const int *labels);

static inline int af_ranks_on(const af_layout *layout, int host) {
    return layout->starts[host + 1] - layout->starts[host];
}

/* Seats wrap around, so every host has a rank for every seat. */
static inline int af_rank_at(const af_layout *layout, int host, int seat) {
    return layout->ranks[layout->starts[host] + seat % af_ranks_on(layout, host)];
}

static inline bool af_share_host(const af_layout *layout, int rank, int other) {
    return layout->host_of[rank] == layout->host_of[other];
}
