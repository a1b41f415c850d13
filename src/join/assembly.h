/* Start-up of a job that may span hosts. In two gathers the ranks learn who their neighbours are,
 * where each listens, and the job's key. Neighbours then meet as on one host. */
#pragma once

#include "join/address.h"
#include "join/exchange.h"

enum { AF_KEY_BYTES = 32 };

/* The values of ALLFOLD_LINK. */
typedef enum af_links {
    AF_ANY_LINK,
    AF_SHM_ONLY,
    AF_TCP_ONLY,
    AF_UCX_ONLY,
    AF_SHM_AND_TCP,
    AF_SHM_AND_UCX,
    AF_LINK_CHOICES
} af_links;

extern const char *const af_link_names[AF_LINK_CHOICES];

/* Whether even neighbours use the network. */
static inline bool af_shuns_memory(af_links links) {
    return links == AF_TCP_ONLY || links == AF_UCX_ONLY;
}

static inline bool af_uses_ucx(af_links links) {
    return links == AF_UCX_ONLY || links == AF_SHM_AND_UCX;
}

typedef struct af_assembly {
    int rank, size;
    af_links links;
    bool networked; /* else there is no listener */
    uint8_t key[AF_KEY_BYTES];
    af_descriptor listener, beacon;
    uint64_t *beacons; /* by rank: see door.h */
    int *leaders;      /* by rank: the lowest of its neighbours */
    af_address *addresses;
} af_assembly;

/* `prepare` is called if the job needs the network, and all ranks get any error of it. */
allfold_status af_assemble_job(af_assembly **assembly, af_exchange *exchange, af_links links,
                               allfold_status (*prepare)(af_links links));

/* nullptr is allowed. */
void af_assembly_free(af_assembly *assembly);
