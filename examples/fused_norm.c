/* The end of a tensor-parallel layer: all-reduce, residual add and RMSNorm in one pass.
 *
 *     allfold run -n 2 -- build/examples/fused_norm
 */
#include <string.h>

#include "check.h"

enum { ROWS = 16, COLUMNS = 4096, COUNT = ROWS * COLUMNS };
static float partial[COUNT], stream[COUNT], normed[COUNT], weight[COLUMNS];
static float residual[COUNT], unfused[COUNT];

int main(void) {
    allfold_comm *comm;
    check(allfold_init(&comm, nullptr));
    for (int i = 0; i < COUNT; i++) {
        partial[i] = (float)allfold_rank(comm) + 1;
        stream[i] = residual[i] = i % 2 ? -7 : 1;
        weight[i % COLUMNS] = 0.5F;
    }

    /* The residual stream is updated in place. All ranks hold the same one and the same weight, and
     * say so: then each element's residual is added once, and not once on every rank. */
    allfold_call call = {.struct_size = sizeof call,
                         .kind = ALLFOLD_ALLREDUCE,
                         .type = ALLFOLD_F32,
                         .op = ALLFOLD_SUM,
                         .in = partial,
                         .out = stream,
                         .count = COUNT,
                         .columns = COLUMNS,
                         .residual = stream,
                         .weight = weight,
                         .eps = 1e-6,
                         .normed = normed,
                         .flags = ALLFOLD_EQUAL_ON_ALL_RANKS};
    check(allfold_run(comm, &call));

    /* The same in two steps. */
    check(allfold_allreduce(comm, partial, partial, COUNT, ALLFOLD_F32, ALLFOLD_SUM));
    call.out = partial;
    call.residual = residual;
    call.normed = unfused;
    check(allfold_apply(&call));

    int same = memcmp((char *)normed, (char *)unfused, sizeof normed) == 0;
    if (allfold_rank(comm) == 0)
        printf("h = %g, y = %g; the unfused calls give %s bits\n", stream[0], normed[0],
               same ? "the same" : "other");
    return allfold_destroy(comm);
}
