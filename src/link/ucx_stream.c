/* A stream over UCX's tagged messages. Data passes through buffers of the stream's own, so a peer's
 * adapter never has access to the caller's memory, not even after a failure. */
#include "link/stream.h"

#ifdef HAVE_UCX

#include <errno.h>
#include <sys/epoll.h>

#include "link/ucx.h"

enum { SLOTS = 4, SLOT_BYTES = 128 * 1024 };

typedef struct ucx_stream {
    af_stream stream;
    af_ucx *ucx;
    int peer;
    af_stream *socket; /* carries the addresses, and then shows when the peer has gone */
    size_t told, heard;
    uint32_t address_bytes;
    ucp_ep_h endpoint;

    void *sends[SLOTS], *receive; /* requests */
    unsigned oldest, next;        /* of the sends */
    ucs_status_t failure;         /* which may be set on the porter's thread */
    bool peer_is_gone;            /* though the worker may still hold what it sent */
    bool has_gap;                 /* a message was lost, so later ones must not be read */
    size_t head, tail;            /* of what is unread in `inbound` */
    char *outbound, *inbound;
} ucx_stream;

/* ---- Connecting ---------------------------------------------------------------------------- */

static void end(ucx_stream *s, ucs_status_t status) {
    s->failure = s->failure ? s->failure : status;
}

static ucx_stream *enter(af_stream *stream) {
    ucx_stream *s = (ucx_stream *)stream;
    pthread_mutex_lock(&s->ucx->lock);
    s->ucx->in_use = true;
    return s;
}

static void leave(ucx_stream *s) {
    s->stream.ended = s->failure != UCS_OK;
    s->stream.error = s->failure == UCS_ERR_UNREACHABLE ? EHOSTUNREACH
                      : s->failure == UCS_ERR_NO_MEMORY ? ENOMEM
                                                        : ECONNRESET;
    pthread_mutex_unlock(&s->ucx->lock);
}

static void endpoint_failed(void *stream, ucp_ep_h, ucs_status_t status) {
    end(stream, status);
}

/* Moves more of an address and its length, of which `done` bytes have gone or come. */
static bool trade(ucx_stream *s, bool sends, uint32_t *length, void *address, size_t *done) {
    for (size_t moved = 1; moved && *length <= SLOT_BYTES; *done += moved) {
        const struct iovec rest =
            *done < sizeof *length ? (struct iovec){(char *)length + *done, sizeof *length - *done}
                                   : (struct iovec){(char *)address + (*done - sizeof *length),
                                                    *length - (*done - sizeof *length)};
        if (!rest.iov_len)
            return true;
        moved = (sends ? s->socket->kind->write : s->socket->kind->read)(s->socket, &rest, 1);
    }
    if (s->socket->ended || *length > SLOT_BYTES)
        end(s, UCS_ERR_CONNECTION_RESET);
    return false;
}

static bool is_connected(ucx_stream *s) {
    if (AF_LIKELY(s->endpoint) || s->failure)
        return s->endpoint;
    if (!trade(s, true, &s->ucx->address_bytes, s->ucx->address, &s->told) ||
        !trade(s, false, &s->address_bytes, s->inbound, &s->heard))
        return false;
    const ucp_ep_params_t wishes = {UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                        UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                    (ucp_address_t *)s->inbound, UCP_ERR_HANDLING_MODE_PEER,
                                    .err_handler = {endpoint_failed, s}};
    const ucs_status_t status = af_ucp.ep_create(s->ucx->worker, &wishes, &s->endpoint);
    if (status != UCS_OK) {
        s->endpoint = nullptr;
        end(s, status);
    }
    return s->endpoint;
}

/* ---- Data ---------------------------------------------------------------------------------- */

static void progress(ucx_stream *s) {
    ucs_status_t status;
    af_ucp.worker_progress(s->ucx->worker);
    for (; s->oldest != s->next && af_ucx_is_over(&s->sends[s->oldest % SLOTS], &status);
         s->oldest++)
        if (status != UCS_OK)
            end(s, status);
}

static size_t ucx_write(af_stream *stream, const struct iovec *pieces, int count) {
    ucx_stream *s = enter(stream);
    size_t bytes = 0;
    if (s->oldest != s->next)
        progress(s);
    if (s->peer_is_gone)
        end(s, UCS_ERR_CONNECTION_RESET);
    if (is_connected(s) && s->next - s->oldest < SLOTS && !s->failure) {
        char *slot = s->outbound + (size_t)(s->next % SLOTS) * SLOT_BYTES;
        bytes = af_copy_pieces(slot, SLOT_BYTES, pieces, count, true);
        s->sends[s->next++ % SLOTS] = af_ucp.tag_send_nbx(
            s->endpoint, slot, bytes, s->ucx->line->rank, &(ucp_request_param_t){});
    }
    leave(s);
    return bytes;
}

static void receive_more(ucx_stream *s) {
    const ucp_request_param_t wishes = {.op_attr_mask = UCP_OP_ATTR_FLAG_NO_IMM_CMPL};
    ucp_tag_recv_info_t info = {};
    if (!s->receive)
        s->receive = af_ucp.tag_recv_nbx(s->ucx->worker, s->inbound, SLOT_BYTES, s->peer,
                                         ~(ucp_tag_t)0, &wishes);
    while (s->peer_is_gone && af_ucp.worker_progress(s->ucx->worker))
        continue;
    progress(s);
    ucs_status_t status;
    if ((UCS_PTR_IS_PTR(s->receive) &&
         af_ucp.tag_recv_request_test(s->receive, &info) == UCS_INPROGRESS) ||
        !af_ucx_is_over(&s->receive, &status))
        return;
    s->head = 0;
    s->has_gap = status != UCS_OK;
    s->tail = s->has_gap ? 0 : info.length;
    if (s->has_gap)
        end(s, status);
}

static size_t ucx_read(af_stream *stream, const struct iovec *pieces, int count) {
    ucx_stream *s = enter(stream);
    if (s->head == s->tail && !s->has_gap && is_connected(s))
        receive_more(s);
    if (s->head == s->tail && s->peer_is_gone)
        end(s, UCS_ERR_CONNECTION_RESET);
    const size_t bytes =
        af_copy_pieces(s->inbound + s->head, s->tail - s->head, pieces, count, false);
    s->head += bytes;
    leave(s);
    return bytes;
}

/* A peer that has all it needs may be gone. If it lacks anything, others find that out. */
static bool ucx_drain(af_stream *stream) {
    ucx_stream *s = enter(stream);
    if (s->oldest != s->next)
        progress(s);
    const bool drained = s->oldest == s->next || s->failure || s->peer_is_gone;
    leave(s);
    return drained;
}

static void ucx_watch(af_stream *stream, bool, bool) {
    ucx_stream *s = enter(stream);
    af_ucx *u = s->ucx;
    const bool was_gone = s->peer_is_gone;
    s->peer_is_gone = s->endpoint &&
                      s->socket->kind->read(s->socket, &(struct iovec){&(char){}, 1}, 1) == 0 &&
                      s->socket->ended;
    if (!s->socket->ended)
        s->socket->kind->watch(s->socket, s->told < sizeof(uint32_t) + u->address_bytes, true);
    if (s->peer_is_gone != was_gone || af_ucp.worker_arm(u->worker) == UCS_ERR_BUSY)
        af_bell_wake(u->line->bells[0]);
    else
        af_line_watch(u->line, u->line->bells[0], u->events, EPOLLIN, &u->ticket);
    leave(s);
}

/* A forced close ends every request without the peer's help. */
static void ucx_close(af_stream *stream) {
    ucx_stream *s = enter(stream);
    const ucp_request_param_t force = {UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *closing = s->endpoint ? af_ucp.ep_close_nbx(s->endpoint, &force) : nullptr;
    ucs_status_t status;
    if (UCS_PTR_IS_PTR(s->receive))
        af_ucp.request_cancel(s->ucx->worker, s->receive);
    for (const int64_t began = af_now(); af_now() - began < AF_SECOND; progress(s)) {
        if (af_ucx_is_over(&closing, &status) && af_ucx_is_over(&s->receive, &status) &&
            s->oldest == s->next) {
            free(s->outbound); /* else UCX might still use it */
            break;
        }
    }
    leave(s);
    free(s);
}

af_stream *af_ucx_open(af_ucx *ucx, int peer, af_stream *socket) {
    static const af_stream_kind kind = {ucx_write, ucx_read, ucx_drain, ucx_watch, ucx_close};
    ucx_stream *s = af_allocate(1, sizeof *s);
    char *slots = af_allocate_lines((SLOTS + 1) * (size_t)SLOT_BYTES);
    if (!s || !slots) {
        free(s), free(slots);
        return nullptr;
    }
    *s = (ucx_stream){{&kind, .fd = -1},
                      ucx,
                      peer,
                      socket,

                      .outbound = slots,
                      .inbound = slots + (size_t)SLOTS * SLOT_BYTES};
    return &s->stream;
}

#endif
