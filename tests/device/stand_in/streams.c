/* Streams, events, stream memory operations and graphs. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "driver.h"

struct CUevent_st {
    CUcontext context;
    unsigned long long context_id;
    CUstream stream;
    uint64_t work_count;
    uint64_t capture_id; /* if it was recorded in a capture */
    int query_count;
};

int stand_in_holds_events;
static _Atomic int capture_count;
static thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

/* ---- Streams ------------------------------------------------------------------------------- */

static CUstream create_stream(void) {
    CUstream stream = allocate_zeroed(sizeof *stream);
    stream->context = current_context();
    stream->context_id = stream->context->id;
    register_stream(stream);
    return stream;
}

/* nullptr if it is not of the current context. */
static CUstream resolve_stream(CUstream stream) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static CUstream defaults[DEVICES];
    CUcontext context = current_context();
    if (context && !stream) {
        pthread_mutex_lock(&lock);
        stream = defaults[context->device];
        if (!stream || stream->context_id != context->id)
            stream = defaults[context->device] = create_stream();
        pthread_mutex_unlock(&lock);
    }
    if (!stream || stream->context != context)
        return nullptr;
    check_context_id(context, stream->context_id);
    return stream;
}

CUresult add_work(CUstream handle, work *w) {
    CUstream stream = resolve_stream(handle);
    if (!stream) {
        free(w);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    CUgraph graph = stream->capture;
    if (graph)
        append_work(&graph->nodes, w);
    else
        enqueue_work(stream, w);
    return CUDA_SUCCESS;
}

static work *create_work(work_kind kind, CUdeviceptr to, size_t bytes, uint64_t value) {
    work *w = allocate_zeroed(sizeof *w);
    w->kind = kind, w->to = to, w->bytes = bytes, w->value = value;
    return w;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    NEED_CONTEXT();
    *phStream = create_stream();
    return Flags == CU_STREAM_NON_BLOCKING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamSynchronize(CUstream hStream) {
    NEED_NO_CAPTURE();
    CUstream stream = resolve_stream(hStream);
    if (!stream || stream->capture)
        return stream ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_ERROR_INVALID_HANDLE;
    return run_stream(stream, stream->added, true), CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    NEED_CONTEXT();
    for (CUstream stream = get_first_stream(); stream; stream = stream->next)
        if (stream->context == current_context())
            run_stream(stream, stream->added, true);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
    work *w = create_work(COPY, dst, ByteCount, 0);
    w->from = src;
    return add_work(hStream, w);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    if (N % sizeof(uint32_t))
        return CUDA_ERROR_NOT_SUPPORTED;
    return add_work(hStream, create_work(FILL, dstDevice, N, uc * 0x01010101U));
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *paramArray,
                            unsigned flags) {
    CUresult result = count < 256 && !flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (const CUstreamBatchMemOpParams *p = paramArray; !result && p < paramArray + count; p++) {
        if (p->operation == CU_STREAM_MEM_OP_WAIT_VALUE_64 &&
            p->waitValue.flags == CU_STREAM_WAIT_VALUE_GEQ)
            result = add_work(
                stream, create_work(WAIT_FOR_VALUE, p->waitValue.address, 8, p->waitValue.value64));
        else if (p->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32 && !p->writeValue.flags)
            result =
                add_work(stream, create_work(FILL, p->writeValue.address, 4, p->writeValue.value));
        else
            result = CUDA_ERROR_NOT_SUPPORTED;
    }
    return result;
}

/* ---- Events -------------------------------------------------------------------------------- */

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    NEED_CONTEXT();
    *phEvent = allocate_zeroed(sizeof **phEvent);
    **phEvent = (struct CUevent_st){current_context(), .context_id = current_context()->id};
    return Flags == CU_EVENT_DISABLE_TIMING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    check_context_id(hEvent->context, hEvent->context_id);
    if (!(hEvent->stream = resolve_stream(hStream)) || hEvent->stream->context != hEvent->context)
        return CUDA_ERROR_INVALID_HANDLE;
    CUgraph graph = hEvent->stream->capture;
    hEvent->capture_id = graph ? graph->id : 0;
    hEvent->work_count = hEvent->stream->added;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent) {
    NEED_NO_CAPTURE();
    check_context_id(hEvent->context, hEvent->context_id);
    if (hEvent->capture_id)
        return CUDA_ERROR_CAPTURED_EVENT;
    return stand_in_holds_events || hEvent->query_count++ < 2 ||
                   !run_stream(hEvent->stream, hEvent->work_count, false)
               ? CUDA_ERROR_NOT_READY
               : CUDA_SUCCESS;
}

/* A stream joins the capture of the event that it waits for. */
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    CUstream stream = resolve_stream(hStream);
    if (!stream || Flags || !hEvent->stream)
        return CUDA_ERROR_INVALID_HANDLE;
    check_context_id(hEvent->context, hEvent->context_id);
    CUgraph graph = hEvent->stream->capture;
    if (hEvent->capture_id && graph && graph->id == hEvent->capture_id &&
        (!stream->capture || stream->capture == graph)) {
        stream->capture = graph;
        return CUDA_SUCCESS;
    }
    if (hEvent->capture_id || stream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    work *w = create_work(WAIT_FOR_STREAM, 0, 0, hEvent->work_count);
    w->stream = hEvent->stream;
    return add_work(stream, w);
}

CUresult cuEventDestroy(CUevent hEvent) {
    return free(hEvent), CUDA_SUCCESS;
}

/* ---- Graphs. An executable graph is the graph itself. -------------------------------------- */

bool is_forbidden_by_capture(void) {
    return capture_count && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    const CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    return *mode = previous, CUDA_SUCCESS;
}

/* cuda.h declares this version only for the driver's own build. */
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies, size_t *count);
CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id,
                                   CUgraph *graph, const CUgraphNode **dependencies,
                                   size_t *count) {
    CUstream stream = resolve_stream(handle);
    if (!stream || graph || dependencies || count)
        return CUDA_ERROR_INVALID_VALUE;
    CUgraph capture = stream->capture;
    *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture)
        *id = capture->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    static _Atomic uint64_t last_id;
    if (!hStream || hStream->capture || mode != CU_STREAM_CAPTURE_MODE_GLOBAL)
        return CUDA_ERROR_INVALID_VALUE;
    CUgraph graph = allocate_zeroed(sizeof *graph);
    graph->id = ++last_id;
    hStream->capture = graph;
    capture_count++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    if (!hStream || !(*phGraph = hStream->capture))
        return CUDA_ERROR_ILLEGAL_STATE;
    for (CUstream stream = get_first_stream(); stream; stream = stream->next)
        if (stream->capture == *phGraph)
            stream->capture = nullptr;
    capture_count--;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
    *phGraphExec = (CUgraphExec)hGraph;
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    for (const work *node = ((CUgraph)hGraphExec)->nodes.first; node; node = node->next) {
        work *copy = allocate_zeroed(sizeof *copy);
        *copy = *node;
        enqueue_work(hStream, copy);
    }
    return CUDA_SUCCESS;
}
