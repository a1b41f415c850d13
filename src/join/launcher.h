/* The launchers that Allfold knows, and which of them started this process. */
#pragma once

#include "base/setting.h"

/* What `allfold run` tells its ranks. */
#define AF_JOB_VARIABLE "ALLFOLD_JOB"
#define AF_RANK_VARIABLE "ALLFOLD_RANK"
#define AF_SIZE_VARIABLE "ALLFOLD_SIZE"

typedef enum af_launcher_kind {
    AF_LAUNCHER_OTHER,
    AF_LAUNCHER_ALLFOLD,
    AF_LAUNCHER_TORCH,
    AF_LAUNCHER_HYDRA,
    AF_LAUNCHER_PMIX
} af_launcher_kind;

/* The names of the variables that a launcher sets. */
typedef struct af_launcher {
    const char *name, *rank;
    const char *size;               /* nullptr if the environment does not tell it */
    const char *local_size, *hosts; /* one of these tells whether there are other hosts */
    const char *sign;               /* must be set too */
    af_launcher_kind kind;
    bool may_have_pmix;
    const char *job[3];       /* the same on all hosts */
    const char *local_job[2]; /* the same on one host */
} af_launcher;

/* Sets `launcher` to nullptr if there is none. The environment may hold the variables of several,
 * nested or stale: an error if it cannot be told whether this process is alone. */
allfold_status af_find_launcher(const af_launcher **launcher);
