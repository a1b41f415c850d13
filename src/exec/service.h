/* The process's one service thread, which advances requests while their callers do other things. It
 * runs from the first non-blocking call until the last communicator that made one is destroyed. In
 * a simulation there is none, and each rank does that work for itself whenever it would sleep. */
#pragma once

#include "exec/comm.h"
#include "join/vigil.h"

allfold_status af_service_add(allfold_comm *comm);
void af_service_remove(allfold_comm *comm);

/* Call after each new request. The thread finds it within a millisecond. */
void af_service_wake(void);

af_background af_service_state(void);
