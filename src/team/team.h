/* Threads that do one piece of work together. Thread 0 leads: it names the work, and the others
 * follow. They may be the caller's threads, or helpers that the team starts and that do nothing but
 * follow. */
#pragma once

#include "base/wait.h"

enum { AF_MOST_THREADS = ALLFOLD_MOST_THREADS };

typedef struct af_team af_team;
typedef allfold_status af_team_work(void *context, int thread, int threads);

allfold_status af_team_create(af_team **team, int threads, bool with_helpers, bool crowded);
void af_team_destroy(af_team *team);

int af_team_size(const af_team *team);
bool af_team_has_helpers(const af_team *team);

/* The work starts once all `threads` have come, and all return when it is done, each with the error
 * of the lowest thread that had one. If they do not all come within `timeout`, the result is an
 * error too, and the caller must disband the team, which ends the others' waiting. */
allfold_status af_team_lead(af_team *team, int threads, af_team_work *work, void *context,
                            int64_t timeout);
allfold_status af_team_follow(af_team *team, int thread, int64_t timeout);

void af_team_disband(af_team *team);
