#include "join/exchange.h"

static allfold_status gather(af_exchange *exchange, const void *own, void *all, size_t bytes) {
    const allfold_config *config = exchange->state;
    const int result = config->exchange(own, all, bytes, config->context);
    if (result != 0)
        return af_fail(ALLFOLD_ERROR_PEER, "the config's exchange returned %d on rank %d", result,
                       af_map_rank(config->global_ranks, config->rank));
    return ALLFOLD_OK;
}

void af_exchange_by_caller(af_exchange *exchange, allfold_config *config) {
    exchange->gather = gather;
    exchange->state = config;
}
