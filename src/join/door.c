#include "join/door.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/sys.h"

enum { DOOR = -1, BEACON = -2, RANK_MARK = -3 };

typedef struct address {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
    };
    socklen_t length;
} address;

/* `which` is one of the above, or the rank of an exit mark. */
static address address_of(const char *job, int which) {
    address made = {.local.sun_family = AF_UNIX};
    int length = snprintf(made.local.sun_path + 1, sizeof made.local.sun_path - 1,
                          "allfold/%u/%d/%s", geteuid(), which, job);
    made.length = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    return made;
}

static allfold_status new_socket(af_descriptor *descriptor, int type) {
    if (!af_descriptor_adopt(descriptor,
                             AF_SYS(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0))))
        return af_system_error("make a Unix socket");
    return ALLFOLD_OK;
}

static bool same_user(int connection) {
    struct ucred peer;
    socklen_t length = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
           peer.uid == geteuid();
}

/* One byte that carries one descriptor. */
typedef struct parcel {
    char byte;
    struct iovec data;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} parcel;

static struct msghdr *wrap(parcel *p) {
    *p = (parcel){.data = {&p->byte, 1},
                  .message = {.msg_iov = &p->data,
                              .msg_iovlen = 1,
                              .msg_control = p->control,
                              .msg_controllen = CMSG_LEN(sizeof(int))}};
    return &p->message;
}

allfold_status af_door_open(af_descriptor *door, const char *job) {
    address at = address_of(job, DOOR);
    AF_TRY(new_socket(door, SOCK_STREAM));
    if (AF_SYS(bind(door->fd, &at.any, at.length)) == 0 && AF_SYS(listen(door->fd, SOMAXCONN)) == 0)
        return ALLFOLD_OK;
    if (errno == EADDRINUSE)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "two processes claim to be rank 0 of job \"%s\"",
                       job);
    return af_system_error("listen on a Unix socket");
}

allfold_status af_door_serve(const af_descriptor *door, int fd, int *served) {
    parcel p;
    struct cmsghdr *header = CMSG_FIRSTHDR(wrap(&p));
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd, sizeof fd);

    for (int left = SOMAXCONN; left > 0; left--) {
        int caller =
            AF_SYS(accept4(af_get_fd(door), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (caller < 0)
            return errno == EAGAIN || errno == ECONNABORTED ? ALLFOLD_OK
                                                            : af_system_error("accept a rank");
        /* A rank whose parcel could not be sent knocks again. */
        if (same_user(caller) && AF_SYS(sendmsg(caller, &p.message, MSG_NOSIGNAL)) == 1)
            ++*served;
        close(caller);
    }
    return ALLFOLD_OK;
}

static allfold_status connect_to_door(af_descriptor *connection, const char *job) {
    address at = address_of(job, DOOR);
    AF_TRY(new_socket(connection, SOCK_STREAM));
    if (AF_SYS(connect(connection->fd, &at.any, at.length)) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN)
            return af_system_error("connect to the host's first rank");
        af_descriptor_close(connection);
    } else if (!same_user(connection->fd)) {
        return af_fail(ALLFOLD_ERROR_PEER, "another user's process poses as rank 0 of job \"%s\"",
                       job);
    }
    return ALLFOLD_OK;
}

allfold_status af_door_knock(af_descriptor *connection, const char *job, int *fd) {
    *fd = -1;
    if (!connection->open)
        AF_TRY(connect_to_door(connection, job));
    if (!connection->open)
        return ALLFOLD_OK;

    parcel p;
    ssize_t got = AF_SYS(recvmsg(af_get_fd(connection), wrap(&p), MSG_CMSG_CLOEXEC));
    if (got < 0 && errno == EAGAIN)
        return ALLFOLD_OK;
    if (got < 0 && errno != ECONNRESET)
        return af_system_error("receive shared memory");
    af_descriptor_close(connection);
    if (got <= 0)
        return ALLFOLD_OK;
    struct cmsghdr *header = CMSG_FIRSTHDR(&p.message);
    if (!header || header->cmsg_type != SCM_RIGHTS || header->cmsg_len != CMSG_LEN(sizeof *fd))
        return af_fail(ALLFOLD_ERROR_SYSTEM, "cannot receive shared memory: too many open files");
    memcpy(fd, CMSG_DATA(header), sizeof *fd);
    return ALLFOLD_OK;
}

/* ---- Marks: sockets whose names say all ---------------------------------------------------- */

static allfold_status set_mark(af_descriptor *mark, address at) {
    AF_TRY(new_socket(mark, SOCK_DGRAM));
    if (AF_SYS(bind(mark->fd, &at.any, at.length)) != 0)
        return af_system_error("name a Unix socket");
    return ALLFOLD_OK;
}

static allfold_status find_mark(address at, bool *exists) {
    af_descriptor probe = {};
    AF_TRY(new_socket(&probe, SOCK_DGRAM));
    *exists = connect(probe.fd, &at.any, at.length) == 0;
    af_descriptor_close(&probe);
    return ALLFOLD_OK;
}

allfold_status af_exit_mark_set(af_descriptor *mark, const char *job, int rank) {
    return set_mark(mark, address_of(job, rank));
}

bool af_exit_mark_exists(const char *job, int rank) {
    bool exists;
    return find_mark(address_of(job, rank), &exists) == ALLFOLD_OK && exists;
}

allfold_status af_set_rank_mark(af_descriptor *mark, uint64_t key, bool *is_taken) {
    char name[24];
    snprintf(name, sizeof name, "%016" PRIx64, key);
    const allfold_status status = set_mark(mark, address_of(name, RANK_MARK));
    *is_taken = status != ALLFOLD_OK && errno == EADDRINUSE;
    if (status != ALLFOLD_OK)
        af_descriptor_close(mark);
    return status;
}

static address beacon_address(uint64_t name) {
    char text[48];
    snprintf(text, sizeof text, "%d/%016" PRIx64, af_seam.host, name);
    return address_of(text, BEACON);
}

allfold_status af_beacon_light(af_descriptor *beacon, uint64_t name) {
    return set_mark(beacon, beacon_address(name));
}

allfold_status af_beacon_look(uint64_t name, bool *seen) {
    return find_mark(beacon_address(name), seen);
}
