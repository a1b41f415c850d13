/* Checks what is particular to a call on device buffers. */
#pragma once

#include "device/fold.h"
#include "exec/job.h"

static inline bool af_is_on_device(const allfold_call *call) {
    return call->streams || call->stream_count;
}

/* The stream of buffer `index` of a side. */
static inline allfold_stream af_stream_of(const allfold_call *call, int index) {
    return call->streams[call->stream_count > 1 ? index : 0];
}

allfold_status af_check_stream_list(const allfold_call *call);
allfold_status af_check_message_stream(const allfold_call *call);

/* For a job whose sides and epilogue are set. */
allfold_status af_check_streams(const af_job *job, int size);
