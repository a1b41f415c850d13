/* The OpenCL driver. Buffers are coarse-grained shared virtual memory, so that they have addresses,
 * as CUDA's do. Each device that Allfold opens has a context of its own. */
#include <string.h>

#include "base/library.h"
#include "base/sys.h"
#include "device/device.h"

/* The values of CL/cl.h. */
enum { ALLOCATION_FAILED = -4, OUT_OF_RESOURCES = -5, OUT_OF_HOST_MEMORY = -6 };
enum {
    DEVICE_TYPE = 0x1000,
    DEVICE_UNITS = 0x1002,
    DEVICE_F32 = 0x101b,
    DEVICE_LOCAL_BYTES = 0x1023,
    DEVICE_NAME = 0x102b,
    DEVICE_VERSION = 0x102f,
    DEVICE_SVM = 0x1053,
    QUEUE_CONTEXT = 0x1090,
    QUEUE_DEVICE = 0x1091,
    BUILD_LOG = 0x1183,
    KERNEL_MOST_LANES = 0x11b0,
    KERNEL_HIDDEN_ADDRESSES = 0x11b6,
    EVENT_STATUS = 0x11d3
};
enum { GPU = 4, READ_WRITE = 1, PINNED = 16, MAP_READ_WRITE = 3, COARSE_SVM = 1 };
enum { DENORMALS = 1, EXACT_DIVISION = 128 };

/* dialect.inc gives each kernel room for a word from each lane, and one more. */
enum { MOST_LANES = 256, SWAP_BYTES = 8 * (MOST_LANES + 1) };

static struct {
#define OPENCL_CALL(name, symbol, result, ...)                                                     \
    result (*name)(__VA_ARGS__); /* NOLINT(*-macro-*)                                              \
                                  */
#include "device/opencl.def"
} cl;

static af_library library = {"OpenCL needs its loader, for version 2.0 or later",
                             (const char *const[]){"libOpenCL.so.1", nullptr},
                             .symbols = (const af_symbol[]){
#define OPENCL_CALL(name, symbol, ...) {#symbol, &cl.name},
#include "device/opencl.def"
                                 {}}};

typedef struct chip {
    allfold_device base;
    void *id, *context, *queue;
    const char *options; /* for its compiler */
} chip;

struct af_program {
    void *program;
    pthread_mutex_t lock; /* a kernel keeps its arguments */
    int count;
    struct {
        void *kernel;
        size_t most_lanes;
    } entries[];
};

static const chip *chip_of(const allfold_device *device) {
    return (const chip *)device;
}

static void *queue_of(allfold_stream stream) {
    return stream.handle ? stream.handle : chip_of(stream.device)->queue;
}

static allfold_status judge(const char *name, const char *action, int result) {
    if (result == 0)
        return ALLFOLD_OK;
    return af_fail(result == ALLOCATION_FAILED || result == OUT_OF_HOST_MEMORY
                       ? ALLFOLD_ERROR_MEMORY
                       : ALLFOLD_ERROR_DEVICE,
                   "%s: cannot %s: OpenCL error %d", name, action, result);
}

#define CHECKED(device, action, call)                                                              \
    judge((device)->name, action, AF_SYS_OR(OUT_OF_RESOURCES, call))

/* Work need not start until its queue is flushed. */
static int flushed(allfold_stream stream, int result) {
    return result ? result : cl.flush(queue_of(stream));
}

/* ---- Memory -------------------------------------------------------------------------------- */

static allfold_status allocate(allfold_device *device, size_t bytes, void **buffer) {
    *buffer = AF_SYS_OR(nullptr, cl.allocate(chip_of(device)->context, READ_WRITE, bytes, 0));
    return judge(device->name, "allocate memory", *buffer ? 0 : ALLOCATION_FAILED);
}

static void release(allfold_device *device, void *buffer) {
    cl.free(chip_of(device)->context, buffer);
}

/* OpenCL has no call for this, but drivers pin a buffer that is made and mapped so. */
static allfold_status pin(allfold_device *device, size_t bytes, void **memory) {
    const chip *c = chip_of(device);
    int error = 0;
    void *queue, *buffer = nullptr;
    AF_TRY(AF_DRIVE(device, open_stream, &queue)); /* the device's own may be held up */
    if ((buffer = cl.create_buffer(c->context, READ_WRITE | PINNED, bytes, nullptr, &error)))
        *memory =
            cl.map(queue, buffer, true, MAP_READ_WRITE, 0, bytes, 0, nullptr, nullptr, &error);
    if (error && buffer)
        cl.release_buffer(buffer);
    cl.release_queue(queue);
    return judge(device->name, "pin host memory", error);
}

/* Two devices may not write one coarse-grained buffer at once, even in one context. */
static bool reaches(allfold_device *device, const allfold_device *owner, const void *) {
    return device == owner;
}

/* ---- Streams ------------------------------------------------------------------------------- */

static allfold_status open_stream(allfold_device *device, void **handle) {
    int error = OUT_OF_RESOURCES;
    *handle = AF_SYS_OR(
        nullptr, cl.create_queue(chip_of(device)->context, chip_of(device)->id, nullptr, &error));
    return judge(device->name, "make a queue", error);
}

static allfold_status copy(allfold_stream s, void *to, const void *from, size_t bytes) {
    return CHECKED(s.device, "copy",
                   flushed(s, cl.copy(queue_of(s), false, to, from, bytes, 0, nullptr, nullptr)));
}

/* clFinish would not tell that earlier work has failed, but an event after it does. */
static allfold_status finish(allfold_stream stream) {
    void *event = nullptr;
    int result = cl.mark(queue_of(stream), 0, nullptr, &event);
    result = result ? result : cl.wait(1, &event);
    if (event)
        cl.release_event(event);
    return CHECKED(stream.device, "finish a queue's work", result);
}

static allfold_status mark(allfold_stream s, void **event) {
    return CHECKED(s.device, "use the queue", flushed(s, cl.mark(queue_of(s), 0, nullptr, event)));
}

/* An event counts down to 0, or is negative after an error. */
static allfold_status poll(allfold_device *device, void *event, bool *has_passed) {
    int state = 0;
    const int result = cl.event_info(event, EVENT_STATUS, sizeof state, &state, nullptr);
    *has_passed = result == 0 && state == 0;
    return judge(device->name, "finish the caller's work", state < 0 ? state : result);
}

static void forget(allfold_device *, void *event) {
    cl.release_event(event);
}

/* ---- Kernels ------------------------------------------------------------------------------- */

static void unload(allfold_device *, af_program *p) {
    for (int i = 0; i < p->count; i++)
        cl.release_kernel(p->entries[i].kernel);
    if (p->program)
        cl.release_program(p->program);
    free(p);
}

static allfold_status quote_log(const chip *c, void *program) {
    size_t bytes = 0;
    cl.build_info(program, c->id, BUILD_LOG, 0, nullptr, &bytes);
    char *log = af_allocate(bytes + 1, 1);
    if (log)
        cl.build_info(program, c->id, BUILD_LOG, bytes, log, nullptr);
    af_set_message("%s: OpenCL's compiler has failed:\n%s", c->base.name, log ? log : "");
    free(log);
    return ALLFOLD_ERROR_DEVICE;
}

static allfold_status compile(const chip *c, const char *source, const char *const *entries,
                              int count, af_program *p) {
    int error = 0;
    p->program = cl.create_program(c->context, 1, &source, nullptr, &error);
    AF_TRY(CHECKED(&c->base, "make a program", error));
    if (cl.build(p->program, 1, &c->id, c->options, nullptr, nullptr))
        return quote_log(c, p->program);
    for (int i = 0; i < count; i++) {
        p->entries[i].kernel = cl.create_kernel(p->program, entries[i], &error);
        AF_TRY(judge(c->base.name, "find a kernel", error));
        p->count++;
        AF_TRY(CHECKED(&c->base, "find a kernel",
                       cl.kernel_info(p->entries[i].kernel, c->id, KERNEL_MOST_LANES,
                                      sizeof(size_t), &p->entries[i].most_lanes, nullptr)));
    }
    return ALLFOLD_OK;
}

static allfold_status build(allfold_device *device, const char *source, const char *const *entries,
                            int count, af_program **program) {
    af_program *p = af_allocate(1, sizeof *p + count * sizeof p->entries[0]);
    if (!p)
        return ALLFOLD_ERROR_MEMORY;
    pthread_mutex_init(&p->lock, nullptr);
    const allfold_status status = compile(chip_of(device), source, entries, count, p);
    if (status == ALLFOLD_OK)
        *program = p;
    else
        unload(device, p);
    return status;
}

/* The last two are the block's memory: see dialect.inc. */
static int set_arguments(void *kernel, const af_launch *l) {
    int result = 0, i = 0;
    for (const af_argument *a = l->arguments; i < l->argument_count && !result; i++, a++)
        result = a->bytes ? cl.set_argument(kernel, i, a->bytes, a->value)
                          : cl.set_address(kernel, i, a->value);
    if (!result && l->hidden_count)
        result = cl.set_info(kernel, KERNEL_HIDDEN_ADDRESSES, l->hidden_count * sizeof(void *),
                             l->hidden);
    result = result ? result : cl.set_argument(kernel, i, af_max(l->shared_bytes, 16), nullptr);
    return result ? result : cl.set_argument(kernel, i + 1, SWAP_BYTES, nullptr);
}

static int enqueue(allfold_stream stream, af_program *p, const af_launch *l) {
    size_t lanes = af_min(l->lanes, MOST_LANES);
    while (lanes > AF_WARP && lanes > p->entries[l->entry].most_lanes)
        lanes /= 2;
    const size_t all = l->blocks * lanes;
    void *kernel = p->entries[l->entry].kernel;
    pthread_mutex_lock(&p->lock);
    int result = set_arguments(kernel, l);
    if (!result)
        result = cl.launch(queue_of(stream), kernel, 1, nullptr, &all, &lanes, 0, nullptr, nullptr);
    pthread_mutex_unlock(&p->lock);
    return flushed(stream, result);
}

static allfold_status launch(allfold_stream stream, af_program *program, const af_launch *l) {
    return CHECKED(stream.device, "launch a kernel", enqueue(stream, program, l));
}

/* ---- Devices ------------------------------------------------------------------------------- */

static const af_driver driver = {allocate,        release, pin,  reaches, open_stream, copy,
                                 finish,          mark,    poll, forget,  build,       launch,
                                 .unload = unload};

/* 0 if the device does not know the question. */
static uint64_t ask(void *id, unsigned question) {
    uint64_t value = 0;
    cl.device_info(id, question, sizeof value, &value, nullptr);
    return value;
}

/* Once it has optimised a kernel whose barriers stand under a condition, PoCL 3.1 sends all lanes
 * the way that lane 0 takes. */
static const char *options_for(void *id) {
    static const char options[] = "-cl-opt-disable -w -cl-fp32-correctly-rounded-divide-sqrt";
    char version[256] = "";
    cl.device_info(id, DEVICE_VERSION, sizeof version - 1, version, nullptr);
    return strcasestr(version, "pocl") ? options : strchr(options, ' ') + 1;
}

static allfold_status describe(chip *c, const char *name, const char *model) {
    const char *lack = !(ask(c->id, DEVICE_SVM) & COARSE_SVM) ? "shared virtual memory"
                       : ~ask(c->id, DEVICE_F32) & (DENORMALS | EXACT_DIVISION)
                           ? "denormals or correctly rounded division, so its bits would differ"
                           : nullptr;
    if (lack)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "%s (%s) lacks %s", name, model, lack);
    c->options = options_for(c->id);
    c->base.is_gpu = ask(c->id, DEVICE_TYPE) & GPU;
    c->base.units = (int)ask(c->id, DEVICE_UNITS);
    c->base.shared_bytes = ask(c->id, DEVICE_LOCAL_BYTES) - 2 * SWAP_BYTES;
    int error = 0;
    c->queue = cl.create_queue(c->context, c->id, nullptr, &error);
    return judge(name, "make a queue", error);
}

/* It takes over a reference to the context. */
static allfold_status make(void *id, void *context, const char *name, allfold_device **device) {
    char model[256] = "";
    cl.device_info(id, DEVICE_NAME, sizeof model - 1, model, nullptr);
    chip *c = af_allocate(1, sizeof *c);
    if (c)
        c->id = id, c->context = context;
    const allfold_status status = c ? describe(c, name, model) : ALLFOLD_ERROR_MEMORY;
    if (status == ALLFOLD_OK) {
        af_device_begin(*device = &c->base, &driver, name, model);
    } else {
        cl.release_context(context);
        free(c);
    }
    return status;
}

/* GPUs come first, and otherwise the order is the loader's. */
static unsigned list_devices(void **ids, unsigned room) {
    void *platforms[16];
    unsigned platform_count = 0, count = 0;
    cl.platforms(AF_LENGTH(platforms), platforms, &platform_count);
    for (int gpus = 1; gpus >= 0; gpus--) {
        for (size_t i = 0; i < af_min(platform_count, AF_LENGTH(platforms)); i++) {
            void *found[64];
            unsigned more = 0;
            cl.devices(platforms[i], 0xffffffff, AF_LENGTH(found), found, &more);
            for (size_t k = 0; k < af_min(more, AF_LENGTH(found)) && count < room; k++)
                if (!(ask(found[k], DEVICE_TYPE) & GPU) == !gpus)
                    ids[count++] = found[k];
        }
    }
    return count;
}

allfold_status af_opencl_open(int number, const char *name, allfold_device **device) {
    void *ids[256];
    int error = 0;
    AF_TRY(af_library_load(&library));
    const int count = (int)list_devices(ids, AF_LENGTH(ids));
    if (number >= count)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "there is no %s: the count of OpenCL devices is %d", name, count);
    void *context = cl.create_context(nullptr, 1, &ids[number], nullptr, nullptr, &error);
    AF_TRY(judge(name, "open the device", error));
    return make(ids[number], context, name, device);
}

allfold_status af_opencl_adopt(void *queue, allfold_device *known, allfold_device **device) {
    void *context = nullptr, *id = nullptr;
    AF_TRY(af_library_load(&library));
    if (cl.queue_info(queue, QUEUE_CONTEXT, sizeof context, &context, nullptr) ||
        cl.queue_info(queue, QUEUE_DEVICE, sizeof id, &id, nullptr))
        return af_bad_argument("queue is no cl_command_queue");
    for (*device = known; *device; *device = (*device)->next)
        if ((*device)->driver == &driver && chip_of(*device)->context == context &&
            chip_of(*device)->id == id)
            return ALLFOLD_OK;
    cl.retain_context(context);
    return make(id, context, "opencl", device);
}
