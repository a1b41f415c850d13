/* In an uneven call no rank knows all the lengths, yet every rank must learn of any disagreement.
 * So each adds up a hash of what it sends and takes away one of what it expects. The balances of
 * all ranks add up to zero if they agree, which spares comparing size^2 counts. */
#pragma once

#include "exec/step.h"

typedef struct af_balance {
    uint64_t longest, sum;
} af_balance;

af_flow af_flow_with(const af_work *work, int peer);
af_balance af_balance_of(const af_work *work);

/* An error that starts with `doing`, if the two differ. `from` and `to` are global ranks. */
allfold_status af_compare_flow(const char *doing, int from, uint64_t sends, int to,
                               uint64_t expects);
