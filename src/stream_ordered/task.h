/* Collectives on device buffers, with or without ALLFOLD_STREAM_ORDERED. */
#pragma once

#include "exec/comm.h"
#include "prepare/prepare.h"

/* Sets the job's series. */
allfold_status af_begin_device_call(af_job *job, allfold_comm *comm, const af_context *context);
