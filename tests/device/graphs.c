/* CUDA calls that Allfold leaves to its callers. */
#include "graphs.h"

#include <cuda.h>
#include <dlfcn.h>

#include "device/device.h"

void *find_driver_symbol(const char *name) {
    return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
}

/* cuda.h maps each name to that of its current version. */
#define QUOTE(symbol) #symbol
#define CALL_DRIVER(name, ...)                                                                     \
    CHECK(((typeof(name) *)find_driver_symbol(QUOTE(name)))(__VA_ARGS__) == CUDA_SUCCESS)

static int get_ordinal(const allfold_device *device) {
    return (int)strtol(device->name + strlen("cuda:"), nullptr, 10);
}

static void push_context(const allfold_device *device) {
    CUcontext context;
    CALL_DRIVER(cuDevicePrimaryCtxRetain, &context, get_ordinal(device));
    CALL_DRIVER(cuCtxPushCurrent, context);
}

static void pop_context(void) {
    CALL_DRIVER(cuCtxPopCurrent, &(CUcontext){});
}

void begin_capture(allfold_stream stream) {
    push_context(stream.device);
    CALL_DRIVER(cuStreamBeginCapture, stream.handle, CU_STREAM_CAPTURE_MODE_GLOBAL);
    pop_context();
}

void *end_capture(allfold_stream stream) {
    CUgraph graph;
    CUgraphExec executable;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED; /* other threads may be capturing */
    push_context(stream.device);
    CALL_DRIVER(cuStreamEndCapture, stream.handle, &graph);
    CALL_DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    CALL_DRIVER(cuGraphInstantiate, &executable, graph, 0);
    CALL_DRIVER(cuThreadExchangeStreamCaptureMode, &mode);
    pop_context();
    return executable;
}

void launch_graph(allfold_stream stream, void *graph) {
    push_context(stream.device);
    CALL_DRIVER(cuGraphLaunch, graph, stream.handle);
    pop_context();
}

void reset_device(const allfold_device *device) {
    CALL_DRIVER(cuDevicePrimaryCtxReset, get_ordinal(device));
}
