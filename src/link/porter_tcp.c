/* The porter of a real job: its thread, its listener and its handshakes. */
#include <errno.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "link/inquest.h"
#include "link/line.h"

/* Strangers cost a descriptor each and delay nobody. One of our own that is dropped calls again. */
enum { MOST_STRANGERS = 256, MOST_ATTEMPTS = 8 };
constexpr int64_t stranger_patience = 10 * AF_SECOND;

/* The kernel of a stopped process still answers, so only a lost host or route takes this long. */
enum { SILENCE_SECONDS = 15 };

/* An event's tag is one of these, a connection's address, or a line's id, which is odd. */
enum { ALARM_TAG = 0, LISTENER_TAG = 2 };

static bool set_events(af_porter *p, int operation, int fd, uint32_t events, uint64_t tag) {
    return AF_SYS(epoll_ctl(af_get_fd(&p->events), operation, fd,
                            &(struct epoll_event){events, .data.u64 = tag})) == 0;
}

bool af_porter_await(af_porter *p, af_connection *c, uint32_t events) {
    return set_events(p, EPOLL_CTL_MOD, af_get_fd(&c->socket), events, (uintptr_t)c);
}

static void set_option(int fd, int level, int name, int value) {
    setsockopt(fd, level, name, &value, sizeof value);
}

/* The user timeout would also end a connection whose reader is merely late, so those that carry
 * payloads lose it after the handshake, and are left with the keep-alive probes. */
static void tune(int fd) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, SILENCE_SECONDS / 3);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 2);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, SILENCE_SECONDS / 3);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 1000 * SILENCE_SECONDS);
}

/* A new socket has room for all of a handshake. */
static bool say(const af_connection *c, af_bytes bytes) {
    return AF_SYS(send(af_get_fd(&c->socket), bytes.data, bytes.count, MSG_NOSIGNAL)) ==
           (ssize_t)bytes.count;
}

/* ---- The end of a handshake ---------------------------------------------------------------- */

/* Closing alone would not do: a child that is being forked may have the socket for a moment. */
static void ignore_socket(af_porter *p, const af_connection *c) {
    epoll_ctl(af_get_fd(&p->events), EPOLL_CTL_DEL, af_get_fd(&c->socket), nullptr);
}

static void unlist(af_porter *p, af_connection *c) {
    if (c->calls || c->state == AF_BRANCH) {
        TAILQ_REMOVE(&p->known, c, link);
    } else {
        TAILQ_REMOVE(&p->strangers, c, link);
        p->stranger_count--;
    }
}

void af_porter_drop(af_porter *p, af_connection *c) {
    unlist(p, c);
    ignore_socket(p, c);
    af_connection_free(c);
}

static void hand_over(af_porter *p, af_connection *c) {
    unlist(p, c);
    if (c->petition.purpose == AF_FOR_NEWS && !c->error) {
        c->state = AF_BRANCH;
        TAILQ_INSERT_TAIL(&p->known, c, link);
        af_news_branch_grew(p, c);
        return;
    }
    ignore_socket(p, c);
    af_line *line = af_line_find(p, c->petition.line);
    if (line && !c->error && c->petition.purpose < AF_LINE_PURPOSES) {
        set_option(af_get_fd(&c->socket), IPPROTO_TCP, TCP_USER_TIMEOUT, 0);
        c->stream = af_tcp_open(line, line->bells[c->petition.purpose != AF_FOR_CALLS], &c->socket);
        c->error = c->stream ? 0 : ENOMEM;
    }
    if (c->error)
        af_descriptor_close(&c->socket);
    if (c->petition.purpose == AF_FOR_NEWS)
        af_news_seek_parent(p);
    else if (c->petition.purpose == AF_FOR_STALL)
        af_inquest_hear(p, c);
    af_line_deliver(line, c);
}

/* ---- Calling ------------------------------------------------------------------------------- */

/* Whatever becomes of connect(), the socket turns writable, and the porter's thread goes on. */
static bool connect_anew(af_porter *p, af_connection *c) {
    const af_socket_address at = af_socket_address_of(&p->job->addresses[c->petition.to]);
    const int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    c->state = AF_CONNECTING;
    c->attempts++;
    if (!af_descriptor_adopt(&c->socket, AF_SYS(socket(at.any.sa_family, type, 0))))
        return false;
    tune(c->socket.fd);
    if (AF_SYS(connect(c->socket.fd, &at.any, at.length)) != 0 && errno != EINPROGRESS)
        c->error = errno;
    return set_events(p, EPOLL_CTL_ADD, c->socket.fd, EPOLLOUT, (uintptr_t)c);
}

static allfold_status call(af_porter *p, af_connection *c) {
    if (!connect_anew(p, c)) {
        allfold_status status = af_system_error("make a TCP socket");
        af_connection_free(c);
        return status;
    }
    TAILQ_INSERT_TAIL(&p->known, c, link);
    return ALLFOLD_OK;
}

static void give_up(af_porter *p, af_connection *c, int error) {
    if (!c->calls) {
        af_porter_drop(p, c);
        return;
    }
    if ((error == ECONNRESET || error == EPIPE) && c->attempts < MOST_ATTEMPTS) {
        ignore_socket(p, c);
        af_descriptor_close(&c->socket);
        if (connect_anew(p, c))
            return;
        error = errno;
    }
    c->error = error;
    hand_over(p, c);
}

static bool say_hello(af_porter *p, af_connection *c) {
    af_bytes hello;
    c->state = AF_SHAKING;
    return af_handshake_begin(&c->handshake, p->job->key, c->calls, &hello) == ALLFOLD_OK &&
           say(c, hello);
}

static void connected(af_porter *p, af_connection *c) {
    int error = c->error;
    if (!error)
        getsockopt(af_get_fd(&c->socket), SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    c->error = 0;
    if (error || !say_hello(p, c) || !af_porter_await(p, c, EPOLLIN))
        give_up(p, c, error ? error : errno);
}

/* ---- Answering ----------------------------------------------------------------------------- */

static void accept_one(af_porter *p) {
    af_connection *c = af_allocate(1, sizeof *c);
    const int flags = SOCK_CLOEXEC | SOCK_NONBLOCK, listener = af_get_fd(&p->job->listener);
    if (c && af_descriptor_adopt(&c->socket, AF_SYS(accept4(listener, nullptr, nullptr, flags)))) {
        c->deadline = af_now() + stranger_patience;
        TAILQ_INSERT_TAIL(&p->strangers, c, link);
        p->stranger_count++;
        tune(c->socket.fd);
        if (!say_hello(p, c) || !set_events(p, EPOLL_CTL_ADD, c->socket.fd, EPOLLIN, (uintptr_t)c))
            af_porter_drop(p, c);
        return;
    }
    const bool exhausted =
        errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS;
    if (exhausted && p->stranger_count) {
        af_porter_drop(p, TAILQ_FIRST(&p->strangers));
    } else if (exhausted) { /* the caller would wait for ever */
        af_lines_fail(p, af_system_error("accept a connection"));
        af_pause(AF_MILLISECOND);
    }
    free(c);
}

/* The line has the connection before the caller can send on it, since the lock is held. */
static void answer(af_porter *p, af_connection *c) {
    af_answer reply;
    c->petition = c->handshake.said.petition;
    c->peer = (int)c->petition.rank;
    if (!af_porter_answer(p, &c->petition, &reply)) {
        unlist(p, c);
        ignore_socket(p, c);
        TAILQ_INSERT_TAIL(&p->held, c, link);
    } else if (say(c, af_handshake_answer(&c->handshake, &reply)) && reply.report.granted &&
               c->petition.purpose < AF_FOR_REPORT) {
        hand_over(p, c);
    } else {
        af_porter_drop(p, c);
    }
}

/* Any thread may do this, since no event can be on its way for one that was held. */
static void resume(af_porter *p, af_connection *c) {
    TAILQ_INSERT_TAIL(&p->strangers, c, link);
    p->stranger_count++;
    answer(p, c);
}

static void shake(af_porter *p, af_connection *c) {
    const af_bytes room = af_handshake_room(&c->handshake);
    const ssize_t got = AF_SYS(recv(af_get_fd(&c->socket), room.data, room.count, 0));
    if (got <= 0) {
        if (got == 0 || errno != EAGAIN)
            give_up(p, c, got ? errno : ECONNRESET);
        return;
    }
    const af_heard heard = af_handshake_received(&c->handshake, got);
    if (heard == AF_HEARD_STRANGER || heard == AF_HEARD_OTHER_PROTOCOL) {
        give_up(p, c, heard == AF_HEARD_STRANGER ? AF_STRANGER : AF_OTHER_PROTOCOL);
    } else if (heard == AF_HEARD_HELLO) {
        if (c->calls && !say(c, af_handshake_petition(&c->handshake, &c->petition)))
            give_up(p, c, errno);
    } else if (heard == AF_HEARD_PROOF && c->calls) {
        c->error = c->handshake.said.answer.report.granted ? 0 : AF_DECLINED;
        hand_over(p, c);
    } else if (heard == AF_HEARD_PROOF) {
        answer(p, c);
    }
}

/* ---- The thread ---------------------------------------------------------------------------- */

static void handle(af_porter *p, uint64_t tag) {
    af_connection *c = (af_connection *)(uintptr_t)tag; /* NOLINT(performance-no-int-to-ptr) */
    if (tag & 1)
        af_line_ring(af_line_find(p, tag));
    else if (tag == LISTENER_TAG)
        accept_one(p);
    else if (c->state == AF_CONNECTING)
        connected(p, c);
    else if (c->state == AF_SHAKING)
        shake(p, c);
    else
        af_news_serve(p, c);
}

/* Without one of its descriptors the thread cannot go on, so the job's communicators fail. */
static bool check_descriptors(af_porter *p) {
    if (af_get_fd(&p->events) >= 0 && af_get_fd(&p->alarm) >= 0 &&
        af_get_fd(&p->job->listener) >= 0)
        return true;
    errno = EBADF;
    pthread_mutex_lock(&p->lock);
    af_lines_fail(p, af_system_error("watch the network"));
    pthread_mutex_unlock(&p->lock);
    return false;
}

/* One event at a time, since handling it may free the connection of another. */
static void *serve(void *porter) {
    af_porter *p = porter;
    const int idle_milliseconds = af_uses_ucx(p->job->links) ? 10 : 350; /* only UCX has chores */
    for (;;) {
        struct epoll_event event;
        const bool happened = epoll_wait(af_get_fd(&p->events), &event, 1, idle_milliseconds) == 1;
        if (happened ? event.data.u64 == ALARM_TAG : !check_descriptors(p))
            return nullptr;
        pthread_mutex_lock(&p->lock);
        if (happened)
            handle(p, event.data.u64);
        for (af_connection *c = TAILQ_FIRST(&p->strangers), *next;
             c && (p->stranger_count > MOST_STRANGERS || c->deadline < af_now()); c = next) {
            next = TAILQ_NEXT(c, link);
            af_porter_drop(p, c);
        }
        for (af_line *l = LIST_FIRST(&p->lines); !happened && l; l = LIST_NEXT(l, link))
            if (l->chore)
                l->chore(l->chore_context);
        if (!happened)
            af_inquest_tick(p);
        pthread_mutex_unlock(&p->lock);
    }
}

static void leave(af_porter *p) {
    if (p->started) {
        eventfd_write(af_get_fd(&p->alarm), 1);
        pthread_join(p->thread, nullptr);
    }
    af_news_leave(p);
    TAILQ_CONCAT(&p->known, &p->strangers, link);
    for (af_connection *c = TAILQ_FIRST(&p->known), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        af_connection_free(c);
    }
    af_descriptor_close(&p->events);
    af_descriptor_close(&p->alarm);
}

static allfold_status open_descriptors(af_porter *p) {
    if (!af_descriptor_adopt(&p->events, AF_SYS(epoll_create1(EPOLL_CLOEXEC))) ||
        !af_descriptor_adopt(&p->alarm, AF_SYS(eventfd(0, EFD_CLOEXEC))) ||
        !set_events(p, EPOLL_CTL_ADD, af_get_fd(&p->alarm), EPOLLIN, ALARM_TAG) ||
        !set_events(p, EPOLL_CTL_ADD, af_get_fd(&p->job->listener), EPOLLIN, LISTENER_TAG))
        return af_system_error("watch the network");
    return ALLFOLD_OK;
}

allfold_status af_porter_create(af_porter **porter, af_assembly *job) {
    static const af_porter_kind kind = {call, resume, af_news_tell_branches, leave};
    af_porter *p;
    AF_TRY(af_porter_make(&p, job, &kind));
    allfold_status status = open_descriptors(p);
    if (status == ALLFOLD_OK)
        *porter = p;
    else
        af_porter_release(p);
    return status;
}

allfold_status af_porter_start(af_porter *p, af_arena *arena) {
    p->arena = af_arena_retain(arena);
    af_news_seek_parent(p);
    AF_TRY(af_thread_start(&p->thread, AF_THREAD_PREFIX "porter", serve, p));
    p->started = true;
    return ALLFOLD_OK;
}
