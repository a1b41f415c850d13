#ifndef ALLFOLD_HOST_H
#define ALLFOLD_HOST_H

#include <stddef.h>
#include <stdint.h>

/* What one of the host's threads tells a kernel. All `threads` make the call, with the same other
 * arguments, and each returns the same code once all outputs are written. */
typedef struct allfold_host {
    int thread, threads;
    void *workspace; /* shared by the threads, aligned to 64 bytes, and with any contents */

    /* Returns when all threads have called it, and orders their memory. One thread needs none. */
    void (*barrier)(void *context);
    void *context;

    /* For folds over the ranks. Thread 0 calls this, with the numbers of allfold_type and
     * allfold_op, to reduce in place. It returns 0 if it succeeded. One rank needs none. */
    int (*allreduce)(void *context, void *data, size_t count, int type, int op);
    int rank, ranks;
} allfold_host;

/* A kernel returns 0, one of these, or the code of one of its own checks. */
enum {
    ALLFOLD_KERNEL_OVERLAP = 1,
    ALLFOLD_KERNEL_EXTENT,
    ALLFOLD_KERNEL_MEMORY,
    ALLFOLD_KERNEL_RANKS,
    ALLFOLD_KERNEL_CHECKS
};

#endif
