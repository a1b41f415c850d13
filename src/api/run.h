/* Blocking calls, as the other files of the public interface use them. */
#pragma once

#include "api/comm.h"

/* Points `call` at `copy` if the caller's struct is of another version. */
allfold_status af_read_call(const allfold_call **call, allfold_call *copy);

/* A collective of a valid kind, with nothing set from `flags` on. */
allfold_status af_run_plain(allfold_comm *comm, const allfold_call *call);
allfold_status af_run_message(allfold_comm *comm, const allfold_call *call);

/* Tells the peers that this rank's collective had bad arguments, and returns `status`. */
AF_COLD allfold_status af_refuse(allfold_comm *comm, allfold_status status);

/* Fails the communicator with an error that only this rank has met. */
AF_COLD allfold_status af_fail_alone(allfold_comm *comm, allfold_status status);

/* A collective, which mismatch errors report as `label`: its kind, or an AF_KIND. */
allfold_status af_run_labelled(allfold_comm *comm, int label, const allfold_call *call);

/* An all-gather of `bytes` from each rank. */
allfold_status af_gather_bytes(allfold_comm *comm, int label, const void *own, void *all,
                               size_t bytes);

/* Returns, on every rank, the status and message of the lowest rank whose `status` is an error.
 * That does not fail the communicator. */
allfold_status af_agree(allfold_comm *comm, int label, allfold_status status);
