/* Collectives on device buffers. */
#pragma once

#include "exec/comm.h"
#include "prepare/prepare.h"

/* Gives the job its series, which starts after the work that the call's streams hold now. */
allfold_status af_ferry_board(af_job *job, allfold_comm *comm, const af_context *context);

/* Prepares a collective on the host that runs as a part of the device call `whole`, under its
 * signature. */
allfold_status af_prepare_subcollective(af_job *part, const allfold_call *call,
                                        const af_context *context, const af_job *whole);

/* Adds a collective of one rank to the stream, which must reach all its buffers. */
allfold_status af_ferry_alone(const af_job *job, allfold_stream stream);
