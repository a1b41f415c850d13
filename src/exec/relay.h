/* The collectives of a communicator that spans hosts. They run one at a time. */
#pragma once

#include "exec/census.h"
#include "exec/flows.h"
#include "exec/trip.h"

/* An uneven call first sums its balance. If that is off, the ranks trade their counts, and one that
 * finds the fault tells the others. */
typedef enum af_errand {
    AF_BALANCING,
    AF_TRADING_COUNTS,
    AF_AWAITING_VERDICT,
    AF_CALLING
} af_errand;

typedef struct af_relay {
    af_mesh mesh;
    af_layout *layout;
    const af_prices *prices;
    af_algorithm forced;
    af_route *routes[12]; /* the last that were used, latest first */
    af_trip trip;
    af_census census;

    af_errand errand;
    af_work work;  /* of the call */
    af_plan place; /* only its rank and size */
    allfold_call errand_call;
    af_job errand_job;
    af_balance balance;
    size_t *offsets, *counts; /* two for each rank */
} af_relay;

typedef struct af_relay_setup {
    af_porter *porter;
    uint64_t id;
    af_layout *layout; /* which the relay takes over, even if it fails */
    char *pipes;
    af_bell *mail_bell;
    af_algorithm forced;
    bool timed;
} af_relay_setup;

/* Sets `relay` as soon as there is anything to destroy. */
allfold_status af_relay_create(af_relay **relay, af_roster *roster, af_relay_setup setup);
void af_relay_destroy(af_relay *relay);

/* An error in any of these must fail the communicator. */
allfold_status af_relay_begin(af_relay *relay, const af_job *job);
allfold_status af_relay_advance(af_relay *relay, bool *moved, bool *ended);
allfold_status af_relay_patrol(af_relay *relay, int64_t stalled, int64_t timeout);

/* For the call that has just ended. */
void af_relay_log(const af_relay *relay, int64_t total);
