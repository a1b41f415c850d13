/* A sum that depends on its order has the same bits at every message size.
 *
 *     allfold run -n 4 -- build/examples/allreduce
 */
#include "check.h"

enum { LARGEST = 1 << 22 };

int main(void) {
    allfold_comm *comm;
    check(allfold_init(&comm, nullptr));
    int rank = allfold_rank(comm);

    /* malloc would do too, but peers reach this memory without a copy. */
    float *values;
    check(allfold_alloc(comm, LARGEST * sizeof *values, (void **)&values));

    /* Left to right, 1/2 + 1/3 + 1/4 + 1/5 is 1.28333342 in f32. Allfold always computes
     * (a + b) + (c + d), which is 1.2833333. */
    for (size_t count = 1; count <= LARGEST; count *= 2048) {
        for (size_t i = 0; i < count; i++)
            values[i] = 1.0F / (float)(rank + 2);
        check(allfold_allreduce(comm, values, values, count, ALLFOLD_F32, ALLFOLD_SUM));
        if (rank == 0)
            printf("%d ranks, %7zu elements: the first sum is %.9g, and the last %.9g\n",
                   allfold_size(comm), count, values[0], values[count - 1]);
    }
    check(allfold_free(comm, values));
    return allfold_destroy(comm);
}
