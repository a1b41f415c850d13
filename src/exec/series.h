/* A call that is a series of jobs on the host with other work between them, as one on device
 * buffers is. The jobs take the call's place in the communicator's order. */
#pragma once

#include "exec/job.h"

typedef struct af_series af_series;

struct af_series {
    /* Does the work before the next job, and sets that. With none, the call has ended, or else
     * awaits its streams and is to be asked again. */
    allfold_status (*next)(af_series *series, const af_job **job, bool *has_ended);

    /* However the call has ended: waits for all that may touch its buffers, and frees the series.
     */
    void (*close)(af_series *series);
};
