/* The layouts of DLPack 1.x, as far as a consumer reads them. Its own header is on no package index
 * that `pip install` can count on. */
#pragma once

#include <stdint.h>

enum { DL_MAJOR = 1 };
enum { DL_CPU = 1, DL_CUDA, DL_CUDA_HOST, DL_ROCM_HOST = 11, DL_CUDA_MANAGED = 13 };
enum { DL_INT, DL_UINT, DL_FLOAT, DL_HANDLE, DL_BFLOAT, DL_COMPLEX, DL_BOOL };
enum { DL_READ_ONLY = 1, DL_IS_COPY = 2 };

typedef struct dl_tensor {
    void *data;
    int32_t device, device_number, axes;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides; /* in elements; no strides means row-major */
    uint64_t offset;                /* in bytes */
} dl_tensor;

/* In a capsule named "dltensor_versioned". One named "dltensor" starts with the dl_tensor. */
typedef struct dl_versioned {
    uint32_t major, minor;
    void *owner, *release;
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* In a capsule named "dlpack_exchange_api", which is a class's __dlpack_c_exchange_api__. */
typedef struct dl_exchange {
    uint32_t major, minor;
    const struct dl_exchange *older;
    void *allocate, *export_owned, *import_owned;
    int (*describe)(void *object, dl_tensor *tensor); /* may be nullptr */
    int (*current_stream)(int32_t device, int32_t device_number, void **stream);
} dl_exchange;
