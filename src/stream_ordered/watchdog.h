/* The thread that passes failures between a communicator and its kernels. The caller's threads may
 * all be blocked in the driver while a kernel waits, so this one never calls the driver. */
#pragma once

#include "stream_ordered/workspace.h"

allfold_status af_start_watchdog(af_workspace *workspace);

/* Also ends the waits of all later replays. */
void af_stop_watchdog(af_workspace *workspace);

/* Fails the communicator if a kernel has failed, and then returns its error. Any thread may call
 * this, and `workspace` may be nullptr. */
allfold_status af_check_kernel_failure(af_workspace *workspace);
