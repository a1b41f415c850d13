/* Whom to blame for a timeout between hosts. The rank that a call waits for may itself be waiting,
 * so this asks every rank's porter what its rank is doing. */
#pragma once

#include "link/mesh.h"

typedef struct af_census {
    int asked; /* ranks; zero this to start over */
    int reports_before, looks;
    int64_t last_asked;
} af_census;

/* Call after each sleep once `stalled` is past the timeout. It ends with the error. */
allfold_status af_take_census(af_census *census, af_mesh *mesh, int64_t stalled, int64_t timeout);
