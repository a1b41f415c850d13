/* An uneven gather, a split, messages from any source, and a call that runs in the background.
 *
 *     allfold run -n 3 -- build/examples/family
 */
#include "check.h"

/* Rank r has r + 1 numbers. Only the root needs to know the lengths. */
static void gather_unevenly(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    int own[] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, all[6];
    const size_t lengths[] = {1, 2, 3};
    allfold_call call = {.struct_size = sizeof call,
                         .kind = ALLFOLD_GATHER,
                         .flags = ALLFOLD_UNEVEN,
                         .type = ALLFOLD_I32,
                         .in = own,
                         .count = lengths[rank],
                         .out = all,
                         .out_counts = lengths};
    check(allfold_run(comm, &call));
    if (rank == 0)
        printf("root got %d %d %d %d %d %d\n", all[0], all[1], all[2], all[3], all[4], all[5]);
}

static void report_in(allfold_comm *comm) {
    allfold_call call = {.struct_size = sizeof call, .kind = ALLFOLD_BARRIER};
    allfold_request *barrier;
    check(allfold_start(comm, &call, &barrier));

    int one = 1, heard = 0;
    if (allfold_rank(comm) > 0)
        check(allfold_send(comm, &one, 1, ALLFOLD_I32, 0, 7));
    for (int i = 1; allfold_rank(comm) == 0 && i < allfold_size(comm); i++, heard += one)
        check(allfold_receive(comm, &one, 1, ALLFOLD_I32, ALLFOLD_ANY, 7, nullptr));

    check(allfold_wait(&barrier));
    if (heard)
        printf("rank 0 heard from %d ranks during a barrier\n", heard);
}

int main(void) {
    allfold_comm *world, *first_three;
    check(allfold_init(&world, nullptr));
    const int taking_part = allfold_size(world) >= 3 && allfold_rank(world) < 3;
    check(allfold_split(world, taking_part ? 0 : ALLFOLD_NO_COLOR, 0, &first_three));
    if (first_three)
        gather_unevenly(first_three);
    report_in(world);
    allfold_destroy(first_three);
    return allfold_destroy(world);
}
