/* What the config and the environment say to a first communicator. */
#pragma once

#include "api/comm.h"

typedef struct af_setup {
    allfold_config config;
    af_settings settings;
    af_links links;
    bool has_seed;
    uint64_t seed;
} af_setup;

allfold_status af_read_setup(af_setup *setup, const allfold_config *given);

/* An error if there is a seed, for ranks that cannot be simulated. */
allfold_status af_refuse_seed(const af_setup *setup);
