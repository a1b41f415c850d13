/* The all-gathers by which the ranks of a job first hear of each other. Each belongs to something
 * that the ranks trust already, since the job's key passes through it. */
#pragma once

#include "join/identity.h"

typedef struct af_exchange {
    /* `all` gets each rank's `bytes`, in rank order. */
    allfold_status (*gather)(struct af_exchange *exchange, const void *own, void *all,
                             size_t bytes);
    /* `joined`: all ranks are known to have finished their last gather. May be nullptr. */
    void (*close)(struct af_exchange *exchange, bool joined);
    void *state;

    /* The caller sets these before opening. */
    const af_identity *identity;
    int64_t timeout;
} af_exchange;

/* The config's own function. The config must outlive the exchange. */
void af_exchange_by_caller(af_exchange *exchange, allfold_config *config);

/* Files in a directory that all ranks see. */
allfold_status af_exchange_by_directory(af_exchange *exchange, const char *path);

/* The launcher's PMIx server. */
allfold_status af_exchange_by_pmix(af_exchange *exchange);

/* Asks that server for the job's size. If this succeeds, the client stays connected until
 * af_disconnect_pmix, so that an exchange in between need not connect again. */
allfold_status af_query_pmix_size(af_identity *identity);
void af_disconnect_pmix(void);

static inline void af_exchange_close(af_exchange *exchange, bool joined) {
    if (exchange->close)
        exchange->close(exchange, joined);
}
