/* The cache of Allfold's own programs on a device, each compiled when it is first needed. */
#pragma once

#include <stdio.h>

#include "device/device.h"

enum { AF_MAX_PROGRAM_KEY_BYTES = 48 };

typedef struct af_program_kind {
    const char *entry;
    size_t key_bytes; /* keys are compared whole, so they have no padding */
    void (*write_source)(FILE *file, const void *key);
} af_program_kind;

allfold_status af_get_program(allfold_device *device, const af_program_kind *kind, const void *key,
                              af_program **program);
