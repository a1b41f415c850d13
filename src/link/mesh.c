#include "link/mesh.h"

#include <string.h>

/* A greeting is read into a buffer, with what follows it, so a small call takes one read. */
enum { BUFFER_BYTES = 4096 + 64, PIECES_AT_ONCE = 64 };

typedef struct queue {
    af_transfer *first, *last;
} queue;

typedef struct af_peer {
    af_stream *stream;
    queue sends, receives;
    bool busy;
    char *buffer;
    size_t head, tail; /* of what is unread in it */
} af_peer;

allfold_status af_mesh_open(af_mesh *m, af_porter *porter, af_roster *roster, char *pipes) {
    m->roster = roster;
    m->pipes = pipes;
    m->peers = af_allocate(roster->size, sizeof *m->peers + sizeof *m->busy);
    if (!m->peers)
        return ALLFOLD_ERROR_MEMORY;
    m->busy = (int *)(m->peers + roster->size);
    m->line.roster = roster;
    AF_TRY(af_line_open(&m->line, porter));
    roster->line = &m->line;
    return af_uses_ucx(porter->job->links) ? af_ucx_create(&m->ucx, &m->line) : ALLFOLD_OK;
}

static bool is_neighbour(const af_mesh *m, int peer) {
    return af_share_host(m->line.layout, m->line.rank, peer);
}

void af_mesh_close(af_mesh *m) {
    af_ucx_flush(m->ucx);
    for (int peer = 0; m->peers && peer < m->roster->size; peer++) {
        if (m->peers[peer].stream && (m->ucx || is_neighbour(m, peer))) /* else the line's */
            m->peers[peer].stream->kind->close(m->peers[peer].stream);
        free(m->peers[peer].buffer);
    }
    free(m->peers);
    af_ucx_destroy(m->ucx);
    af_line_close(&m->line);
}

/* Leaves the stream nullptr while there is no connection. */
static allfold_status open_stream(af_mesh *m, int peer, af_peer *p) {
    const af_layout *layout = m->line.layout;
    const int rank = m->line.rank;
    if (!p->buffer && !(p->buffer = af_allocate_lines(BUFFER_BYTES)))
        return ALLFOLD_ERROR_MEMORY;
    if (is_neighbour(m, peer)) {
        p->stream = af_pipe_open(m->pipes, af_ranks_on(layout, layout->host_of[rank]),
                                 layout->seat_of[rank], layout->seat_of[peer],
                                 &af_roster_entry(m->roster, peer)->bell);
        return p->stream ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
    }
    if (rank < peer)
        AF_TRY(af_line_call(&m->line, AF_FOR_CALLS, peer));
    const af_connection *c = af_line_connection(&m->line, AF_FOR_CALLS, peer);
    if (!c || c->error)
        return ALLFOLD_OK;
    p->stream = m->ucx ? af_ucx_open(m->ucx, peer, c->stream) : c->stream;
    return p->stream ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
}

/* ---- Transfers ----------------------------------------------------------------------------- */

static size_t greeting_bytes(const af_signature *signature) {
    return signature->headline.kind == AF_KIND_REFUSED ? sizeof(af_greeting)
                                                       : offsetof(af_greeting, refusal);
}

void af_mesh_post(af_mesh *m, int peer, bool sends, af_transfer *t) {
    af_peer *p = &m->peers[peer];
    queue *q = sends ? &p->sends : &p->receives;
    if (!t->data && sends) {
        t->data = (char *)&m->greeting;
        t->bytes = greeting_bytes(&m->greeting.signature);
    }
    t->next = nullptr;
    *(q->first ? &q->last->next : &q->first) = t;
    q->last = t;
    ++*t->pending;
    if (!p->busy)
        m->busy[m->busy_count++] = peer;
    p->busy = true;
}

/* Up to the next greeting that is to come. */
static int list_pieces(const queue *q, struct iovec pieces[PIECES_AT_ONCE]) {
    int count = 0;
    for (const af_transfer *t = q->first; t && t->data && count < PIECES_AT_ONCE; t = t->next) {
        struct iovec *last = &pieces[count ? count - 1 : 0];
        if (count && (char *)last->iov_base + last->iov_len == t->data)
            last->iov_len += t->bytes;
        else
            pieces[count++] = (struct iovec){t->data, t->bytes};
    }
    return count;
}

static void finish_first(queue *q) {
    --*q->first->pending;
    q->first = q->first->next;
}

static bool count_off(queue *q, size_t bytes) {
    const bool any = bytes > 0;
    for (; bytes && bytes >= q->first->bytes; finish_first(q))
        bytes -= q->first->bytes;
    if (bytes) {
        q->first->data += bytes;
        q->first->bytes -= bytes;
    }
    return any;
}

static allfold_status compare(const af_mesh *m, const af_greeting *theirs, int peer) {
    const af_greeting *own = &m->greeting;
    /* NOLINTNEXTLINE(*-memory-comparison, cert-*): no padding, and eps must match in bits */
    if (AF_LIKELY(memcmp(own, theirs, offsetof(af_greeting, refusal)) == 0))
        return ALLFOLD_OK;
    const int own_rank = af_get_own_global_rank(m->roster);
    const int peer_rank = af_get_global_rank(m->roster, peer);
    if (theirs->sequence != own->sequence || !af_signature_is_valid(&theirs->signature))
        return af_fail(ALLFOLD_ERROR_MISMATCH, "%s: rank %d sent rank %d what is no signature",
                       af_mesh_call_name(m).text, peer_rank, own_rank);
    return af_calls_differ(af_mesh_call_number(m),
                           (af_party){own_rank, &own->signature, own->refusal},
                           (af_party){peer_rank, &theirs->signature, theirs->refusal});
}

/* Sets `moved` if it took the greeting, or came nearer to that. */
static allfold_status take_greeting(const af_mesh *m, int peer, af_peer *p, bool *moved) {
    const size_t held = p->tail - p->head, shortest = offsetof(af_greeting, refusal);
    af_greeting theirs;
    memcpy(&theirs, p->buffer + p->head, af_min(held, shortest));
    if (held >= shortest && held >= greeting_bytes(&theirs.signature)) {
        memcpy(theirs.refusal, p->buffer + p->head + shortest,
               greeting_bytes(&theirs.signature) - shortest);
        p->head += greeting_bytes(&theirs.signature);
        finish_first(&p->receives);
        *moved = true;
        return compare(m, &theirs, peer);
    }
    memmove(p->buffer, p->buffer + p->head, held);
    p->head = 0;
    p->tail = held + p->stream->kind->read(
                         p->stream, &(struct iovec){p->buffer + held, BUFFER_BYTES - held}, 1);
    *moved = p->tail > held;
    return ALLFOLD_OK;
}

static allfold_status advance_peer(af_mesh *m, int peer, bool *moved) {
    af_peer *p = &m->peers[peer];
    struct iovec pieces[PIECES_AT_ONCE];
    if (AF_UNLIKELY(!p->stream))
        AF_TRY(open_stream(m, peer, p));
    af_stream *s = p->stream;
    if (!s)
        return ALLFOLD_OK;
    if (p->sends.first)
        *moved |= count_off(&p->sends, s->kind->write(s, pieces, list_pieces(&p->sends, pieces)));
    for (bool more = true; more && p->receives.first;) {
        const int count = list_pieces(&p->receives, pieces);
        if (!count) {
            AF_TRY(take_greeting(m, peer, p, &more));
        } else if (p->head < p->tail) {
            const size_t got =
                af_copy_pieces(p->buffer + p->head, p->tail - p->head, pieces, count, false);
            p->head += got;
            count_off(&p->receives, got);
        } else {
            *moved |= count_off(&p->receives, s->kind->read(s, pieces, count));
            break;
        }
        *moved |= more;
    }
    p->busy = p->sends.first || p->receives.first || (s->kind->drain && !s->kind->drain(s));
    *moved |= !p->busy;
    return ALLFOLD_OK;
}

allfold_status af_mesh_advance(af_mesh *m, bool *moved) {
    int kept = 0;
    for (int i = 0; i < m->busy_count; i++) {
        const int peer = m->busy[i];
        AF_TRY(advance_peer(m, peer, moved));
        if (m->peers[peer].busy)
            m->busy[kept++] = peer;
    }
    m->busy_count = kept;
    return ALLFOLD_OK;
}

/* ---- Stalls -------------------------------------------------------------------------------- */

void af_mesh_watch(af_mesh *m) {
    for (int i = 0; af_peek(m->line.bells[0]) & 1 && i < m->busy_count; i++) {
        const af_peer *p = &m->peers[m->busy[i]];
        if (p->stream && !p->stream->ended && p->stream->kind->watch)
            p->stream->kind->watch(p->stream, p->sends.first, p->receives.first);
    }
}

static allfold_status check_peer(af_mesh *m, int peer, const char *doing) {
    const af_stream *stream = m->peers[peer].stream;
    if (is_neighbour(m, peer))
        return af_roster_is_active(m->roster, peer) ? ALLFOLD_OK
                                                    : af_roster_blame(m->roster, peer, doing);
    if (stream)
        return stream->ended ? af_line_check_loss(&m->line, peer, stream->error, doing)
                             : ALLFOLD_OK;
    const af_connection *c = af_line_connection(&m->line, AF_FOR_CALLS, peer);
    if (c && c->error)
        return af_line_check_loss(&m->line, peer, c->error, doing);
    return peer < m->line.rank ? af_line_check_peer(&m->line, peer, doing) : ALLFOLD_OK;
}

/* A peer may have sent all that it owed just before it went, so there is one more look. */
allfold_status af_mesh_patrol(af_mesh *m) {
    const af_call_name name = af_mesh_call_name(m);
    af_publish(&m->line.patrolled, af_now());
    AF_TRY(af_arena_patrol(m->roster->arena));
    for (int i = 0; i < m->busy_count; i++) {
        const int peer = m->busy[i];
        const bool was_open = m->peers[peer].stream;
        af_error trouble;
        af_error_save(&trouble, check_peer(m, peer, name.text));
        if (trouble.status == ALLFOLD_OK)
            continue;
        bool moved = false;
        AF_TRY(af_mesh_advance(m, &moved));
        return moved || (!was_open && m->peers[peer].stream) ? ALLFOLD_OK
                                                             : af_error_raise(&trouble);
    }
    return ALLFOLD_OK;
}
