/* How the survivors of a failed communicator agree on who they are: its heirs.
 *
 * On one host, each proposes the ranks that it has seen, and the first proposal wins.
 *
 * Between hosts the lowest living rank coordinates. It asks all others to promise to heed no older
 * coordinator, which also tells it who is there and whether heirs were named before. Then it names
 * them to all. If it dies or stays silent, another takes over. Hosts that cannot reach each other
 * form separate communicators.
 */
#pragma once

#include "link/line.h"
#include "link/roster.h"

/* Waits for each rank to call this too or to go, but no longer than `timeout`. */
allfold_status af_name_heirs(af_roster *roster, int64_t timeout, af_rank_set *heirs);

/* The id of the heirs' line. */
uint64_t af_heir_id(uint64_t id);

/* For the porter, which holds its lock: the answer to AF_FOR_PROMISE or AF_FOR_HEIRS. */
void af_succession_answer(af_porter *porter, const af_petition *petition, af_answer *answer);
