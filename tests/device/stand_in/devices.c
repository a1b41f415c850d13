/* Devices, contexts and memory. Each device's addresses are a range that the host cannot touch, and
 * the bytes lie at a fixed distance from them. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

/* ---- Devices and contexts ------------------------------------------------------------------ */

static struct CUctx_st contexts[DEVICES] = {{0, 1, 0}, {1, 2, 0}, {2, 4, 0}};
static thread_local CUcontext stack[8];
static thread_local int depth;

constexpr size_t device_bytes = (size_t)1 << 36;
constexpr size_t page = 4096;
static char *range;

static void reserve(void) {
    range = mmap(nullptr, 2 * DEVICES * device_bytes, PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void *allocate_zeroed(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        stand_in_die("out of memory");
    return memory;
}

CUresult cuInit(unsigned Flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, reserve);
    return Flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    return *driverVersion = CUDA_VERSION, CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    return *pStr = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused", CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    return *count = DEVICES, range ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return *device = ordinal, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    return snprintf(name, len, "stand-in %d", dev), CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
    return *uuid = (CUuuid){{(char)(dev + 1)}}, CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice) {
    *pi = attrib == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT                ? 1
          : attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR          ? 9
          : attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR          ? 0
          : attrib == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? STAND_IN_SHARED_BYTES
                                                                            : -1;
    return *pi < 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev) {
    return *canAccessPeer = dev + peerDev == 1, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    static _Atomic unsigned long long last_id;
    atomic_compare_exchange_strong(&contexts[dev].id, &(unsigned long long){}, ++last_id);
    return *pctx = &contexts[dev], CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId) {
    return ctx->id ? (*ctxId = ctx->id, CUDA_SUCCESS) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void check_context_id(CUcontext context, unsigned long long id) {
    if (context->id != id)
        stand_in_die("a stream, event or module is used after a reset of its device");
}

CUcontext current_context(void) {
    return stack[depth];
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    return *pctx = current_context(), CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    if (!ctx->id)
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (depth == 7)
        stand_in_die("contexts are pushed and not popped");
    return stack[++depth] = ctx, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    NEED_CONTEXT();
    return *pctx = stack[depth--], CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags) {
    NEED_CONTEXT();
    if (Flags || current_context()->device + peerContext->device != 1)
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    const bool was = current_context()->peers >> peerContext->device & 1;
    current_context()->peers |= 1U << peerContext->device;
    return was ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_SUCCESS;
}

/* ---- Memory -------------------------------------------------------------------------------- */

typedef struct allocation {
    CUdeviceptr address;
    size_t bytes;
    int file; /* -1 for host memory */
    bool is_imported;
    CUcontext context;
    struct allocation *next;
} allocation;

typedef struct handle {
    int process, file, device;
    size_t bytes;
} handle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allocation *allocations;
static _Atomic size_t used[DEVICES];

static size_t in_pages(size_t bytes) {
    return (bytes + page - 1) / page * page;
}

static size_t device_of(CUdeviceptr address) {
    return (address - (uintptr_t)range) / device_bytes;
}

static char *shadow_of(CUdeviceptr address) {
    return range + (address - (uintptr_t)range) + DEVICES * device_bytes;
}

/* A copy, whose `bytes` are 0 if there is none. */
static allocation find(CUdeviceptr address, bool removes) {
    pthread_mutex_lock(&lock);
    allocation **link = &allocations, *a;
    while ((a = *link) && address - a->address >= a->bytes)
        link = &a->next;
    const allocation found = a ? *a : (allocation){};
    if (a && removes) {
        *link = a->next;
        free(a);
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static CUresult record(allocation made) {
    allocation *a = malloc(sizeof *a);
    if (!a)
        return CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *a = made;
    a->context = current_context();
    a->next = allocations;
    allocations = a;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

/* It ends as near as its alignment allows to a page that is not there. */
static CUresult map(int file, size_t bytes, bool is_imported, CUdeviceptr *address) {
    const int device = current_context()->device;
    const CUdeviceptr start = (uintptr_t)range + device * device_bytes + page +
                              atomic_fetch_add(&used[device], in_pages(bytes) + page);
    if (mmap(shadow_of(start), in_pages(bytes), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             file, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = start + (in_pages(bytes) - bytes) / 256 * 256;
    return record((allocation){*address, bytes, file, .is_imported = is_imported});
}

static CUresult unmap(CUdeviceptr address, bool is_imported) {
    NEED_CONTEXT();
    const allocation a = find(address, true);
    if (a.address != address || a.is_imported != is_imported)
        stand_in_die("this address cannot be freed or closed");
    if (!is_imported && flock(a.file, LOCK_EX | LOCK_NB) != 0)
        stand_in_die("memory is freed while another process has it open");
    flock(a.file, LOCK_UN);
    mprotect(shadow_of(address / page * page), in_pages(a.bytes), PROT_NONE);
    close(a.file);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    NEED_NO_CAPTURE();
    if (!bytesize || bytesize > device_bytes / 16)
        return bytesize ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_INVALID_VALUE;
    const int file = memfd_create("device", MFD_CLOEXEC);
    return ftruncate(file, (off_t)in_pages(bytesize)) ? CUDA_ERROR_OUT_OF_MEMORY
                                                      : map(file, bytesize, false, dptr);
}

CUresult cuMemFree(CUdeviceptr dptr) {
    cuCtxSynchronize();
    return unmap(dptr, false);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    NEED_CONTEXT();
    if (Flags != CU_MEMHOSTALLOC_PORTABLE || !(*pp = aligned_alloc(page, in_pages(bytesize))))
        return CUDA_ERROR_INVALID_VALUE;
    return record((allocation){(uintptr_t)*pp, bytesize, .file = -1});
}

static _Atomic bool has_registered_memory;

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    NEED_NO_CAPTURE();
    if (Flags != (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP))
        return CUDA_ERROR_INVALID_VALUE;
    has_registered_memory = true;
    return find((uintptr_t)p, false).bytes
               ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
               : record((allocation){(uintptr_t)p, bytesize, .file = -1});
}

CUresult cuMemHostUnregister(void *p) {
    return find((uintptr_t)p, true).bytes ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags) {
    *pdptr = (uintptr_t)p;
    return find(*pdptr, false).bytes && !Flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev) {
    pthread_mutex_lock(&lock);
    for (allocation *a = allocations; a; a = a->next) {
        if (a->context != &contexts[dev])
            continue;
        if (a->file >= 0)
            mprotect(shadow_of(a->address / page * page), in_pages(a->bytes), PROT_NONE);
        a->bytes = 0;
    }
    pthread_mutex_unlock(&lock);
    for (int other = 0; other < DEVICES; other++)
        contexts[other].peers &= other == dev ? 1U << dev : ~(1U << dev);
    contexts[dev].id = 0;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    NEED_CONTEXT();
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || device_of(ptr) >= DEVICES ||
        !find(ptr, false).bytes || !(current_context()->peers >> device_of(ptr) & 1))
        return CUDA_ERROR_INVALID_VALUE;
    return memcpy(data, &ptr, sizeof ptr), CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr) {
    NEED_CONTEXT();
    const allocation a = find(dptr, false);
    const handle made = {getpid(), a.file, (int)device_of(dptr), a.bytes};
    memset(pHandle, 0, sizeof *pHandle);
    memcpy(pHandle, &made, sizeof made);
    return a.address == dptr && !a.is_imported ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle_bytes,
                            unsigned Flags) { /* NOLINT(*parameter-name) */
    NEED_CONTEXT();
    handle h;
    char path[64];
    memcpy(&h, &handle_bytes, sizeof h);
    const int device = current_context()->device;
    if (Flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS || h.process == getpid() ||
        (h.device != device && h.device + device != 1))
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", h.process, h.file);
    const int file = open(path, O_RDWR | O_CLOEXEC);
    flock(file, LOCK_SH);
    if (has_registered_memory) /* which only stream-ordered calls have */
        start_background_execution();
    return map(file, h.bytes, true, pdptr);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr) {
    return unmap(dptr, true);
}

void *on_host(CUdeviceptr address, size_t bytes) {
    const allocation a = find(address, false);
    if ((a.bytes || device_of(address) < DEVICES) && address + bytes > a.address + a.bytes)
        stand_in_die("a copy goes past its allocation");
    return device_of(address) < DEVICES ? shadow_of(address)
                                        : (void *)address; /* NOLINT(*to-ptr) */
}

void *stand_in_translate(const void *address) {
    const size_t device = device_of((uintptr_t)address);
    if (device >= DEVICES && find((uintptr_t)address, false).bytes)
        return (void *)address;
    if (device >= DEVICES || !(get_running_context()->peers >> device & 1))
        stand_in_die("a kernel has an address that its device cannot reach");
    return shadow_of((uintptr_t)address);
}
