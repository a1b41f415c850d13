#include <errno.h>
#include <sys/epoll.h>

#include "link/line.h"

typedef struct tcp {
    af_stream stream;
    const af_descriptor *socket;
    const af_line *line;
    af_bell *bell;
    uint64_t ticket;
    _Atomic int64_t last_used; /* when the last system call returned, or 0 after an error */
} tcp;

/* Checking that the descriptor is still the socket takes a system call. A read that polls skips it:
 * closing a socket and opening another takes a program longer than this. */
constexpr int64_t polling_gap = AF_MICROSECOND;

static size_t outcome(af_stream *stream, ssize_t result) {
    af_publish(&((tcp *)stream)->last_used, result >= 0 || errno == EAGAIN ? af_now() : 0);
    if (AF_LIKELY(result > 0))
        return result;
    if (result == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->error = stream->ended ? stream->error : result ? errno : 0;
        stream->ended = true;
    }
    return 0;
}

static size_t tcp_write(af_stream *stream, const struct iovec *pieces, int count) {
    const struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
    return outcome(stream,
                   AF_SYS(sendmsg(af_get_fd(((tcp *)stream)->socket), &message, MSG_NOSIGNAL)));
}

static size_t tcp_read(af_stream *stream, const struct iovec *pieces, int count) {
    const tcp *t = (tcp *)stream;
    const int fd =
        af_now() - af_peek(&t->last_used) < polling_gap ? stream->fd : af_get_fd(t->socket);
    struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = count};
    return outcome(stream, AF_SYS(count == 1 ? recv(fd, pieces->iov_base, pieces->iov_len, 0)
                                             : recvmsg(fd, &message, 0)));
}

static void tcp_watch(af_stream *stream, bool writing, bool reading) {
    tcp *t = (tcp *)stream;
    af_line_watch(t->line, t->bell, stream->fd, (writing ? EPOLLOUT : 0) | (reading ? EPOLLIN : 0),
                  &t->ticket);
}

static void tcp_close(af_stream *stream) {
    free(stream);
}

af_stream *af_tcp_open(const af_line *line, af_bell *bell, const af_descriptor *socket) {
    static const af_stream_kind kind = {tcp_write, tcp_read, nullptr, tcp_watch, tcp_close};
    tcp *t = af_allocate(1, sizeof *t);
    if (t)
        *t = (tcp){{&kind, .fd = socket->fd}, socket, line, .bell = bell};
    return (af_stream *)t;
}
