/* Communicators whose ranks are threads. */
#pragma once

#include "api/init.h"
#include "link/simulated.h"

/* What a simulation needs beside the communicators. All is zero without ALLFOLD_SEED. */
typedef struct af_stagecraft {
    af_simulation *simulation;
    af_network *network; /* unless all ranks are on one host */
    af_arena *arena;
} af_stagecraft;

/* As allfold_init_threads, which passes a nullptr `craft` and so cannot simulate. */
allfold_status af_init_threads(allfold_comm **comms, int size, const allfold_config *config,
                               af_stagecraft *craft);

/* After all its communicators are destroyed, and also after a failure. */
void af_stagecraft_close(af_stagecraft *craft);

/* For one rank that is alone. */
allfold_status af_init_alone(allfold_comm **comm, const af_setup *setup);
