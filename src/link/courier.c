#include "link/courier.h"

#include <poll.h>
#include <string.h>

#include "fold/types.h"

enum { BUFFER_BYTES = sizeof(af_envelope) + AF_PARCEL_BYTES };

typedef struct af_correspondent {
    size_t sent; /* of the envelope that is going out */
    char *buffer;
    size_t head, tail; /* of what is unread in it */
} af_correspondent;

allfold_status af_courier_open(af_courier *c, af_line *line) {
    c->peers = af_allocate(line->layout->size, sizeof *c->peers + sizeof *c->polled);
    if (!c->peers)
        return ALLFOLD_ERROR_MEMORY;
    c->line = line;
    c->polled = (struct pollfd *)(c->peers + line->layout->size);
    return ALLFOLD_OK;
}

void af_courier_close(af_courier *c) {
    for (int peer = 0; c->peers && peer < c->line->layout->size; peer++)
        free(c->peers[peer].buffer);
    free(c->peers);
}

bool af_envelope_is_valid(const af_envelope *e) {
    const size_t longest = e->purpose == AF_WHOLE ? AF_CELL_BYTES : AF_PARCEL_BYTES;
    return e->purpose >= AF_WHOLE && e->purpose <= AF_PIECE && af_is_type(e->type) && e->tag >= 0 &&
           af_envelope_data_bytes(e) <= longest;
}

static void watch(af_stream *stream, bool writing) {
    if (stream->kind->watch && !stream->ended)
        stream->kind->watch(stream, writing, !writing);
}

static af_stream *stream_from(const af_courier *c, int peer) {
    return af_line_connection(c->line, AF_FOR_MAIL_IN, peer)->stream;
}

/* A broken connection shows in af_courier_check. */
allfold_status af_courier_send(af_courier *c, int peer, const af_envelope *envelope,
                               const void *data, bool *moved, bool *sent) {
    af_correspondent *p = &c->peers[peer];
    AF_TRY(af_line_call(c->line, AF_FOR_MAIL_OUT, peer));
    const af_connection *connection = af_line_connection(c->line, AF_FOR_MAIL_OUT, peer);
    if (!connection || connection->error)
        return ALLFOLD_OK;
    const size_t bytes = af_envelope_data_bytes(envelope), past = af_min(p->sent, sizeof *envelope);
    struct iovec pieces[] = {{(char *)envelope + past, sizeof *envelope - past},
                             {(char *)data + (p->sent - past), bytes - (p->sent - past)}};
    af_stream *stream = connection->stream;
    const size_t took = stream->kind->write(stream, pieces, 2);
    if (!took) {
        watch(stream, true);
        return ALLFOLD_OK;
    }
    *moved = true;
    *sent = p->sent + took == sizeof *envelope + bytes;
    p->sent = *sent ? 0 : p->sent + took;
    return ALLFOLD_OK;
}

static allfold_status unwrap(const af_courier *c, int peer, af_envelope *envelope,
                             const char **data) {
    af_correspondent *p = &c->peers[peer];
    if (p->tail - p->head < sizeof *envelope)
        return ALLFOLD_OK;
    memcpy(envelope, p->buffer + p->head, sizeof *envelope);
    envelope->source = peer;
    if (!af_envelope_is_valid(envelope))
        return af_fail(ALLFOLD_ERROR_MISMATCH, "rank %d sent rank %d what is no message",
                       af_get_global_rank(c->line->roster, peer),
                       af_get_own_global_rank(c->line->roster));
    const size_t bytes = sizeof *envelope + af_envelope_data_bytes(envelope);
    if (p->tail - p->head >= bytes) {
        *data = p->buffer + p->head + sizeof *envelope;
        p->head += bytes;
    }
    return ALLFOLD_OK;
}

static allfold_status read_more(af_correspondent *p, af_stream *stream, bool *moved) {
    if (!p->buffer && !(p->buffer = af_allocate_lines(BUFFER_BYTES)))
        return ALLFOLD_ERROR_MEMORY;
    if (p->head)
        memmove(p->buffer, p->buffer + p->head, p->tail -= p->head);
    p->head = 0;
    const size_t got =
        stream->kind->read(stream, &(struct iovec){p->buffer + p->tail, BUFFER_BYTES - p->tail}, 1);
    p->tail += got;
    *moved |= got > 0;
    return ALLFOLD_OK;
}

/* What is in the buffers comes first, so one that is read into has room. Sources take turns. */
allfold_status af_courier_receive(af_courier *c, af_envelope *envelope, const char **data,
                                  bool *moved) {
    const af_line *line = c->line;
    const int sources = af_observe(&line->mail_source_count);
    *data = nullptr;
    for (int i = 0; i < sources && !*data; i++)
        AF_TRY(unwrap(c, line->mail_sources[c->turn = (c->turn + 1) % sources], envelope, data));
    if (*data || !sources)
        return ALLFOLD_OK;

    const bool polls = sources > 2 && stream_from(c, line->mail_sources[0])->fd >= 0;
    for (int i = 0; i < sources; i++)
        c->polled[i] = (struct pollfd){stream_from(c, line->mail_sources[i])->fd, POLLIN, POLLIN};
    if (polls) /* one system call, in place of one for each */
        poll(c->polled, (unsigned)sources, 0);
    for (int i = 0; i < sources; i++) {
        af_stream *stream = stream_from(c, line->mail_sources[i]);
        if (c->polled[i].revents && !stream->ended)
            AF_TRY(read_more(&c->peers[line->mail_sources[i]], stream, moved));
        watch(stream, false);
    }
    return ALLFOLD_OK;
}

/* A connection is here before its caller can send on it. So if the peer is gone and there is none,
 * it sent nothing. */
allfold_status af_courier_check(af_courier *c, int peer, const char *doing) {
    const allfold_status status = af_line_check_peer(c->line, peer, doing);
    if (!af_line_connection(c->line, AF_FOR_MAIL_IN, peer))
        return status;
    const af_stream *stream = stream_from(c, peer);
    if (stream->ended)
        return af_line_check_loss(c->line, peer, stream->error, doing);
    return af_line_is_cut_off(c->line, peer) ? status : ALLFOLD_OK;
}
