/* An all-gather through files. Each rank has one, which it replaces by renaming. Rank 0 reads the
 * others, and they read only rank 0's, which holds the result.
 *
 * Files of an earlier job cannot be told by their age. So each rank draws a nonce. A rank's file
 * counts only if it echoes rank 0's nonce, and a result only if it echoes the reader's.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/hash.h"
#include "base/wait.h"
#include "join/exchange.h"

/* Rank 0's file goes on with all nonces and all data, if round > 0; another's with its own data. */
typedef struct heading {
    uint64_t nonce, echo;
    int32_t round, size;
} heading;

typedef struct directory {
    af_descriptor folder;
    const char *path;
    const af_identity *self;
    heading own;
    int64_t began;
    uint64_t nonces[];
} directory;

typedef struct file_name {
    char text[96];
} file_name;

static file_name name_of(const directory *d, int rank, const char *ending) {
    file_name name;
    snprintf(name.text, sizeof name.text, "allfold-%u-%016" PRIx64 "-%d%s", geteuid(),
             af_hash_text(0, d->self->job), rank, ending);
    return name;
}

static allfold_status cannot(const char *verb, const char *path) {
    char action[AF_MESSAGE_BYTES / 2];
    snprintf(action, sizeof action, "%s \"%s\" (ALLFOLD_JOIN)", verb, path);
    return af_system_error(action);
}

static bool is_private(int fd) {
    struct stat facts;
    return fstat(fd, &facts) == 0 && S_ISREG(facts.st_mode) && facts.st_uid == geteuid() &&
           !(facts.st_mode & (S_IRWXG | S_IRWXO));
}

static ssize_t total_of(const struct iovec *pieces, int count) {
    size_t total = 0;
    while (count--)
        total += pieces[count].iov_len;
    return (ssize_t)total;
}

static allfold_status fill(const directory *d, int fd, const struct iovec *pieces, int count) {
    if (!is_private(fd))
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "ALLFOLD_JOIN is \"%s\", whose file system cannot keep a file private",
                       d->path);
    errno = ENOSPC; /* for a short write */
    if (AF_SYS(writev(fd, pieces, count)) != total_of(pieces, count))
        return cannot("write in", d->path);
    return ALLFOLD_OK;
}

static allfold_status publish(const directory *d, const struct iovec *pieces, int count) {
    const file_name draft = name_of(d, d->self->rank, ".new"), name = name_of(d, d->self->rank, "");
    const int folder = af_get_fd(&d->folder), flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    af_descriptor file = {};
    unlinkat(folder, draft.text, 0);
    if (!af_descriptor_adopt(&file, AF_SYS(openat(folder, draft.text, flags, 0600))))
        return cannot("write in", d->path);
    allfold_status status = fill(d, file.fd, pieces, count);
    af_descriptor_close(&file);
    if (status == ALLFOLD_OK && AF_SYS(renameat(folder, draft.text, folder, name.text)) != 0)
        status = cannot("write in", d->path);
    if (status != ALLFOLD_OK)
        unlinkat(folder, draft.text, 0);
    return status;
}

/* Returns the number of bytes, and 0 for a file that is missing or that another user could have
 * written. */
static ssize_t fetch(const directory *d, int rank, const struct iovec *pieces, int count) {
    const int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
    af_descriptor file = {};
    ssize_t got = 0;
    if (af_descriptor_adopt(
            &file, AF_SYS(openat(af_get_fd(&d->folder), name_of(d, rank, "").text, flags))) &&
        is_private(file.fd))
        got = AF_SYS(readv(file.fd, pieces, count));
    af_descriptor_close(&file);
    return got;
}

/* Nothing tells when a file comes on a network file system, so the pauses grow with the wait. */
static allfold_status pause_for(const af_exchange *exchange, af_rank_list *missing) {
    const directory *d = exchange->state;
    const int64_t waited = af_now() - d->began;
    if (waited >= exchange->timeout)
        return af_fail(ALLFOLD_ERROR_TIMEOUT,
                       "timed out after %g s waiting for %s to join through \"%s\"",
                       af_seconds(exchange->timeout), af_rank_list_text(missing), d->path);
    af_pause((int64_t)af_min(af_max(waited / 8, AF_MILLISECOND), 200 * AF_MILLISECOND));
    return af_check_interrupt(d->self->rank);
}

static allfold_status collect(af_exchange *exchange, char *all, size_t bytes) {
    directory *d = exchange->state;
    const int size = d->self->size;
    if (d->own.round == 1)
        AF_TRY(publish(d, &(struct iovec){&(heading){d->own.nonce, 0, 0, size}, sizeof d->own}, 1));
    memset(d->nonces, 0, size * sizeof *d->nonces);
    for (;;) {
        af_rank_list missing = {};
        for (int rank = 1; rank < size; rank++) {
            heading theirs = {};
            const struct iovec pieces[] = {{&theirs, sizeof theirs}, {all + rank * bytes, bytes}};
            if (!d->nonces[rank] && fetch(d, rank, pieces, 2) == total_of(pieces, 2) &&
                theirs.echo == d->own.nonce && theirs.round == d->own.round)
                d->nonces[rank] = theirs.nonce;
            if (!d->nonces[rank])
                af_rank_list_add(&missing, rank);
        }
        if (!missing.count)
            return ALLFOLD_OK;
        AF_TRY(pause_for(exchange, &missing));
    }
}

static allfold_status gather(af_exchange *exchange, const void *own, void *all, size_t bytes) {
    directory *d = exchange->state;
    const int rank = d->self->rank, size = d->self->size;
    d->own.round++;
    d->began = af_now();
    heading first = d->own;
    const struct iovec result[] = {
        {&first, sizeof first}, {d->nonces, size * sizeof *d->nonces}, {all, size * bytes}};
    if (rank == 0) {
        memcpy(all, own, bytes);
        AF_TRY(collect(exchange, all, bytes));
        return publish(d, result, 3);
    }
    for (bool published = false;;) {
        if (fetch(d, 0, result, 1) == sizeof first && (!published || first.nonce != d->own.echo)) {
            d->own.echo = first.nonce;
            AF_TRY(publish(d, (struct iovec[]){{&d->own, sizeof d->own}, {(void *)own, bytes}}, 2));
            published = true;
        }
        /* With another size, only the nonces can be trusted to lie where they are expected. */
        if (published && first.round == d->own.round && rank < first.size &&
            fetch(d, 0, result, 3) >= (ssize_t)(sizeof first + (rank + 1) * sizeof *d->nonces) &&
            first.round == d->own.round && d->nonces[rank] == d->own.nonce)
            break;
        AF_TRY(pause_for(exchange, &(af_rank_list){.count = 1}));
    }
    if (first.size != size)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "size is %d on rank 0 but %d on rank %d", first.size,
                       size, rank);
    return ALLFOLD_OK;
}

/* After a failure rank 0's file stays, since it tells the others why. */
static void close_directory(af_exchange *exchange, bool joined) {
    directory *d = exchange->state;
    if (d->folder.open && (joined || d->self->rank != 0))
        unlinkat(af_get_fd(&d->folder), name_of(d, d->self->rank, "").text, 0);
    af_descriptor_close(&d->folder);
    free(d);
}

allfold_status af_exchange_by_directory(af_exchange *exchange, const char *path) {
    const af_identity *self = exchange->identity;
    directory *d = af_allocate(1, sizeof *d + self->size * sizeof *d->nonces);
    if (!d)
        return ALLFOLD_ERROR_MEMORY;
    d->path = path;
    d->self = self;
    d->own.size = self->size;
    exchange->state = d;
    exchange->gather = gather;
    exchange->close = close_directory;
    AF_TRY(af_random(&d->own.nonce, sizeof d->own.nonce));
    d->own.nonce |= 1;
    if (AF_SYS(mkdir(path, 0700)) != 0 && errno != EEXIST)
        return cannot("make", path);
    if (!af_descriptor_adopt(&d->folder, AF_SYS(open(path, O_DIRECTORY | O_CLOEXEC))))
        return cannot("open", path);
    return ALLFOLD_OK;
}
