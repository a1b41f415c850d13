/* The creation, connection and destruction of a communicator's workspace. */
#include "stream_ordered/workspace.h"

#include <string.h>

#include "exec/stall.h"
#include "stream_ordered/barrier.h"
#include "stream_ordered/watchdog.h"

struct af_workspace_settings af_workspace_settings = {.area_bytes = 8 * AF_KIB * AF_KIB,
                                                      .chunk_bytes = 8 * AF_KIB};

/* Spinning blocks hold their units. This leaves room for the kernels of other communicators, which
 * the ranks may start in different orders. */
enum { MAX_SPINNING_BLOCKS = 32 };

static bool is_between_threads(const af_workspace *w) {
    return w->roster->arena->between_threads;
}

/* ---- Device resources ---------------------------------------------------------------------- */

static af_workspace_memory *take_spare_memory(allfold_device *device, uint64_t generation) {
    pthread_mutex_lock(&device->lock);
    af_workspace_memory *memory = device->spare_workspaces;
    device->spare_workspaces = memory ? memory->next : nullptr;
    pthread_mutex_unlock(&device->lock);
    if (memory && memory->generation == generation)
        return memory;
    if (memory)
        free(memory->status);
    free(memory);
    return af_allocate(1, sizeof *memory);
}

static void return_spare_memory(allfold_device *device, af_workspace_memory *memory) {
    pthread_mutex_lock(&device->lock);
    memory->next = device->spare_workspaces;
    device->spare_workspaces = memory;
    pthread_mutex_unlock(&device->lock);
}

/* Creates what is missing. The status is Allfold's own page, since a reset of the device would
 * unmap pinned memory under the watchdog. */
static allfold_status create_resources(allfold_device *device, af_workspace_memory *m) {
    const af_ordering_driver *ordering = device->driver->ordering;
    void **const events[] = {&m->last_launch, &m->last_captured_launch, &m->phase_ends[0],
                             &m->phase_ends[1]};
    allfold_stream stream;
    m->device = device;
    AF_TRY(af_get_internal_stream(device, &stream));
    for (size_t i = 0; i < AF_LENGTH(events); i++)
        if (!*events[i])
            AF_TRY(ordering->create_event(device, events[i]));
    if (!m->status && !(m->status = aligned_alloc(af_page_size(), af_page_size())))
        return af_system_error("allocate the status of stream-ordered calls");
    if (!m->status_on_device)
        AF_TRY(ordering->register_host_memory(device, m->status, af_page_size(),
                                              &m->status_on_device));
    if (!m->address)
        AF_TRY(AF_DRIVE(device, allocate,
                        sizeof(af_control_block) + 4 * af_workspace_settings.area_bytes,
                        (void **)&m->address));
    memset(m->status, 0, sizeof *m->status);
    AF_TRY(ordering->zero_memory(stream, m->address, sizeof(af_control_block)));
    return af_stream_finish(stream);
}

/* ---- Connecting ---------------------------------------------------------------------------- */

static allfold_status acquire_memory(af_workspace *w) {
    allfold_device *device = w->device;
    if (w->roster->rank == 0 && !is_between_threads(w))
        AF_TRY(af_segment_reserve(w->roster->arena, af_get_barrier_bytes(),
                                  &w->own_info.flags_offset));
    if (!device->driver->ordering)
        return ALLFOLD_OK;

    const uint64_t generation = af_get_generation(device);
    af_workspace_memory *memory = take_spare_memory(device, generation);
    if (!memory)
        return ALLFOLD_ERROR_MEMORY;
    memory->generation = generation;
    const allfold_status status = create_resources(device, memory);
    if (status != ALLFOLD_OK) {
        return_spare_memory(device, memory);
        return status;
    }
    if (!is_between_threads(w) && !memory->is_exported)
        memory->is_exported =
            AF_DRIVE(device, export, memory->address, &memory->ipc_handle) == ALLFOLD_OK;
    w->memory = memory;
    af_update_kernel_timeout(w);
    w->own_info.is_supported = is_between_threads(w) || memory->is_exported;
    w->own_info.units = device->units;
    w->own_info.memory = memory;
    w->own_info.ipc_handle = memory->ipc_handle;
    memcpy(w->own_info.uuid, device->uuid, sizeof device->uuid);
    return ALLFOLD_OK;
}

allfold_status af_create_workspace(allfold_comm *comm, allfold_device *device) {
    af_workspace *w = af_allocate(1, sizeof *w);
    if (!w)
        return ALLFOLD_ERROR_MEMORY;
    w->roster = &comm->roster;
    w->timeout = &comm->settings.timeout;
    w->device = device;
    const allfold_status status = acquire_memory(w);
    af_publish(&comm->workspace, w);
    return status;
}

static bool are_same_device(const af_workspace_info *a, const af_workspace_info *b) {
    return memcmp(a->uuid, b->uuid, sizeof a->uuid) == 0;
}

/* A block waits for the same block of every rank, so all must be resident at once. */
static void measure_device_sharing(af_workspace *w) {
    const int size = w->roster->size;
    w->max_spinning_blocks = MAX_SPINNING_BLOCKS;
    for (const af_workspace_info *info = w->infos; info < w->infos + size; info++) {
        int sharing_count = 0;
        for (int rank = 0; rank < size; rank++)
            sharing_count += are_same_device(info, &w->infos[rank]);
        w->has_shared_device |= sharing_count > 1;
        w->is_system_scope |= !are_same_device(info, &w->own_info);
        w->max_spinning_blocks =
            (int)af_max(af_min(w->max_spinning_blocks, info->units / sharing_count), 1);
    }
    w->is_system_scope |= !is_between_threads(w);
    if (af_workspace_settings.spinning_blocks) {
        w->max_spinning_blocks = af_workspace_settings.spinning_blocks;
        w->has_shared_device = false;
    }
}

/* nullptr if this device cannot access it. */
static void *open_peer_memory(const af_workspace *w, int peer) {
    const af_workspace_info *info = &w->infos[peer];
    void *address = nullptr;
    if (peer == w->roster->rank)
        return w->memory->address;
    if (!is_between_threads(w))
        return AF_DRIVE(w->device, import, &info->ipc_handle, &address) ? nullptr : address;
    address = info->memory->address;
    return AF_DRIVE(w->device, reaches, info->memory->device, address) ? address : nullptr;
}

allfold_status af_connect_workspace(af_workspace *w) {
    const int size = w->roster->size;
    if (!is_between_threads(w))
        AF_TRY(af_segment_attach(&w->flags, w->roster->arena, w->infos[0].flags_offset,
                                 af_get_barrier_bytes(), size));
    for (int rank = 0; rank < size; rank++)
        if (!w->infos[rank].is_supported)
            return ALLFOLD_OK;
    for (int rank = 0; rank < size; rank++)
        if (!(w->addresses[rank] = open_peer_memory(w, rank)))
            return ALLFOLD_OK;
    measure_device_sharing(w);
    if (af_choose_synchronization(w, false) == AF_WAIT_FOR_FLAGS &&
        af_open_barrier(w) != ALLFOLD_OK)
        return ALLFOLD_OK;
    AF_TRY(af_start_watchdog(w));
    w->is_connected = true;
    return ALLFOLD_OK;
}

/* Processes on one device are time-sliced, so a spinning kernel would hold the device for its whole
 * slice. Threads on one device may also share a stream or a hardware queue, where one kernel cannot
 * start before another ends; but events cannot order the replays of separate graphs. */
af_synchronization af_choose_synchronization(const af_workspace *w, bool is_captured) {
    if (!w->has_shared_device)
        return AF_SPIN_IN_KERNEL;
    if (!is_between_threads(w))
        return AF_WAIT_FOR_FLAGS;
    return is_captured ? AF_SPIN_IN_KERNEL : AF_WAIT_FOR_EVENTS;
}

/* ---- The order of launches ----------------------------------------------------------------- */

allfold_status af_order_after_last_launch(af_workspace *w, allfold_stream stream,
                                          uint64_t capture_id) {
    const af_ordering_driver *ordering = w->device->driver->ordering;
    w->is_launching = true;
    if (!capture_id)
        return w->has_launched && w->last_stream != stream.handle
                   ? ordering->wait_for_event(stream, w->memory->last_launch)
                   : ALLFOLD_OK;
    const bool has_predecessor = w->last_capture_id == capture_id;
    w->last_capture_id = capture_id;
    return has_predecessor && w->last_captured_stream != stream.handle
               ? ordering->wait_for_event(stream, w->memory->last_captured_launch)
               : ALLFOLD_OK;
}

allfold_status af_record_launch(af_workspace *w, allfold_stream stream, uint64_t capture_id) {
    AF_TRY(w->device->driver->ordering->record_event(
        stream, capture_id ? w->memory->last_captured_launch : w->memory->last_launch));
    *(capture_id ? &w->last_captured_stream : &w->last_stream) = stream.handle;
    w->has_launched |= !capture_id;
    w->is_launching = false;
    return ALLFOLD_OK;
}

int64_t af_update_kernel_timeout(const af_workspace *w) {
    const int64_t timeout = __atomic_load_n(w->timeout, __ATOMIC_RELAXED);
    af_publish(&w->memory->status->timeout, timeout);
    return timeout;
}

/* ---- Destruction --------------------------------------------------------------------------- */

static bool has_valid_memory(const af_workspace *w) {
    return w && w->memory && w->memory->generation == af_get_generation(w->device);
}

/* The peers have made these calls too, and the watchdog ends every wait for them. Only the caller's
 * own earlier work can outlast the timeout. */
allfold_status af_wait_for_launches(af_workspace *w) {
    if (!has_valid_memory(w) || !w->has_launched)
        return ALLFOLD_OK;
    const int64_t timeout = af_update_kernel_timeout(w);
    af_waiter waiter = af_waiter_make(true);
    waiter.longest_slice = AF_MILLISECOND;
    af_bell unused_bell = 0;
    for (bool is_complete = false;;) {
        AF_TRY(AF_DRIVE(w->device, poll, w->memory->last_launch, &is_complete));
        if (is_complete)
            return ALLFOLD_OK;
        if (!af_wait(&waiter, &unused_bell))
            continue;
        AF_TRY(af_check_interrupt(af_get_own_global_rank(w->roster)));
        if (af_waited(&waiter) - AF_SECOND > timeout) /* a kernel's own timeout says more */
            return af_check_stream_wait(w->roster, af_waited(&waiter), timeout);
    }
}

static void close_peer_memory(af_workspace *w) {
    for (int rank = 0; rank < w->roster->size && !is_between_threads(w); rank++)
        if (rank != w->roster->rank && w->addresses[rank])
            AF_DRIVE(w->device, close_import, w->addresses[rank]);
    if (w->flags_on_device)
        w->device->driver->ordering->unregister_host_memory(w->device, w->flags.memory);
}

/* A graph can be replayed at any later time, so a workspace that was captured keeps all that its
 * kernels touch. After a failure, a peer's kernel may still write this rank's memory. Neither is
 * reused. */
void af_destroy_workspace(af_workspace *w) {
    if (!w)
        return;
    const bool is_valid = has_valid_memory(w);
    const bool is_idle =
        af_wait_for_launches(w) == ALLFOLD_OK && !w->is_launching && !w->last_capture_id;
    af_stop_watchdog(w);
    if (is_valid && is_idle)
        close_peer_memory(w);
    if (is_idle)
        af_segment_leave(&w->flags);
    if (is_valid && is_idle && !af_roster_failed(w->roster))
        return_spare_memory(w->device, w->memory);
    free(w);
}
