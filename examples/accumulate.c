/* Gradients of eight micro-batches average to the same bits on 1, 2, 4 or 8 ranks.
 *
 *     allfold run -n 2 -- build/examples/accumulate
 */
#include <math.h>

#include "check.h"

enum { BATCHES = 8, WEIGHTS = 10000 };
static float gradients[BATCHES][WEIGHTS], mean[WEIGHTS], alone[WEIGHTS];

int main(void) {
    allfold_comm *comm;
    check(allfold_init(&comm, nullptr));
    const int rank = allfold_rank(comm), each = BATCHES / allfold_size(comm);
    const void *all[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        all[batch] = gradients[batch];
        for (int i = 0; i < WEIGHTS; i++)
            gradients[batch][i] = tanf((float)(batch * WEIGHTS + i));
    }

    /* Each rank takes consecutive batches, and could drop each gradient once it is added. */
    allfold_accumulator *sum;
    check(allfold_accumulator_create(&sum, WEIGHTS, ALLFOLD_F32, ALLFOLD_AVG));
    for (int batch = rank * each; batch < (rank + 1) * each; batch++)
        check(allfold_accumulator_add(sum, gradients[batch]));
    allfold_call call = {.struct_size = sizeof call,
                         .kind = ALLFOLD_ALLREDUCE,
                         .type = ALLFOLD_F32,
                         .op = ALLFOLD_AVG,
                         .accumulator = sum,
                         .out = mean,
                         .count = WEIGHTS};
    check(allfold_run(comm, &call));
    check(allfold_accumulator_destroy(sum));

    /* For comparison, all eight at once and with no peers. */
    call.accumulator = nullptr;
    call.ins = all;
    call.inputs = BATCHES;
    call.out = alone;
    check(allfold_apply(&call));

    int different = 0;
    for (int i = 0; i < WEIGHTS; i++)
        different += mean[i] != alone[i];
    if (rank == 0)
        printf("%d micro-batches on %d ranks %s the bits of one rank with all %d\n", BATCHES,
               allfold_size(comm), different ? "do not give" : "give", BATCHES);
    return allfold_destroy(comm);
}
