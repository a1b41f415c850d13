/* The porter's part in finding deadlocks between hosts: see join/vigil.h. It holds its lock. */
#pragma once

#include "link/porter.h"

/* This member's report. It is not stuck while anything that it sent is on its way. */
af_stall_report af_inquest_report(af_porter *porter);

/* Call now and then. The lowest living member starts a reading of all reports, if it is stuck. */
void af_inquest_tick(af_porter *porter);

/* With the outcome of asking for a report. */
void af_inquest_hear(af_porter *porter, const af_connection *connection);
