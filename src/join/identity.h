/* Who this process is: its job, its rank and the number of ranks. */
#pragma once

#include "join/launcher.h"

enum { AF_LONGEST_JOB = 64 };

typedef struct af_identity {
    char job[AF_SETTING_BYTES]; /* the same on all ranks, and no other job's */
    int rank, size;             /* the size is 0 if only the launcher's PMIx server knows it */
    const char *name;           /* these two are the config's */
    const int *global_ranks;
    const char *launcher; /* its name, or nullptr */
    bool spread;          /* the launcher does not say that all ranks are on this host */
    bool has_pmix;        /* its PMIx server numbers the ranks alike */
} af_identity;

/* From the config if that has a job or an exchange, else from the launcher, else rank 0 of 1. */
allfold_status af_identify(af_identity *identity, const allfold_config *config);

/* A program that a rank starts inherits the launcher's variables, and would wait for peers that
 * never come. So the first process that joins as a launcher's rank holds that rank until it exits,
 * and any other gets an error. Its forked children may join again. */
allfold_status af_claim_rank(const af_identity *identity);

allfold_status af_check_size(int size);
