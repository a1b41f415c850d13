/* The timing loop that every contender runs, so that all are measured alike. */
#pragma once

#include "workload.h"

/* worker_torch.py mirrors this struct. */
typedef struct contender {
    int rank, size;
    int has_helper_threads; /* so its ranks are not pinned */

    /* Optional, once for each workload: the call's buffers, with their lengths in f32. */
    void (*prepare)(int kind, void *in, size_t in_length, void *out, size_t out_length);
    void (*call)(const workload *w, bool nonblocking);

    /* Optional and collective: memory for workloads that ask for no copies. */
    void *(*allocate)(size_t bytes);
} contender;

/* Takes commands from compare.py, whose socket is in `folder`, until it hangs up. */
void serve(const contender *c, const char *folder, const char *name);
