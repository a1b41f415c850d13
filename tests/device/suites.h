/* Sets of collectives on device buffers that are checked against the reference. */
#pragma once

#include "scenario.h"

/* Rank r's device is the r-th digit of this string, which repeats. */
extern const char *device_layout;

/* What every scenario below gets: more flags, and a replacement for allfold_run. */
extern unsigned extra_flags;
extern allfold_status (*run_call)(allfold_comm *comm, const allfold_call *call);

/* A new stream on the rank's device. */
allfold_stream create_rank_stream(const allfold_comm *comm);
void run_scenario_on(allfold_comm *comm, const allfold_stream *stream, scenario s);

rank_body check_every_collective, check_epilogues, check_random_calls;
