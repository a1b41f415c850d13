/* A barrier between the streams of processes, made of stream memory operations on flags in shared
 * host memory. A stream that waits in it runs no kernel, so the device is free for the others.
 *
 * Each ordered pair of ranks has a signal and a credit, which makes a semaphore of capacity one. So
 * every barrier stores and awaits the same values, and can be replayed in a graph. */
#pragma once

#include "stream_ordered/workspace.h"

size_t af_get_barrier_bytes(void);

/* Before any rank enqueues a barrier. It fails where the driver cannot wait on host memory. */
allfold_status af_open_barrier(af_workspace *workspace);

allfold_status af_enqueue_barrier(const af_workspace *workspace, allfold_stream stream);

/* Ends this rank's present and future waits. That is safe once any peer has gone: a barrier that
 * the peer passed has the data of all ranks, and any other can never complete. */
void af_abort_barrier_waits(const af_workspace *workspace);

/* For the watchdog. If this rank's stream has waited in one barrier for longer than `timeout`,
 * adds the ranks that it waits for to `late_ranks`. */
void af_find_late_ranks(af_workspace *workspace, int64_t timeout, af_rank_list *late_ranks);
