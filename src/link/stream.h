/* Bytes in order, both ways, between two ranks: all that a route needs of a link. No call waits. */
#pragma once

#include <sys/uio.h>

#include "base/fork.h"
#include "base/wait.h"

struct af_line;

typedef struct af_stream af_stream;

typedef struct af_stream_kind {
    /* Each returns how many bytes it took or gave. If the stream has ended, it sets `ended`. */
    size_t (*write)(af_stream *stream, const struct iovec *pieces, int count);
    size_t (*read)(af_stream *stream, const struct iovec *pieces, int count);

    /* Whether all that was written will arrive without more calls. nullptr for always. */
    bool (*drain)(af_stream *stream);

    /* Before a sleep: sees to it that the stream's bell rings when the stream can go on. nullptr
     * if the peer rings it. */
    void (*watch)(af_stream *stream, bool writing, bool reading);

    /* Frees it. */
    void (*close)(af_stream *stream);
} af_stream_kind;

struct af_stream {
    const af_stream_kind *kind;
    int fd;            /* readable when the stream is, or -1; only for polling */
    _Atomic int error; /* with `ended`: from errno, or 0 at the end of the data */
    _Atomic bool ended;
};

/* All of these give nullptr, with a message, if they fail. */

/* Over a socket that outlives it. */
af_stream *af_tcp_open(const struct af_line *line, af_bell *bell, const af_descriptor *socket);

/* Between neighbours. `pipes` is the zeroed memory of af_pipes_bytes that a host's ranks share. */
size_t af_pipes_bytes(int seats);
af_stream *af_pipe_open(char *pipes, int seats, int seat, int peer_seat, af_bell *peer_bell);

/* Over UCX, which takes a worker for each communicator. The two ends trade their addresses through
 * `socket`, which outlives it. */
typedef struct af_ucx af_ucx;
allfold_status af_ucx_load(void);
allfold_status af_ucx_create(af_ucx **ucx, struct af_line *line);
void af_ucx_flush(
    af_ucx *ucx); /* before its streams are closed; nullptr is allowed here and below */
void af_ucx_destroy(af_ucx *ucx);
af_stream *af_ucx_open(af_ucx *ucx, int peer, af_stream *socket);

/* Copies between `flat` and the pieces, up to `bytes`. Returns how many. */
size_t af_copy_pieces(char *flat, size_t bytes, const struct iovec *pieces, int count,
                      bool to_flat);
