/* Messages in device buffers. */
#include "exec/staged_message.h"

#include "device/device.h"
#include "exec/stall.h"

void af_queue_staged_message(allfold_comm *comm, af_staged_message *message) {
    TAILQ_INSERT_TAIL(&comm->staged_messages, message, link);
    message->is_queued = true;
    atomic_fetch_add(&af_device_wait_count, 1);
}

static void dequeue_message(allfold_comm *comm, af_staged_message *message) {
    if (!message->is_queued)
        return;
    TAILQ_REMOVE(&comm->staged_messages, message, link);
    message->is_queued = false;
    atomic_fetch_sub(&af_device_wait_count, 1);
}

allfold_status af_begin_staged_message(allfold_comm *comm, af_staged_message *message,
                                       af_letter *letter, const allfold_stream *stream) {
    message->letter = letter;
    if (stream) {
        message->stream = *stream;
        message->device_buffer = letter->buffer;
        if (!(letter->buffer = message->host_buffer = af_allocate_raw(af_max(letter->bytes, 1))))
            return ALLFOLD_ERROR_MEMORY;
        AF_TRY(stream->device->driver->mark(*stream, &message->event));
    }
    if (letter->is_send)
        af_queue_staged_message(comm, message);
    else
        af_mail_begin(&comm->mail, letter);
    return ALLFOLD_OK;
}

static bool follows_send_to_same_peer(const allfold_comm *comm, const af_staged_message *message) {
    const af_staged_message *other = TAILQ_FIRST(&comm->staged_messages);
    while (other != message &&
           !(other->letter->is_send && other->letter->peer == message->letter->peer))
        other = TAILQ_NEXT(other, link);
    return other != message;
}

static allfold_status try_copy(const af_staged_message *message, bool *is_copied) {
    allfold_device *device = message->stream.device;
    const af_letter *letter = message->letter;
    allfold_stream stream;
    if (!device)
        return *is_copied = true, ALLFOLD_OK;
    AF_TRY(device->driver->poll(device, message->event, is_copied));
    if (!*is_copied)
        return ALLFOLD_OK;
    AF_TRY(af_get_internal_stream(device, &stream));
    return allfold_device_copy(
        stream, letter->is_send ? message->host_buffer : message->device_buffer,
        letter->is_send ? message->device_buffer : message->host_buffer, letter->bytes);
}

/* One at a time, since completing a message can end others. */
bool af_advance_staged_messages(allfold_comm *comm) {
    for (af_staged_message *message = TAILQ_FIRST(&comm->staged_messages); message;
         message = TAILQ_NEXT(message, link)) {
        bool is_copied = false;
        if (message->letter->is_send && follows_send_to_same_peer(comm, message))
            continue;
        const allfold_status status = try_copy(message, &is_copied);
        af_mail_fail_on(&comm->mail, status);
        if (status != ALLFOLD_OK)
            return true;
        if (!is_copied)
            continue;
        dequeue_message(comm, message);
        if (message->letter->is_send)
            af_mail_begin(&comm->mail, message->letter);
        else
            message->delivered(message->letter);
        return true;
    }
    return false;
}

void af_release_staged_message(allfold_comm *comm, af_staged_message *message) {
    dequeue_message(comm, message);
    if (message->event)
        AF_DRIVE(message->stream.device, forget, message->event);
    free(message->host_buffer);
    free(message);
}
