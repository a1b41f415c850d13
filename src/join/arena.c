#include "join/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "join/view.h"

static const char version[] = "allfold " ALLFOLD_VERSION;

/* The file is sparse, so rounding a range up to a power of two costs no memory. */
static int size_class(size_t bytes) {
    return 64 - __builtin_clzll(af_max(bytes, af_page_size()) - 1);
}

static allfold_status map(const af_arena *arena, af_place place, size_t bytes, void **memory) {
    const int fd = af_get_fd(&arena->file);
    const int flags = arena->between_threads ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *mapped = AF_SYS_OR(MAP_FAILED,
                             mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, (off_t)place));
    if (mapped == MAP_FAILED)
        return af_system_error("map shared memory");
    *memory = mapped;
    return ALLFOLD_OK;
}

allfold_status af_arena_commit(af_arena *arena, af_place place, size_t bytes) {
    if (arena->between_threads)
        return ALLFOLD_OK;
    struct rlimit limit; /* passing it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && place + bytes > limit.rlim_cur)
        return af_fail(ALLFOLD_ERROR_MEMORY,
                       "shared memory would pass this process's file size limit (ulimit -f)");
    /* A signal makes the kernel undo a whole fallocate, so a large one might never finish. */
    const size_t step = 256 * AF_KIB;
    for (size_t done = 0; done < bytes;) {
        size_t length = af_min(step, bytes - done);
        if (AF_SYS(fallocate(af_get_fd(&arena->file), 0, (off_t)(place + done), (off_t)length)) ==
            0)
            done += length;
        else if (errno != EINTR)
            return af_system_error("allocate shared memory");
    }
    return ALLFOLD_OK;
}

static af_arena *new_arena(void) {
    af_fork_watch();
    af_arena *arena = af_allocate(1, sizeof *arena);
    if (arena) {
        arena->fork_depth = af_fork_depth;
        atomic_init(&arena->references, 1);
        pthread_mutex_init(&arena->lock, nullptr);
    }
    return arena;
}

static allfold_status map_head(af_arena *arena) {
    return map(arena, 0, sizeof *arena->head, (void **)&arena->head);
}

static allfold_status create(af_arena *arena, int members) {
    const size_t head_bytes = af_round_up(sizeof *arena->head, af_page_size());
    if (!arena->between_threads &&
        !af_descriptor_adopt(&arena->file, AF_SYS(memfd_create("allfold", MFD_CLOEXEC))))
        return af_system_error("create shared memory");
    AF_TRY(af_arena_commit(arena, head_bytes - 1, 1));
    AF_TRY(map_head(arena));
    memcpy(arena->head->version, version, sizeof version);
    arena->head->members = members;
    atomic_init(&arena->head->residents, arena->between_threads ? members : 0);
    atomic_store(&arena->head->end, head_bytes);
    return ALLFOLD_OK;
}

static allfold_status hand_over(af_arena *made, allfold_status status, af_arena **arena) {
    if (status == ALLFOLD_OK)
        *arena = made;
    else
        af_arena_release(made);
    return status;
}

allfold_status af_arena_create(af_arena **arena, int members, bool between_threads) {
    af_arena *made = new_arena();
    if (!made)
        return ALLFOLD_ERROR_MEMORY;
    made->between_threads = between_threads;
    return hand_over(made, create(made, members), arena);
}

static allfold_status open_existing(af_arena *arena, int fd) {
    if (!af_descriptor_adopt(&arena->file, fd))
        return af_system_error("receive shared memory");
    char theirs[sizeof arena->head->version] = {};
    if (AF_SYS(pread(arena->file.fd, theirs, sizeof theirs - 1, 0)) < 0)
        return af_system_error("read shared memory");
    if (strcmp(theirs, version) != 0)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "rank 0 runs \"%s\", but this rank runs \"%s\"",
                       theirs, version);
    return map_head(arena);
}

allfold_status af_arena_open(af_arena **arena, int fd) {
    af_arena *made = new_arena();
    if (!made) {
        close(fd);
        return ALLFOLD_ERROR_MEMORY;
    }
    return hand_over(made, open_existing(made, fd), arena);
}

allfold_status af_arena_set_names(af_arena *arena, const char *name, const int *global_ranks) {
    snprintf(arena->name, sizeof arena->name, "%s", name ? name : "");
    if (!global_ranks)
        return ALLFOLD_OK;
    arena->global_ranks = af_allocate(arena->head->members, sizeof *global_ranks);
    if (!arena->global_ranks)
        return ALLFOLD_ERROR_MEMORY;
    memcpy(arena->global_ranks, global_ranks, arena->head->members * sizeof *global_ranks);
    return ALLFOLD_OK;
}

af_arena *af_arena_retain(af_arena *arena) {
    atomic_fetch_add(&arena->references, 1);
    return arena;
}

void af_arena_release(af_arena *arena) {
    if (!arena || atomic_fetch_sub(&arena->references, 1) > 1)
        return;
    if (arena->head)
        munmap(arena->head, sizeof *arena->head);
    af_view_release_mapping(arena->view_mapping);
    af_descriptor_close(&arena->file);
    free(arena->global_ranks);
    free(arena->buffers);
    free(arena);
}

allfold_status af_arena_map(af_arena *arena, af_place place, size_t bytes, void **memory) {
    if (!arena->between_threads)
        return map(arena, place, bytes, memory);
    *memory = af_add_offset(nullptr, place);
    return ALLFOLD_OK;
}

void af_arena_unmap(af_arena *arena, void *memory, size_t bytes) {
    if (!arena->between_threads)
        munmap(memory, bytes);
}

/* ---- Free ranges. Reuse keeps the file's length, and so each view, in step with what is live. */

/* Returns false if the table of that size class is full. */
static bool push_spare(af_arena_head *head, int class, af_place place) {
    for (size_t i = 0; i < AF_LENGTH(head->spare[0]); i++)
        if (!af_peek(&head->spare[class][i]) &&
            atomic_compare_exchange_strong(&head->spare[class][i], &(af_place){}, place))
            return true;
    return false;
}

static af_place pop_spare(af_arena_head *head, int class) {
    af_place found = 0;
    for (size_t i = 0; !found && i < AF_LENGTH(head->spare[0]); i++)
        if (af_peek(&head->spare[class][i]))
            found = atomic_exchange(&head->spare[class][i], 0);
    return found;
}

/* Where holes cannot be punched, as under gVisor, a free range keeps its pages, so none may be lost
 * to a full table. They form a stack that is linked through their first words. Its top holds a
 * place in units of 4 KiB, and above that a count of pops, against the ABA problem. */
enum { PLACE_SHIFT = 12, PLACE_BITS = 40 };
constexpr uint64_t place_mask = ((uint64_t)1 << PLACE_BITS) - 1;

static allfold_status push_unpunched(int fd, _Atomic uint64_t *stack, af_place place) {
    uint64_t top = atomic_load(stack);
    do {
        const uint64_t next = top & place_mask;
        if (pwrite(fd, &next, sizeof next, (off_t)place) != sizeof next)
            return af_system_error("release shared memory");
    } while (
        !atomic_compare_exchange_weak(stack, &top, (top & ~place_mask) | place >> PLACE_SHIFT));
    return ALLFOLD_OK;
}

static allfold_status pop_unpunched(af_arena *arena, int class, af_place *place) {
    _Atomic uint64_t *stack = &arena->head->unpunched[class];
    for (uint64_t top = atomic_load(stack), next; (*place = (top & place_mask) << PLACE_SHIFT);) {
        const int fd = af_get_fd(&arena->file);
        if (pread(fd, &next, sizeof next, (off_t)*place) != sizeof next)
            return af_system_error("read shared memory");
        if (atomic_compare_exchange_weak(stack, &top, (top | place_mask) + 1 + (next & place_mask)))
            return pwrite(fd, &(uint64_t){}, sizeof next, (off_t)*place) == sizeof next
                       ? ALLFOLD_OK
                       : af_system_error("clear shared memory");
    }
    return ALLFOLD_OK;
}

/* Writes only to pages that are not zero, since a write would allocate a page that is a hole. */
static allfold_status clear_range(int fd, af_place place, size_t bytes) {
    static const char zeros[4 * AF_KIB];
    char page[sizeof zeros];
    for (af_place offset = place; offset < place + bytes; offset += sizeof page) {
        const ssize_t length = pread(fd, page, sizeof page, (off_t)offset);
        if (length < 0 || (memcmp(page, zeros, length) != 0 &&
                           pwrite(fd, zeros, length, (off_t)offset) != length))
            return af_system_error("clear shared memory");
    }
    return ALLFOLD_OK;
}

allfold_status af_arena_reserve(af_arena *arena, size_t bytes, af_place *place) {
    if (arena->between_threads) {
        void *memory;
        AF_TRY(map(arena, 0, bytes, &memory));
        *place = (uintptr_t)memory;
        return ALLFOLD_OK;
    }
    const int class = size_class(bytes);
    af_place found;
    AF_TRY(pop_unpunched(arena, class, &found));
    if (!found)
        found = pop_spare(arena->head, class);
    if (!found)
        found = atomic_fetch_add(&arena->head->end, (af_place)1 << class);
    /* This lengthens the file, and never shortens it. */
    const allfold_status status = af_arena_commit(arena, found + bytes - 1, 1);
    if (status == ALLFOLD_OK)
        *place = found;
    else
        af_arena_cancel(arena, found, bytes);
    return status;
}

allfold_status af_arena_discard(af_arena *arena, af_place place, size_t bytes) {
    if (arena->between_threads) {
        munmap(af_add_offset(nullptr, place), bytes);
        return ALLFOLD_OK;
    }
    const int class = size_class(bytes), fd = af_get_fd(&arena->file);
    const bool is_punched = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)place,
                                      (off_t)1 << class) == 0;
    if (!is_punched)
        AF_TRY(clear_range(fd, place, bytes));
    if (atomic_load(&arena->tainted))
        return ALLFOLD_OK;
    if (!is_punched)
        return push_unpunched(fd, &arena->head->unpunched[class], place);
    push_spare(arena->head, class, place);
    return ALLFOLD_OK;
}

/* Returns whether the arena's last range was spare, and has been removed. */
static bool trim_last_range(af_arena_head *head) {
    af_place end = atomic_load(&head->end);
    for (int class = size_class(1); (af_place)1 << class < end; class++) {
        const af_place place = end - ((af_place)1 << class);
        for (size_t i = 0; i < AF_LENGTH(head->spare[0]); i++) {
            if (atomic_load(&head->spare[class][i]) != place ||
                !atomic_compare_exchange_strong(&head->spare[class][i], &(af_place){place}, 0))
                continue;
            if (atomic_compare_exchange_strong(&head->end, &end, place))
                return true;
            push_spare(head, class, place);
            return false;
        }
    }
    return false;
}

void af_arena_cancel(af_arena *arena, af_place place, size_t bytes) {
    if (arena->between_threads) {
        af_arena_discard(arena, place, bytes);
        return;
    }
    push_spare(arena->head, size_class(bytes), place);
    while (trim_last_range(arena->head)) {
    }
}

/* ---- Members ------------------------------------------------------------------------------- */

/* A member holds a record lock on the byte with its number. The kernel drops that when the process
 * ends or execs, and a forked child does not inherit it. Unlike a pidfd for each peer, this takes
 * one descriptor however many ranks there are, and works across PID namespaces. */
static struct flock lock_of(int member) {
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
}

allfold_status af_arena_enter(af_arena *arena, int member) {
    struct flock lock = lock_of(member);
    if (AF_SYS(fcntl(af_get_fd(&arena->file), F_SETLK, &lock)) != 0) {
        if (errno == EAGAIN || errno == EACCES)
            return af_fail(ALLFOLD_ERROR_MISMATCH, "two processes claim to be rank %d",
                           af_map_rank(arena->global_ranks, member));
        return af_system_error("lock shared memory");
    }
    arena->member = member;
    atomic_fetch_add(&arena->head->residents, 1);
    af_cores_add_self(&arena->head->cores);
    af_publish(&arena->head->presence[member], AF_PRESENT);
    return ALLFOLD_OK;
}

/* The kernel walks all locks to test one, so a round costs the square of the members. */
static int64_t patrol_interval(int64_t members) {
    return (int64_t)af_min(20 * AF_MILLISECOND + members * members * 200, 300 * AF_MILLISECOND);
}

allfold_status af_arena_patrol(af_arena *arena) {
    if (arena->between_threads)
        return ALLFOLD_OK;
    const int fd = af_get_fd(&arena->file);
    if (fd < 0) { /* the lock went with it, so the peers take this member for dead */
        errno = EBADF;
        return af_system_error("check on the other ranks");
    }
    af_arena_head *head = arena->head;
    int64_t now = af_now(), last = af_peek(&head->patrolled);
    if (llabs(now - last) < patrol_interval(head->members) ||
        !atomic_compare_exchange_strong(&head->patrolled, &last, now))
        return ALLFOLD_OK;
    for (int member = 0; member < head->members; member++) {
        struct flock lock = lock_of(member);
        if (member != arena->member && af_observe(&head->presence[member]) == AF_PRESENT &&
            fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK)
            af_publish(&head->presence[member], AF_GONE);
    }
    return ALLFOLD_OK;
}
