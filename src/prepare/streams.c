#include "prepare/streams.h"

#include "prepare/prepare.h"

static allfold_status check_side(const af_job *job, const af_side *side, const char *name,
                                 int size) {
    const int streams = job->call->stream_count;
    if (side->buffer_count > AF_MOST_OPERANDS ||
        (streams > 1 && side->buffer_count > 1 && side->buffer_count != streams))
        return af_bad_argument("there are %d %ss and %d streams, but a device call takes up to %d, "
                               "with one stream or one for each",
                               side->buffer_count, name, streams, AF_MOST_OPERANDS);
    if (streams > 1 && side->strides.row)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "%s cannot have strides with several streams",
                       name);
    for (int i = 0; i < side->buffer_count && side->length; i++) {
        for (int part = 0; part < (side->offsets ? size : 1); part++) {
            const size_t start = side->offsets ? side->offsets[part] * side->size : 0;
            if (!side->offsets || side->counts[part])
                AF_TRY(af_check_device_address(af_stream_of(job->call, i).device, name,
                                               (char *)side->buffers[i] + start, side->size));
        }
    }
    return ALLFOLD_OK;
}

allfold_status af_check_stream_list(const allfold_call *call) {
    if (!call->streams || call->stream_count < 1 || call->stream_count > AF_MOST_OPERANDS)
        return af_bad_argument("pass both streams and a stream_count from 1 to %d",
                               AF_MOST_OPERANDS);
    for (int i = 0; i < call->stream_count; i++)
        if (!call->streams[i].device)
            return af_bad_argument("the device of streams[%d] is NULL", i);
    if (call->combine || call->threads > 1)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "a call on device buffers takes no combine or threads");
    if (call->stream_count > 1 && (call->accumulator || af_is_message(call)))
        return af_bad_argument("stream_count is %d, but an accumulator or a message takes one",
                               call->stream_count);
    return ALLFOLD_OK;
}

allfold_status af_check_message_stream(const allfold_call *call) {
    const bool is_send = call->kind == ALLFOLD_SEND;
    uint64_t capture_id;
    AF_TRY(af_check_stream_list(call));
    AF_TRY(af_get_capture_id(*call->streams, &capture_id));
    if (capture_id)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "the stream is capturing a CUDA graph, which cannot hold a message");
    return call->count ? af_check_device_address(call->streams->device, is_send ? "in" : "out",
                                                 is_send ? call->in : call->out, 1)
                       : ALLFOLD_OK;
}

allfold_status af_check_streams(const af_job *job, int size) {
    const allfold_call *call = job->call;
    AF_TRY(check_side(job, &job->in, "in", size));
    AF_TRY(check_side(job, &job->out, "out", size));
    allfold_device *home = call->streams->device;
    if (call->residual && call->count)
        AF_TRY(af_check_device_address(home, "residual", call->residual, job->out.size));
    if (!job->norm)
        return ALLFOLD_OK;
    AF_TRY(af_check_device_address(home, "normed", call->normed, job->out.size));
    return af_check_device_address(home, "weight", call->weight,
                                   af_types[job->signature.detail.weight_type].size);
}
