/* What the files of the mock driver share. */
#pragma once

#include <cuda.h>

#include "stand_in.h"

enum { DEVICES = 3 };

struct CUctx_st {
    int device;
    _Atomic unsigned peers;
    _Atomic unsigned long long id; /* 0 from a reset until the context is retained again */
};

/* ---- devices.c ----------------------------------------------------------------------------- */

/* nullptr if the thread has none. */
CUcontext current_context(void);

#define NEED_CONTEXT()                                                                             \
    if (!current_context())                                                                        \
    return CUDA_ERROR_INVALID_CONTEXT

/* For a call that is not allowed while any thread captures a graph, except in the relaxed mode. */
#define NEED_NO_CAPTURE()                                                                          \
    NEED_CONTEXT();                                                                                \
    if (is_forbidden_by_capture())                                                                 \
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

/* Aborts if the context has been reset since it had this id. */
void check_context_id(CUcontext context, unsigned long long id);

/* Where the host reaches these bytes, on a device or not. */
void *on_host(CUdeviceptr address, size_t bytes);

void *allocate_zeroed(size_t bytes);

/* ---- blocks.c ------------------------------------------------------------------------------ */

typedef struct block block;
typedef enum progress { IDLE, ADVANCED, FINISHED } progress;

/* The caller holds the scheduler's lock. A block runs until it yields, and is gone once FINISHED.
 */
block *create_block(const stand_in_entry *entry, void **arguments, CUcontext context,
                    stand_in_place place, size_t shared_bytes);
progress resume_block(block *b);
CUcontext get_running_context(void);

/* ---- scheduler.c --------------------------------------------------------------------------- */

enum { MAX_ARGUMENTS = 512, ARGUMENT_BYTES = 4096, MAX_RESIDENT_BLOCKS = 4 };

typedef enum work_kind { COPY, FILL, KERNEL, WAIT_FOR_STREAM, WAIT_FOR_VALUE } work_kind;

typedef struct work {
    work_kind kind;
    struct work *next;
    CUdeviceptr to, from;
    size_t bytes;   /* of a copy or a fill, or of a kernel's shared memory */
    uint64_t value; /* to fill with, or to wait for */
    CUstream stream;

    const stand_in_entry *entry;
    unsigned blocks, lanes, started_count, resident_count;
    bool is_reversed;
    block *resident[MAX_RESIDENT_BLOCKS];
    void *arguments[MAX_ARGUMENTS];
    alignas(16) char argument_bytes[ARGUMENT_BYTES];
} work;

typedef struct work_list {
    work *first, *last;
} work_list;

struct CUstream_st {
    CUcontext context;
    unsigned long long context_id;
    work_list queue;
    _Atomic uint64_t added, done;
    _Atomic CUgraph capture;
    CUstream next;
};

void append_work(work_list *list, work *w);
void register_stream(CUstream stream);
CUstream get_first_stream(void);
void enqueue_work(CUstream stream, work *w);

/* Runs the stream's first `count` items. Unless it `waits`, it returns false once they stall. */
bool run_stream(CUstream stream, uint64_t count, bool waits);

/* From then on streams advance by themselves, as the kernels of other processes need. */
void start_background_execution(void);

/* ---- streams.c ----------------------------------------------------------------------------- */

struct CUgraph_st {
    uint64_t id;
    work_list nodes; /* in the order of capture, which respects all dependencies */
};

bool is_forbidden_by_capture(void);

/* Takes over `w`. */
CUresult add_work(CUstream handle, work *w);
