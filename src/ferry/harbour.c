#include "ferry/harbour.h"

size_t af_slot_bytes = 16 * AF_KIB * AF_KIB;

static allfold_device *device_of(const af_dock *dock) {
    return dock->streams->device;
}

allfold_status af_harbour_open(allfold_comm *comm) {
    const size_t size = comm->roster.size;
    if (comm->harbour)
        return ALLFOLD_OK;
    af_harbour *h = comm->harbour = af_allocate(
        1, sizeof *h + size * (2 * sizeof(af_card) + sizeof(af_import) + 5 * sizeof(size_t)));
    if (!h)
        return ALLFOLD_ERROR_MEMORY;
    h->given = (af_card *)(h + 1);
    h->taken = h->given + size;
    h->imports = (af_import *)(h->taken + size);
    h->offsets = (size_t *)(h->imports + size);
    h->counts[AF_OUTBOUND] = h->offsets + size;
    h->counts[AF_INBOUND] = h->offsets + 2 * size;
    h->starts = h->offsets + 3 * size;
    return ALLFOLD_OK;
}

/* ---- Docks --------------------------------------------------------------------------------- */

static allfold_status add_dock(af_harbour *h, allfold_device *device) {
    pthread_mutex_lock(&device->lock);
    af_dock *dock = device->spare_docks;
    device->spare_docks = dock ? dock->next : nullptr;
    pthread_mutex_unlock(&device->lock);
    if (!dock && !(dock = af_allocate(1, sizeof *dock)))
        return ALLFOLD_ERROR_MEMORY;
    dock->streams[AF_OUTBOUND].device = dock->streams[AF_INBOUND].device = device;
    dock->next = h->docks;
    h->docks = dock;
    return ALLFOLD_OK;
}

allfold_status af_dock_on(af_harbour *h, allfold_device *device, af_dock **dock) {
    af_dock *found = h->docks;
    while (found && device_of(found) != device)
        found = found->next;
    if (!found) {
        AF_TRY(add_dock(h, device));
        found = h->docks;
    }
    if (!af_is_dock_valid(found))
        *found = (af_dock){.streams = {{device, nullptr}, {device, nullptr}},
                           .generation = af_get_generation(device),
                           .next = found->next};
    for (int way = 0; way < 2; way++)
        if (!found->streams[way].handle)
            AF_TRY(AF_DRIVE(device, open_stream, &found->streams[way].handle));
    *dock = found;
    return ALLFOLD_OK;
}

allfold_status af_dock_need_memory(af_dock *dock) {
    return dock->memory ? ALLFOLD_OK
                        : AF_DRIVE(device_of(dock), allocate, 2 * af_slot_bytes + af_pinned_bytes(),
                                   (void **)&dock->memory);
}

allfold_status af_dock_need_pinned(af_dock *dock) {
    return dock->pinned
               ? ALLFOLD_OK
               : AF_DRIVE(device_of(dock), pin, 5 * af_pinned_bytes(), (void **)&dock->pinned);
}

/* CUDA forbids freeing memory that another process has open, so that of a failed call stays
 * allocated until the process ends. */
static void give_back(af_dock *dock) {
    allfold_device *device = device_of(dock);
    if (dock->is_spoilt) {
        dock->memory = nullptr;
        dock->is_exported = dock->is_spoilt = false;
    }
    pthread_mutex_lock(&device->lock);
    dock->next = device->spare_docks;
    device->spare_docks = dock;
    pthread_mutex_unlock(&device->lock);
}

/* ---- Between processes --------------------------------------------------------------------- */

bool af_dock_export(af_dock *dock) {
    allfold_device *device = device_of(dock);
    if (!dock->is_exported && device->driver->export && af_dock_need_memory(dock) == ALLFOLD_OK)
        dock->is_exported = AF_DRIVE(device, export, dock->memory, &dock->ticket) == ALLFOLD_OK;
    return dock->is_exported;
}

static void close_import(af_import *import) {
    if (import->memory && import->generation == af_get_generation(import->device))
        AF_DRIVE(import->device, close_import, import->memory);
    *import = (af_import){};
}

char *af_harbour_import(af_harbour *h, int peer, allfold_device *device, const af_ticket *ticket) {
    af_import *import = &h->imports[peer];
    const uint64_t generation = af_get_generation(device);
    if (import->device != device || import->generation != generation ||
        memcmp(&import->ticket, ticket, sizeof *ticket) != 0) {
        close_import(import);
        *import = (af_import){device, generation, *ticket, nullptr};
        if (AF_DRIVE(device, import, ticket, &import->memory) != ALLFOLD_OK)
            import->memory = nullptr;
    }
    return import->memory;
}

void af_harbour_close(allfold_comm *comm) {
    af_harbour *h = comm->harbour;
    if (!h)
        return;
    for (int peer = 0; peer < comm->roster.size; peer++)
        close_import(&h->imports[peer]);
    for (af_dock *dock = h->docks, *next; dock; dock = next) {
        next = dock->next;
        give_back(dock);
    }
    free(h);
    comm->harbour = nullptr;
}
