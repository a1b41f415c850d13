/* The one interface to CUDA and OpenCL. All logic lies above it. The compiler's library uses it
 * too, through the pointers in a device, so that a process has each device once. */
#pragma once

#include <pthread.h>

#include "base/error.h"

/* Lanes that trade values without a barrier on CUDA. A block has a power of two of them. */
enum { AF_WARP = 32, AF_MOST_LANES = 1024 };

typedef struct af_program af_program;

/* With `bytes` of 0, `value` is itself an address on the device. */
typedef struct af_argument {
    const void *value;
    size_t bytes;
} af_argument;

typedef struct af_launch {
    int entry;
    size_t blocks;
    int lanes; /* the driver may halve this, down to AF_WARP */
    size_t shared_bytes;
    const af_argument *arguments;
    int argument_count;
    const void *const *hidden; /* the addresses that lie within arguments */
    int hidden_count;
} af_launch;

enum { AF_MOST_ARGUMENTS = 120 }; /* of 8 bytes: OpenCL promises room for 1,024 */

/* Lets another process of the host reach an allocation. */
typedef struct af_ticket {
    char bytes[64];
} af_ticket;

/* One step of a stream on a 64-bit flag in registered host memory. A store sets only the low half,
 * so a host that sets the high half ends every later wait. */
typedef enum af_flag_action { AF_WAIT_FOR_NONZERO, AF_STORE_ZERO, AF_STORE_ONE } af_flag_action;

typedef struct af_flag_operation {
    af_flag_action action;
    void *flag; /* as the device addresses it */
} af_flag_operation;

enum { AF_MAX_FLAG_OPERATIONS = 255 };

/* What stream-ordered calls need. Only CUDA has it. */
typedef struct af_ordering_driver {
    /* Sets `id` to that of the graph that the stream is capturing, or to 0. */
    allfold_status (*get_capture_id)(allfold_stream stream, uint64_t *id);
    allfold_status (*create_event)(allfold_device *device, void **event);
    allfold_status (*record_event)(allfold_stream stream, void *event);
    allfold_status (*wait_for_event)(allfold_stream stream, void *event);
    allfold_status (*zero_memory)(allfold_stream stream, void *memory, size_t bytes);
    allfold_status (*register_host_memory)(allfold_device *device, void *memory, size_t bytes,
                                           void **device_address);
    void (*unregister_host_memory)(allfold_device *device, void *memory);
    allfold_status (*enqueue_flag_operations)(allfold_stream stream,
                                              const af_flag_operation *operations, int count);
} af_ordering_driver;

/* Any thread may call these. Copies, launches and marks only add to the stream. */
typedef struct af_driver {
    allfold_status (*allocate)(allfold_device *device, size_t bytes, void **buffer);
    void (*free)(allfold_device *device, void *buffer);
    allfold_status (*pin)(allfold_device *device, size_t bytes, void **host_memory);

    /* Whether kernels on `device` can use this address of `owner`'s, as far as the driver knows. */
    bool (*reaches)(allfold_device *device, const allfold_device *owner, const void *address);

    /* Like pinned memory, a stream stays. It waits for no other. */
    allfold_status (*open_stream)(allfold_device *device, void **handle);
    allfold_status (*copy)(allfold_stream stream, void *to, const void *from, size_t bytes);
    allfold_status (*finish)(allfold_stream stream);

    /* An event passes when the work before it is done. */
    allfold_status (*mark)(allfold_stream stream, void **event);
    allfold_status (*poll)(allfold_device *device, void *event, bool *has_passed);
    void (*forget)(allfold_device *device, void *event);

    allfold_status (*build)(allfold_device *device, const char *source, const char *const *entries,
                            int entry_count, af_program **program);
    allfold_status (*launch)(allfold_stream stream, af_program *program, const af_launch *launch);
    void (*unload)(allfold_device *device, af_program *program); /* it may still be running */

    /* nullptr if processes cannot share memory. */
    allfold_status (*export)(allfold_device *device, void *buffer, af_ticket *ticket);
    allfold_status (*import)(allfold_device *device, const af_ticket *ticket, void **buffer);
    void (*close_import)(allfold_device *device, void *buffer);

    /* nullptr if the driver has neither. */
    uint64_t (*get_generation)(allfold_device *device);
    const af_ordering_driver *ordering;
} af_driver;

/* Each driver's own struct starts with this. */
struct allfold_device {
    const af_driver *driver;
    char name[32], title[128]; /* "cuda:0", and that with the model */
    char uuid[16];             /* CUDA: the same in every process */
    bool is_gpu;
    bool has_teams;      /* see AF_TEAM in dialect.inc */
    int units;           /* that each run some blocks at once */
    size_t shared_bytes; /* the most that a block may ask for */

    pthread_mutex_t lock; /* for these: */
    void *internal_stream;
    uint64_t internal_stream_generation;
    struct af_cached_program *programs;
    struct af_dock *spare_docks;
    struct af_workspace_memory *spare_workspaces;
    allfold_device *next;
};

#define AF_DRIVE(device, verb, ...) ((device)->driver->verb(device, __VA_ARGS__))

/* Changes when the program resets the device, which destroys all memory, streams, events and
 * programs on it. Whatever is cached from another generation must be dropped without being used. */
static inline uint64_t af_get_generation(allfold_device *device) {
    return device->driver->get_generation ? device->driver->get_generation(device) : 0;
}

static inline allfold_status af_get_capture_id(allfold_stream stream, uint64_t *id) {
    const af_ordering_driver *ordering = stream.device->driver->ordering;
    *id = 0;
    return ordering ? ordering->get_capture_id(stream, id) : ALLFOLD_OK;
}

static inline allfold_status af_stream_copy(allfold_stream stream, void *to, const void *from,
                                            size_t bytes) {
    return bytes && to != from ? stream.device->driver->copy(stream, to, from, bytes) : ALLFOLD_OK;
}

static inline allfold_status af_stream_finish(allfold_stream stream) {
    return stream.device->driver->finish(stream);
}

/* A stream that holds only Allfold's own short copies, so a wait for it always ends. */
allfold_status af_get_internal_stream(allfold_device *device, allfold_stream *stream);

/* A kernel that met a bad address would take the whole device down with it. `name` is that of the
 * argument. */
allfold_status af_check_device_address(allfold_device *device, const char *name,
                                       const void *address, size_t element_size);

/* The fewest lanes, up to `most`, that give each at most one of `items`. */
static inline int af_lanes_for(uint64_t items, int most) {
    int lanes = AF_WARP;
    while (lanes < most && (uint64_t)lanes < items)
        lanes *= 2;
    return lanes;
}

/* Kernels loop over their work, so more blocks than keep all units busy would only cost time. */
static inline size_t af_blocks_for(const allfold_device *device, uint64_t items) {
    return af_min(af_max(items, 1), (size_t)device->units * (device->is_gpu ? 64 : 4));
}

/* ---- For device.c and the drivers. It holds a lock meanwhile. ------------------------------ */

allfold_status af_cuda_open(int number, const char *name, allfold_device **device);
allfold_status af_opencl_open(int number, const char *name, allfold_device **device);

/* Sets `device` to one of the list that starts at `known`, if that is the queue's. */
allfold_status af_opencl_adopt(void *queue, allfold_device *known, allfold_device **device);

void af_device_begin(allfold_device *device, const af_driver *driver, const char *name,
                     const char *model);

/* CUDA source to a cubin, for free(), for an architecture such as 90. It needs no GPU, and takes
 * the newest NVRTC that supports both that architecture and `driver_version`. */
allfold_status af_nvrtc_compile(const char *source, int architecture, int driver_version,
                                char **cubin, size_t *bytes);
