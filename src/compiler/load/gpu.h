/* A module on a GPU. The interpreter follows the host's part of a kernel, and hands over launches.
 */
#pragma once

#include "compiler/emit/emit.h"
#include "device/device.h"

/* The code as it is built for one device: all entries plainly, or one in a special form. */
typedef struct gpu_build {
    allfold_device *device;
    bool is_spilled; /* AF_SPILLED */
    int team;        /* AF_TEAM, or 0 */
    int rounds;      /* AF_ROUNDS, or 0 */
    int entry;       /* the one */
    uint64_t generation;
    af_program *program;
    struct gpu_build *next;
} gpu_build;

static inline bool is_special(const gpu_build *b) {
    return b->is_spilled || b->team || b->rounds;
}

typedef struct gpu_buffer {
    allfold_device *device;
    uint64_t generation;
    void *memory;
    size_t bytes;
    void *last_use; /* an event, if work that uses it may still be queued */
    struct gpu_buffer *next;
} gpu_buffer;

typedef struct gpu_module {
    allfold_device *device; /* for calls with no array on a device */
    gpu_code code;
    pthread_mutex_t lock; /* for these: */
    gpu_build *builds;
    gpu_buffer *spares;   /* from earlier calls */
    gpu_buffer *captured; /* that graphs use, and so no later call can */
} gpu_module;

/* Jumps out with the main library's error. */
void need(context *c, allfold_status status);

af_program *gpu_program(context *c, gpu_module *m, gpu_build wanted);

/* Adds one to `taken`, for work on the stream. */
void *gpu_take(context *c, gpu_module *m, allfold_stream stream, size_t bytes, gpu_buffer **taken);

/* Returns them to the module. With `waits`, or where the driver has no other way to order their
 * next use, this waits for the stream. */
allfold_status gpu_give_back(gpu_module *m, allfold_stream stream, gpu_buffer *taken, bool waits);

void gpu_module_destroy(gpu_module *m);
