#include "base/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/atomic.h"
#include "base/standard_descriptors.h"

/* F_SETSIG tags an anonymous file as Allfold's. Without O_ASYNC the signal is never sent. */
enum { OWNER_TAG = SIGSTKFLT };

unsigned af_fork_depth;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, af_descriptor) descriptors;
static LIST_HEAD(, af_shared_mapping) mappings;
static unsigned reservation_count, reserved_descriptors;

/* ---- Descriptors --------------------------------------------------------------------------- */

/* Every TCP send calls this. glibc's fstat goes through the kernel's path lookup, and takes several
 * times as long as the plain system call. */
int af_get_fd(const af_descriptor *descriptor) {
    struct stat status;
    const bool is_owned =
        descriptor->open && syscall(SYS_fstat, descriptor->fd, &status) == 0 &&
        status.st_dev == descriptor->device && status.st_ino == af_peek(&descriptor->inode) &&
        (!descriptor->is_anonymous || fcntl(descriptor->fd, F_GETSIG) == OWNER_TAG);
    return is_owned ? descriptor->fd : -1;
}

static int move_above_standard_streams(int fd) {
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), error = errno;
    close(fd);
    errno = error;
    return moved;
}

bool af_descriptor_adopt(af_descriptor *descriptor, int fd) {
    if ((fd = move_above_standard_streams(fd)) < 0)
        return false;
    struct stat status = {};
    fstat(fd, &status);
    descriptor->fd = fd;
    descriptor->device = status.st_dev;
    descriptor->inode = status.st_ino;
    descriptor->is_anonymous = !(status.st_mode & S_IFMT) && fcntl(fd, F_SETSIG, OWNER_TAG) == 0;
    pthread_mutex_lock(&lock);
    /* An entry with this number was closed by the program, and would pass for the new file. */
    for (af_descriptor *each = LIST_FIRST(&descriptors); descriptor->is_anonymous && each;
         each = LIST_NEXT(each, link))
        if (each->fd == fd)
            each->inode = 0;
    descriptor->open = true;
    LIST_INSERT_HEAD(&descriptors, descriptor, link);
    pthread_mutex_unlock(&lock);
    return true;
}

static void close_if_owned(af_descriptor *descriptor) {
    const int fd = af_get_fd(descriptor);
    if (fd >= 0)
        close(fd);
    descriptor->open = false;
}

void af_descriptor_close(af_descriptor *descriptor) {
    if (!descriptor->open)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(descriptor, link);
    close_if_owned(descriptor);
    pthread_mutex_unlock(&lock);
}

void af_begin_descriptor_reservation(void) {
    af_fork_watch();
    pthread_mutex_lock(&lock);
    reservation_count++;
    reserved_descriptors |= af_reserve_standard_descriptors();
    pthread_mutex_unlock(&lock);
}

void af_end_descriptor_reservation(void) {
    pthread_mutex_lock(&lock);
    if (--reservation_count == 0) {
        af_release_standard_descriptors(reserved_descriptors);
        reserved_descriptors = 0;
    }
    pthread_mutex_unlock(&lock);
}

/* ---- Mappings ------------------------------------------------------------------------------ */

void af_register_mapping(af_shared_mapping *mapping) {
    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&mappings, mapping, link);
    pthread_mutex_unlock(&lock);
}

void af_unregister_mapping(af_shared_mapping *mapping) {
    pthread_mutex_lock(&lock);
    LIST_REMOVE(mapping, link);
    pthread_mutex_unlock(&lock);
}

/* If the file cannot be mapped again, the child may only read. */
static void make_private(const af_shared_mapping *mapping) {
    if (mmap(mapping->memory, mapping->bytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, af_get_fd(mapping->file),
             mapping->offset) == MAP_FAILED)
        mprotect(mapping->memory, mapping->bytes, PROT_READ);
}

/* ---- Forks --------------------------------------------------------------------------------- */

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    af_fork_depth++;
    for (af_shared_mapping *each = LIST_FIRST(&mappings); each; each = LIST_NEXT(each, link))
        make_private(each);
    for (af_descriptor *each = LIST_FIRST(&descriptors); each; each = LIST_NEXT(each, link))
        close_if_owned(each);
    LIST_INIT(&mappings);
    LIST_INIT(&descriptors);
    pthread_mutex_unlock(&lock);
}

static void install_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void af_fork_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
}
