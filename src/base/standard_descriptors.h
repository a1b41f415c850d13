/* Keeps the numbers 0 to 2 from being given out while a program has a standard stream closed, so
 * that its prints cannot land in a file or socket of a library. A placeholder fails every read and
 * write with EBADF, as a closed descriptor does. Inline, since the kernel compiler uses it too. */
#pragma once

#include <fcntl.h>
#include <unistd.h>

/* Returns a bit for each number that it has filled with a placeholder. */
static inline unsigned af_reserve_standard_descriptors(void) {
    unsigned reserved = 0;
    int fd;
    while ((fd = open("/", O_PATH | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        reserved |= 1U << fd;
    if (fd >= 0)
        close(fd);
    return reserved;
}

/* Leaves alone a number that the program has redirected meanwhile. */
static inline void af_release_standard_descriptors(unsigned reserved) {
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (reserved >> fd & 1 && fcntl(fd, F_GETFL) == O_PATH)
            close(fd);
}
