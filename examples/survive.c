/* A job that loses a rank and finishes. Each rank has a share of the numbers from 1 to 1,000.
 *
 *     allfold run -n 4 --keep-going -- build/examples/survive
 */
#include <signal.h>
#include <stdint.h>

#include "check.h"

enum { NUMBERS = 1000, STEPS = 10 };

static allfold_status add_up(allfold_comm *comm, int64_t *sum) {
    *sum = 0;
    for (int n = 1 + allfold_rank(comm); n <= NUMBERS; n += allfold_size(comm))
        *sum += n;
    return allfold_allreduce(comm, sum, sum, 1, ALLFOLD_I64, ALLFOLD_SUM);
}

/* A call can fail on some ranks and succeed on others, so they also agree on where to resume. */
static void recover(allfold_comm **comm, int32_t *step) {
    do {
        allfold_comm *survivors;
        check(allfold_shrink(*comm, &survivors));
        allfold_destroy(*comm);
        *comm = survivors;
    } while (allfold_allreduce(*comm, step, step, 1, ALLFOLD_I32, ALLFOLD_MIN) != ALLFOLD_OK);
}

int main(void) {
    allfold_comm *comm;
    check(allfold_init(&comm, nullptr));
    const int first_rank = allfold_rank(comm);
    int64_t sum = 0;
    for (int32_t step = 0; step < STEPS;) {
        if (first_rank == 2 && step == 5)
            raise(SIGKILL);
        if (add_up(comm, &sum) == ALLFOLD_OK) {
            step++;
            continue;
        }
        if (first_rank == 0)
            printf("%s\n", allfold_last_error());
        recover(&comm, &step);
    }
    if (allfold_rank(comm) == 0)
        printf("%d ranks finished with a sum of %lld\n", allfold_size(comm), (long long)sum);
    return allfold_destroy(comm);
}
