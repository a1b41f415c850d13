/* Memory that peers reach directly. */
#include "api/run.h"
#include "join/heap.h"

/* Maps the buffers that the peers have reserved, so that no later call runs out of addresses. With
 * the communicator's views closed, the process's mapping can usually grow in place. */
static allfold_status map_peer_buffers(allfold_comm *comm, af_place end) {
    AF_TRY(af_run_labelled(comm, AF_KIND_ALLOC,
                           &(allfold_call){.kind = ALLFOLD_ALLREDUCE,
                                           .in = &end,
                                           .out = &end,
                                           .count = 1,
                                           .type = ALLFOLD_U64,
                                           .op = ALLFOLD_MAX}));
    pthread_mutex_lock(&comm->lock);
    af_view_close(&comm->mail.view);
    for (int i = 0; i < comm->lane_count; i++)
        af_view_close(&comm->lanes[i]->view);
    pthread_mutex_unlock(&comm->lock);
    const allfold_status status = af_view_resize_mapping(comm->roster.arena, end);
    if (status == ALLFOLD_ERROR_MEMORY)
        af_set_message("cannot map %zu bytes for the buffers of this host's ranks: check ulimit -v",
                       (size_t)end);
    return af_agree(comm, AF_KIND_ALLOC, status);
}

static allfold_status commit_buffer(allfold_comm *comm, af_buffer *buffer) {
    af_arena *arena = comm->roster.arena;
    allfold_status own_status = af_heap_commit(arena, buffer);
    if (own_status == ALLFOLD_OK)
        own_status = af_heap_insert(arena, buffer);
    if (own_status != ALLFOLD_OK)
        af_heap_cancel(arena, buffer, false);
    const allfold_status status = af_agree(comm, AF_KIND_ALLOC, own_status);
    if (status != ALLFOLD_OK && own_status == ALLFOLD_OK)
        af_heap_free(arena, buffer->memory);
    return status;
}

static allfold_status allocate_buffer(allfold_comm *comm, size_t bytes, void **memory) {
    af_arena *arena = comm->roster.arena;
    af_buffer buffer = {.owner = comm};
    allfold_status status =
        memory ? af_heap_reserve(arena, bytes, &buffer) : af_bad_argument("buffer is NULL");
    status = af_agree(comm, AF_KIND_ALLOC, status);
    if (status == ALLFOLD_OK)
        status = map_peer_buffers(comm, buffer.place + buffer.bytes);
    if (status != ALLFOLD_OK) {
        af_heap_cancel(arena, &buffer, true);
        return status;
    }
    AF_TRY(commit_buffer(comm, &buffer));
    if (memory)
        *memory = buffer.memory;
    return ALLFOLD_OK;
}

allfold_status allfold_alloc(allfold_comm *comm, size_t bytes, void **buffer) {
    if (buffer)
        *buffer = nullptr;
    AF_TRY(af_comm_check(comm));
    af_error error;
    af_error_save(&error, allocate_buffer(comm, bytes, buffer));
    if (error.status != ALLFOLD_OK) {
        /* A smaller attempt may follow, and needs the addresses and memory of all ranks back. */
        af_view_resize_mapping(comm->roster.arena, 0);
        af_agree(comm, AF_KIND_ALLOC, ALLFOLD_OK);
    }
    return af_error_raise(&error);
}

/* This works on a communicator that has failed. */
allfold_status allfold_free(allfold_comm *comm, void *buffer) {
    if (!af_comm_is_own(comm))
        return af_comm_unusable(comm);
    return buffer ? af_heap_free(comm->roster.arena, buffer) : ALLFOLD_OK;
}
