/* The cache of Allfold's own programs on a device. */
#include "device/programs.h"

#include <string.h>

#include "base/sys.h"

typedef struct af_cached_program {
    const af_program_kind *kind;
    uint64_t generation;
    char key[AF_MAX_PROGRAM_KEY_BYTES];
    af_program *program;
    struct af_cached_program *next;
} af_cached_program;

static allfold_status build_program(allfold_device *device, af_cached_program *entry) {
    char *source = nullptr;
    size_t bytes;
    FILE *file = open_memstream(&source, &bytes);
    if (file)
        entry->kind->write_source(file, entry->key);
    const allfold_status status =
        file && fclose(file) == 0
            ? AF_DRIVE(device, build, source, &entry->kind->entry, 1, &entry->program)
            : af_system_error("write a kernel's source");
    free(source);
    return status;
}

static allfold_status add_program(allfold_device *device, const af_program_kind *kind,
                                  const void *key, uint64_t generation) {
    af_cached_program *entry = af_allocate(1, sizeof *entry);
    if (!entry)
        return ALLFOLD_ERROR_MEMORY;
    *entry = (af_cached_program){.kind = kind, .generation = generation, .next = device->programs};
    memcpy(entry->key, key, kind->key_bytes);
    const allfold_status status = build_program(device, entry);
    if (status == ALLFOLD_OK)
        device->programs = entry;
    else
        free(entry);
    return status;
}

allfold_status af_get_program(allfold_device *device, const af_program_kind *kind, const void *key,
                              af_program **program) {
    const uint64_t generation = af_get_generation(device);
    pthread_mutex_lock(&device->lock);
    const af_cached_program *entry = device->programs;
    while (entry && (entry->kind != kind || entry->generation != generation ||
                     memcmp(entry->key, key, kind->key_bytes) != 0))
        entry = entry->next;
    const allfold_status status = entry ? ALLFOLD_OK : add_program(device, kind, key, generation);
    if (status == ALLFOLD_OK)
        *program = (entry ? entry : device->programs)->program;
    pthread_mutex_unlock(&device->lock);
    return status;
}
