/* The network of a simulation. Its porters have no thread: a connection is made, and news is told,
 * at once. Its streams have a latency and a capacity, and take and give bytes in odd amounts. */
#pragma once

#include "base/simulation.h"
#include "link/porter.h"

typedef struct af_network af_network;

/* `leaders` is as in af_assembly, and is copied. For free(), once all its porters are released. */
af_network *af_network_make(af_simulation *simulation, const int *leaders);

/* Gives one reference. */
allfold_status af_network_join(af_network *network, int member, af_porter **porter);

/* As if the member's process were killed. */
void af_network_kill(af_network *network, int member);
