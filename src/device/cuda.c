/* The CUDA driver. It works in each device's primary context, which is the one that the runtime API
 * and PyTorch use, and makes that current only for the length of a call. */
#include <stdatomic.h>

#include "base/library.h"
#include "base/sys.h"
#include "device/device.h"

/* The values of cuda.h. */
enum { OUT_OF_MEMORY = 2, NOT_READY = 600, PEER_ALREADY_ENABLED = 704, UNKNOWN_ERROR = 999 };
enum { UNITS = 16, MAJOR = 75, MINOR = 76, MOST_SHARED_BYTES = 97 };
enum { PORTABLE = 1, NON_BLOCKING = 1, LAZY_PEER_ACCESS = 1, NO_TIMING = 2 };
enum { ADDRESS_FOR_KERNELS = 3, MOST_DYNAMIC_SHARED_BYTES = 8 };
enum { DEVICE_MAP = 2, CAPTURE_RELAXED = 2, WRITE_VALUE_32 = 2, WAIT_VALUE_64 = 4 };

enum { MAX_CACHED_PEERS = 64 };

static struct {
#define CUDA_CALL(name, symbol, ...) int (*name)(__VA_ARGS__); /* NOLINT(*-macro-parentheses) */
#include "device/cuda.def"
} cu;

static af_library library = {"CUDA needs NVIDIA's driver, for CUDA 12 or later",
                             (const char *const[]){"libcuda.so.1", nullptr},
                             .symbols = (const af_symbol[]){
#define CUDA_CALL(name, symbol, ...) {#symbol, &cu.name},
#include "device/cuda.def"
                                 {}}};

typedef struct gpu {
    allfold_device base;
    int id, architecture, driver_version;
    void *context;

    /* By id: the sum of both devices' generations when access to that peer was enabled. */
    _Atomic uint64_t peer_generations[MAX_CACHED_PEERS];
} gpu;

struct af_program {
    uint64_t generation;
    void *module;
    void *functions[];
};

static gpu *gpu_of(const allfold_device *device) {
    return (gpu *)device;
}

static allfold_status judge(const char *name, const char *action, int result) {
    const char *text = nullptr;
    if (result == 0)
        return ALLFOLD_OK;
    cu.error_text(result, &text);
    return af_fail(result == OUT_OF_MEMORY ? ALLFOLD_ERROR_MEMORY : ALLFOLD_ERROR_DEVICE,
                   "%s: cannot %s: %s (CUDA error %d)", name, action, text ? text : "unknown error",
                   result);
}

/* The context's id. A reset leaves the primary context inactive until it is retained again, and it
 * then has the same handle and a new id. */
static uint64_t get_generation(allfold_device *device) {
    const gpu *g = gpu_of(device);
    unsigned long long id = 0;
    if (cu.get_context_id(g->context, &id) != 0 && cu.retain_context(&(void *){}, g->id) == 0)
        cu.get_context_id(g->context, &id);
    return id + 1;
}

static thread_local int caller_capture_mode;

/* While any thread captures a graph, the default mode forbids allocations and waits on all threads.
 * Allfold's touch no capturing stream, so they are safe in the relaxed mode. */
static int enter_context(allfold_device *device) {
    get_generation(device);
    const int result = cu.push_context(gpu_of(device)->context);
    caller_capture_mode = CAPTURE_RELAXED;
    if (result == 0)
        cu.exchange_capture_mode(&caller_capture_mode);
    return result;
}

static int leave_context(int result) {
    cu.exchange_capture_mode(&caller_capture_mode);
    cu.pop_context(&(void *){});
    return result;
}

/* The result of a call that is made in the device's context. */
#define WITHIN(device, call) (enter_context(device) ? UNKNOWN_ERROR : leave_context(call))
#define CHECKED(device, action, call)                                                              \
    judge((device)->name, action, AF_SYS_OR(UNKNOWN_ERROR, WITHIN(device, call)))

/* ---- Memory -------------------------------------------------------------------------------- */

static allfold_status allocate(allfold_device *device, size_t bytes, void **buffer) {
    return CHECKED(device, "allocate memory", cu.allocate(buffer, bytes));
}

static void release(allfold_device *device, void *buffer) {
    WITHIN(device, cu.free(buffer));
}

static allfold_status pin(allfold_device *device, size_t bytes, void **memory) {
    return CHECKED(device, "pin host memory", cu.pin(memory, bytes, PORTABLE));
}

static bool enable_peer(allfold_device *device, gpu *peer) {
    gpu *own = gpu_of(device);
    const uint64_t generations = get_generation(device) + get_generation(&peer->base);
    const bool is_cached = peer->id < MAX_CACHED_PEERS;
    int can = 0;
    if (is_cached && atomic_load(&own->peer_generations[peer->id]) == generations)
        return true;
    if (cu.can_access_peer(&can, own->id, peer->id) != 0 || !can)
        return false;
    const int result = WITHIN(device, cu.enable_peer(peer->context, 0));
    if (result != 0 && result != PEER_ALREADY_ENABLED)
        return false;
    if (is_cached)
        atomic_store(&own->peer_generations[peer->id], generations);
    return true;
}

/* Peer access does not cover memory from pools, so the address is asked about too. */
static bool reaches(allfold_device *device, const allfold_device *owner, const void *address) {
    void *seen = nullptr;
    return owner->driver == device->driver &&
           (owner == device || enable_peer(device, gpu_of(owner))) &&
           WITHIN(device, cu.pointer_attribute(&seen, ADDRESS_FOR_KERNELS, address)) == 0 &&
           seen == address;
}

static allfold_status export(allfold_device *device, void *buffer, af_ticket *ticket) {
    return CHECKED(device, "share memory", cu.export(ticket, buffer));
}

static allfold_status import(allfold_device *device, const af_ticket *ticket, void **buffer) {
    return CHECKED(device, "open shared memory", cu.import(buffer, *ticket, LAZY_PEER_ACCESS));
}

static void close_import(allfold_device *device, void *buffer) {
    WITHIN(device, cu.close_import(buffer));
}

/* ---- Streams ------------------------------------------------------------------------------- */

static allfold_status open_stream(allfold_device *device, void **handle) {
    return CHECKED(device, "make a stream", cu.create_stream(handle, NON_BLOCKING));
}

static allfold_status copy(allfold_stream stream, void *to, const void *from, size_t bytes) {
    return CHECKED(stream.device, "copy", cu.copy(to, from, bytes, stream.handle));
}

/* It waits even when the seam fails it, since callers go on to free what the stream was using. */
static allfold_status finish(allfold_stream stream) {
    const int result = WITHIN(stream.device, cu.finish_stream(stream.handle));
    return judge(stream.device->name, "finish a stream's work", AF_SYS_OR(UNKNOWN_ERROR, result));
}

static void forget(allfold_device *device, void *event) {
    WITHIN(device, cu.destroy_event(event));
}

static allfold_status create_event(allfold_device *device, void **event) {
    return CHECKED(device, "create an event", cu.create_event(event, NO_TIMING));
}

static allfold_status record_event(allfold_stream stream, void *event) {
    return CHECKED(stream.device, "record an event", cu.record_event(event, stream.handle));
}

static allfold_status mark(allfold_stream stream, void **event) {
    void *made = nullptr;
    AF_TRY(create_event(stream.device, &made));
    const allfold_status status = record_event(stream, made);
    if (status == ALLFOLD_OK)
        *event = made;
    else
        forget(stream.device, made);
    return status;
}

static allfold_status poll(allfold_device *device, void *event, bool *has_passed) {
    const int result = WITHIN(device, cu.query_event(event));
    *has_passed = result == 0;
    return judge(device->name, "finish the caller's work", result == NOT_READY ? 0 : result);
}

/* ---- Stream-ordered calls ------------------------------------------------------------------ */

static allfold_status get_capture_id(allfold_stream stream, uint64_t *id) {
    int state = 0;
    AF_TRY(CHECKED(stream.device, "query the stream's graph capture",
                   cu.get_capture_info(stream.handle, &state, id, nullptr, nullptr, nullptr)));
    *id = state ? *id + 1 : 0;
    return ALLFOLD_OK;
}

static allfold_status wait_for_event(allfold_stream stream, void *event) {
    return CHECKED(stream.device, "order a stream after an event",
                   cu.wait_for_event(stream.handle, event, 0));
}

static allfold_status zero_memory(allfold_stream stream, void *memory, size_t bytes) {
    return CHECKED(stream.device, "zero memory", cu.set_memory(memory, 0, bytes, stream.handle));
}

static void unregister_host_memory(allfold_device *device, void *memory) {
    WITHIN(device, cu.unregister_host_memory(memory));
}

static allfold_status register_host_memory(allfold_device *device, void *memory, size_t bytes,
                                           void **device_address) {
    AF_TRY(CHECKED(device, "register host memory",
                   cu.register_host_memory(memory, bytes, PORTABLE | DEVICE_MAP)));
    const allfold_status status =
        CHECKED(device, "map host memory", cu.get_device_address(device_address, memory, 0));
    if (status != ALLFOLD_OK)
        unregister_host_memory(device, memory);
    return status;
}

static allfold_status enqueue_flag_operations(allfold_stream stream,
                                              const af_flag_operation *operations, int count) {
    struct { /* CUstreamBatchMemOpParams; without flags, a wait is for at least `value` */
        int operation;
        void *address;
        uint64_t value, flags, unused[2];
    } batch[AF_MAX_FLAG_OPERATIONS];
    for (int i = 0; i < count; i++)
        batch[i] = (typeof(*batch)){.operation = operations[i].action == AF_WAIT_FOR_NONZERO
                                                     ? WAIT_VALUE_64
                                                     : WRITE_VALUE_32,
                                    .address = operations[i].flag,
                                    .value = operations[i].action != AF_STORE_ZERO};
    return CHECKED(stream.device, "enqueue stream memory operations",
                   cu.enqueue_memory_operations(stream.handle, count, batch, 0));
}

/* ---- Kernels ------------------------------------------------------------------------------- */

static void unload(allfold_device *device, af_program *program) {
    if (program->module && program->generation == get_generation(device) &&
        WITHIN(device, cu.finish_context()) == 0)
        WITHIN(device, cu.unload_module(program->module));
    free(program);
}

static allfold_status load(allfold_device *device, const char *cubin, const char *const *entries,
                           int count, af_program *p) {
    p->generation = get_generation(device);
    AF_TRY(CHECKED(device, "load a kernel", cu.load_module(&p->module, cubin)));
    for (int i = 0; i < count; i++) {
        AF_TRY(CHECKED(device, "find a kernel",
                       cu.get_function(&p->functions[i], p->module, entries[i])));
        AF_TRY(CHECKED(device, "give a kernel shared memory",
                       cu.set_function_attribute(p->functions[i], MOST_DYNAMIC_SHARED_BYTES,
                                                 (int)device->shared_bytes)));
    }
    return ALLFOLD_OK;
}

static allfold_status build(allfold_device *device, const char *source, const char *const *entries,
                            int count, af_program **program) {
    const gpu *g = gpu_of(device);
    char *cubin;
    size_t bytes;
    AF_TRY(af_nvrtc_compile(source, g->architecture, g->driver_version, &cubin, &bytes));
    af_program *p = af_allocate(1, sizeof *p + count * sizeof(void *));
    const allfold_status status = p ? load(device, cubin, entries, count, p) : ALLFOLD_ERROR_MEMORY;
    free(cubin);
    if (status == ALLFOLD_OK)
        *program = p;
    else if (p)
        unload(device, p);
    return status;
}

static allfold_status launch(allfold_stream stream, af_program *program, const af_launch *l) {
    const void *arguments[AF_MOST_ARGUMENTS];
    for (int i = 0; i < l->argument_count; i++)
        arguments[i] = l->arguments[i].bytes ? l->arguments[i].value : &l->arguments[i].value;
    return CHECKED(stream.device, "launch a kernel",
                   cu.launch(program->functions[l->entry], l->blocks, 1, 1, l->lanes, 1, 1,
                             l->shared_bytes, stream.handle, arguments, nullptr));
}

/* ---- Devices ------------------------------------------------------------------------------- */

static const af_ordering_driver ordering_driver = {.get_capture_id = get_capture_id,
                                                   .create_event = create_event,
                                                   .record_event = record_event,
                                                   .wait_for_event = wait_for_event,
                                                   .zero_memory = zero_memory,
                                                   .register_host_memory = register_host_memory,
                                                   .unregister_host_memory = unregister_host_memory,
                                                   .enqueue_flag_operations =
                                                       enqueue_flag_operations};

static const af_driver driver = {.allocate = allocate,
                                 .free = release,
                                 .pin = pin,
                                 .reaches = reaches,
                                 .open_stream = open_stream,
                                 .copy = copy,
                                 .finish = finish,
                                 .mark = mark,
                                 .poll = poll,
                                 .forget = forget,
                                 .build = build,
                                 .launch = launch,
                                 .unload = unload,
                                 .export = export,
                                 .import = import,
                                 .close_import = close_import,
                                 .get_generation = get_generation,
                                 .ordering = &ordering_driver};

static allfold_status describe(gpu *g, int number, const char *name, char *model, int length) {
    const int attributes[] = {UNITS, MAJOR, MINOR, MOST_SHARED_BYTES};
    int values[AF_LENGTH(attributes)];
    AF_TRY(judge(name, "open the device", cu.get_device(&g->id, number)));
    AF_TRY(judge(name, "open the device", cu.driver_version(&g->driver_version)));
    AF_TRY(judge(name, "open the device", cu.device_name(model, length, g->id)));
    for (size_t i = 0; i < AF_LENGTH(attributes); i++)
        AF_TRY(
            judge(name, "open the device", cu.device_attribute(&values[i], attributes[i], g->id)));
    g->base = (allfold_device){
        .is_gpu = true, .has_teams = true, .units = values[0], .shared_bytes = values[3]};
    AF_TRY(judge(name, "open the device", cu.get_device_uuid(g->base.uuid, g->id)));
    g->architecture = 10 * values[1] + values[2];
    return judge(name, "open the device", cu.retain_context(&g->context, g->id));
}

allfold_status af_cuda_open(int number, const char *name, allfold_device **device) {
    int count = 0;
    char model[128] = "";
    AF_TRY(af_library_load(&library));
    if (judge(name, "start CUDA", cu.init(0)) ||
        judge(name, "start CUDA", cu.count_devices(&count)))
        return ALLFOLD_ERROR_UNSUPPORTED;
    if (number >= count)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "there is no %s: the count of CUDA devices is %d",
                       name, count);
    gpu *g = af_allocate(1, sizeof *g);
    const allfold_status status =
        g ? describe(g, number, name, model, sizeof model) : ALLFOLD_ERROR_MEMORY;
    if (status == ALLFOLD_OK)
        af_device_begin(*device = &g->base, &driver, name, model);
    else
        free(g);
    return status;
}
