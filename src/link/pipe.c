/* A stream between neighbours: a ring in shared memory for each direction. Only the rings that a
 * route uses ever get pages. */
#include "base/copy.h"
#include "link/stream.h"

typedef struct ring {
    alignas(AF_APART) _Atomic uint64_t written;
    alignas(AF_APART) _Atomic uint64_t read;
    alignas(AF_APART) char data[];
} ring;

typedef struct end {
    ring *ring;
    uint64_t done, limit; /* this end's count, and how far it may go as of the last look */
} end;

typedef struct pipe_stream {
    af_stream stream;
    end out, in;
    size_t capacity;
    af_bell *peer_bell;
} pipe_stream;

/* All the rings into one rank take about 2 MiB. */
static size_t ring_bytes(int seats) {
    size_t bytes = 256 * AF_KIB;
    while (bytes * seats > 2048 * AF_KIB && bytes > 4 * AF_KIB)
        bytes /= 2;
    return bytes;
}

size_t af_pipes_bytes(int seats) {
    return seats > 1 ? ring_bytes(seats) * seats * seats : 0;
}

size_t af_copy_pieces(char *flat, size_t bytes, const struct iovec *pieces, int count,
                      bool to_flat) {
    size_t done = 0;
    for (const struct iovec *piece = pieces; piece < pieces + count && done < bytes; piece++) {
        const size_t length = af_min(piece->iov_len, bytes - done);
        af_copy(to_flat ? flat + done : piece->iov_base, to_flat ? piece->iov_base : flat + done,
                length);
        done += length;
    }
    return done;
}

/* A quarter of the ring at a time, so that both ends can work at once. */
static size_t move(pipe_stream *p, bool writes, const struct iovec *pieces, int count) {
    end *e = writes ? &p->out : &p->in;
    if (e->done == e->limit)
        e->limit =
            writes ? af_observe(&e->ring->read) + p->capacity : af_observe(&e->ring->written);
    const size_t at = e->done % p->capacity;
    const size_t room = af_min(af_min(e->limit - e->done, p->capacity - at), p->capacity / 4);
    const size_t moved = af_copy_pieces(e->ring->data + at, room, pieces, count, writes);
    if (moved) {
        af_publish(writes ? &e->ring->written : &e->ring->read, e->done += moved);
        af_bell_ring(p->peer_bell);
    }
    return moved;
}

static size_t pipe_write(af_stream *stream, const struct iovec *pieces, int count) {
    return move((pipe_stream *)stream, true, pieces, count);
}

static size_t pipe_read(af_stream *stream, const struct iovec *pieces, int count) {
    return move((pipe_stream *)stream, false, pieces, count);
}

static void pipe_close(af_stream *stream) {
    free(stream);
}

af_stream *af_pipe_open(char *pipes, int seats, int seat, int peer_seat, af_bell *peer_bell) {
    static const af_stream_kind kind = {pipe_write, pipe_read, nullptr, nullptr, pipe_close};
    const size_t bytes = ring_bytes(seats);
    pipe_stream *p = af_allocate(1, sizeof *p);
    if (p)
        *p = (pipe_stream){{&kind, .fd = -1},
                           {.ring = (ring *)(pipes + (peer_seat * seats + seat) * bytes)},
                           {.ring = (ring *)(pipes + (seat * seats + peer_seat) * bytes)},
                           bytes - sizeof(ring),
                           peer_bell};
    return (af_stream *)p;
}
