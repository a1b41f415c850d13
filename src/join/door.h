/* The Unix sockets by which the processes of a job find each other. Their names are abstract, so
 * they leave no file, and nothing that comes through them is parsed. None of these calls waits. */
#pragma once

#include "base/fork.h"

/* The first rank opens the door, and hands `fd` to each caller that runs as the same user. */
allfold_status af_door_open(af_descriptor *door, const char *job);
allfold_status af_door_serve(const af_descriptor *door, int fd, int *served);

/* Another rank calls this until it gets the descriptor; until then it gets -1. `connection` starts
 * zeroed, and may be open afterwards. */
allfold_status af_door_knock(af_descriptor *connection, const char *job, int *fd);

/* A launcher tells ranks that are still meeting that `rank` has exited, for as long as it keeps the
 * mark open. */
allfold_status af_exit_mark_set(af_descriptor *mark, const char *job, int rank);
bool af_exit_mark_exists(const char *job, int rank);

/* At most one process holds the mark of a `key`. `is_taken` tells that an error is due to that. */
allfold_status af_set_rank_mark(af_descriptor *mark, uint64_t key, bool *is_taken);

/* A rank keeps a beacon with a random name lit while it joins. Those who can see it are the ones
 * who can reach its door, and so are its neighbours. */
allfold_status af_beacon_light(af_descriptor *beacon, uint64_t name);
allfold_status af_beacon_look(uint64_t name, bool *seen);
