/* What a module keeps on devices between calls. */
#include "compiler/load/gpu.h"

#include <stdlib.h>

constexpr size_t most_spare_bytes = 256 << 20;

void need(context *c, allfold_status status) {
    if (status != ALLFOLD_OK)
        fail_with(c, status, "%s", allfold_last_error());
}

static af_program *find_program(gpu_module *m, gpu_build wanted) {
    pthread_mutex_lock(&m->lock);
    const gpu_build *b = m->builds;
    while (b && (b->device != wanted.device || b->generation != wanted.generation ||
                 b->is_spilled != wanted.is_spilled || b->team != wanted.team ||
                 b->rounds != wanted.rounds || (is_special(b) && b->entry != wanted.entry)))
        b = b->next;
    pthread_mutex_unlock(&m->lock);
    return b ? b->program : nullptr;
}

static const char *special_source(context *c, const gpu_code *code, const gpu_build *b) {
    const size_t *starts = code->starts + b->entry;
    return say(c, "%s%s%s%.*s%.*s", b->is_spilled ? "#define AF_SPILLED\n" : "",
               b->team ? say(c, "#define AF_TEAM %d\n", b->team) : "",
               b->rounds ? say(c, "#define AF_ROUNDS %d\n", b->rounds) : "", (int)code->starts[0],
               code->source, (int)(starts[1] - starts[0]), code->source + starts[0]);
}

/* Two threads may both build it, which does no harm. */
af_program *gpu_program(context *c, gpu_module *m, gpu_build wanted) {
    wanted.generation = af_get_generation(wanted.device);
    if ((wanted.program = find_program(m, wanted)))
        return wanted.program;
    const gpu_code *code = &m->code;
    need(c, is_special(&wanted) ? AF_DRIVE(wanted.device, build, special_source(c, code, &wanted),
                                           code->entries + wanted.entry, 1, &wanted.program)
                                : AF_DRIVE(wanted.device, build, code->source, code->entries,
                                           code->entry_count, &wanted.program));
    gpu_build *made = malloc(sizeof *made);
    if (!made) {
        AF_DRIVE(wanted.device, unload, wanted.program);
        fail_with(c, ALLFOLD_ERROR_MEMORY, "cannot allocate a program");
    }
    pthread_mutex_lock(&m->lock);
    wanted.next = m->builds;
    *(m->builds = made) = wanted;
    pthread_mutex_unlock(&m->lock);
    return wanted.program;
}

static void free_buffers(gpu_buffer *list) {
    for (gpu_buffer *next; list; list = next) {
        next = list->next;
        const bool is_valid = list->generation == af_get_generation(list->device);
        if (is_valid)
            allfold_device_free(list->device, list->memory);
        if (is_valid && list->last_use)
            AF_DRIVE(list->device, forget, list->last_use);
        free(list);
    }
}

void *gpu_take(context *c, gpu_module *m, allfold_stream stream, size_t bytes, gpu_buffer **taken) {
    allfold_device *device = stream.device;
    uint64_t capture_id;
    need(c, af_get_capture_id(stream, &capture_id));
    const uint64_t generation = af_get_generation(device);
    pthread_mutex_lock(&m->lock);
    gpu_buffer **link = &m->spares, *b;
    while ((b = *link) && (capture_id || b->device != device || b->generation != generation ||
                           b->bytes < bytes || b->bytes / 2 > bytes))
        link = &b->next;
    if (b)
        *link = b->next;
    pthread_mutex_unlock(&m->lock);
    if (!b && !(b = calloc(1, sizeof *b)))
        fail_with(c, ALLFOLD_ERROR_MEMORY, "cannot allocate a buffer");
    b->next = *taken;
    *taken = b;
    if (!b->memory) {
        b->device = device;
        b->generation = generation;
        need(c, allfold_device_alloc(device, bytes, &b->memory));
        b->bytes = bytes;
    }
    if (b->last_use)
        need(c, device->driver->ordering->wait_for_event(stream, b->last_use));
    return b->memory;
}

/* The latest stay, as far as they fit. */
static void add_spares(gpu_module *m, gpu_buffer *taken) {
    gpu_buffer **link = &taken, *dropped = nullptr;
    size_t kept = 0, count = 0;
    while (*link)
        link = &(*link)->next;
    pthread_mutex_lock(&m->lock);
    *link = m->spares;
    for (m->spares = taken, link = &m->spares; *link;) {
        gpu_buffer *b = *link;
        if (b->memory && kept + b->bytes <= most_spare_bytes && count++ < 256) {
            kept += b->bytes;
            link = &b->next;
        } else {
            *link = b->next;
            b->next = dropped;
            dropped = b;
        }
    }
    pthread_mutex_unlock(&m->lock);
    free_buffers(dropped);
}

static void add_captured(gpu_module *m, gpu_buffer *taken) {
    pthread_mutex_lock(&m->lock);
    for (gpu_buffer *next; taken; taken = next) {
        next = taken->next;
        taken->next = m->captured;
        m->captured = taken;
    }
    pthread_mutex_unlock(&m->lock);
}

static allfold_status record_last_use(allfold_stream stream, gpu_buffer *taken) {
    const af_ordering_driver *ordering = stream.device->driver->ordering;
    allfold_status status = ALLFOLD_OK;
    for (gpu_buffer *b = taken; b && status == ALLFOLD_OK; b = b->next) {
        status = b->last_use ? ALLFOLD_OK : ordering->create_event(stream.device, &b->last_use);
        status = status ? status : ordering->record_event(stream, b->last_use);
    }
    return status;
}

allfold_status gpu_give_back(gpu_module *m, allfold_stream stream, gpu_buffer *taken, bool waits) {
    uint64_t capture_id = 0;
    if (!taken)
        return ALLFOLD_OK;
    waits = waits || !stream.device->driver->ordering ||
            af_get_capture_id(stream, &capture_id) != ALLFOLD_OK ||
            (!capture_id && record_last_use(stream, taken) != ALLFOLD_OK);
    const allfold_status status = waits ? af_stream_finish(stream) : ALLFOLD_OK;
    (capture_id ? add_captured : add_spares)(m, taken);
    return status;
}

void gpu_module_destroy(gpu_module *m) {
    for (gpu_build *b = m->builds, *next; b; b = next) {
        next = b->next;
        AF_DRIVE(b->device, unload, b->program);
        free(b);
    }
    free_buffers(m->spares);
    free_buffers(m->captured);
}
