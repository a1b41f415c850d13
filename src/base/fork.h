/* The descriptors and shared mappings that Allfold owns, and what a fork does to them. A forked
 * child is no rank: it closes the descriptors, gets private mappings, and can tell the objects that
 * it inherited from its own. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "base/error.h"

/* The number of forks between this process and the one that first used Allfold. */
extern unsigned af_fork_depth;

/* Call before making anything that a child could inherit. */
void af_fork_watch(void);

/* A descriptor that a forked child closes. It must not move while it is open. The program may close
 * its number and reuse it, so any use after the call that opened it goes through af_get_fd. */
typedef struct af_descriptor {
    int fd;
    bool open;
    bool is_anonymous; /* its inode is shared by all epoll and event descriptors */
    dev_t device;
    _Atomic ino_t inode;
    LIST_ENTRY(af_descriptor) link;
} af_descriptor;

/* Takes the result of a system call, and moves it above the standard streams. Returns false, with
 * errno set and nothing left open, if either failed. */
bool af_descriptor_adopt(af_descriptor *descriptor, int fd);

/* The number, or -1 if it is closed or refers to another file by now. A system call then fails with
 * EBADF. */
int af_get_fd(const af_descriptor *descriptor);

/* Does nothing to one that is zeroed or closed, and does not close a number that has been reused.
 */
void af_descriptor_close(af_descriptor *descriptor);

/* The functions of standard_descriptors.h, counted, for reservations that may overlap. */
void af_begin_descriptor_reservation(void);
void af_end_descriptor_reservation(void);

/* A MAP_SHARED mapping that becomes copy-on-write in a forked child. It must not move while it is
 * registered. */
typedef struct af_shared_mapping {
    void *memory;
    size_t bytes;
    const af_descriptor *file;
    off_t offset;
    LIST_ENTRY(af_shared_mapping) link;
} af_shared_mapping;

void af_register_mapping(af_shared_mapping *mapping);
void af_unregister_mapping(af_shared_mapping *mapping);
