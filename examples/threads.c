/* Threads as ranks, and threads that share the work of one rank.
 *
 *     build/examples/threads
 */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, COUNT = 1 << 18 };
static float first[COUNT], second[COUNT];
static allfold_comm *lone_rank;

static allfold_status as_rank(allfold_comm *comm, void *total) {
    int own = allfold_rank(comm) + 1;
    return allfold_reduce(comm, &own, total, 1, ALLFOLD_I32, ALLFOLD_SUM, 0);
}

/* Every thread of a pool that exists anyway makes the same call, and does a third of it. */
static void *as_member(void *index) {
    allfold_call call = {.struct_size = sizeof call,
                         .kind = ALLFOLD_ALLREDUCE,
                         .type = ALLFOLD_F32,
                         .op = ALLFOLD_SUM,
                         .count = COUNT,
                         .ins = (const void *[]){first, second},
                         .inputs = 2,
                         .outs = (void *[]){first, second},
                         .outputs = 2,
                         .thread = *(int *)index,
                         .threads = THREADS};
    check(allfold_run(lone_rank, &call));
    return nullptr;
}

int main(void) {
    int total;
    check(allfold_run_threads(4, nullptr, as_rank, &total));
    printf("4 thread ranks: %d\n", total);

    for (int i = 0; i < COUNT; i++) {
        first[i] = 1;
        second[i] = 2;
    }
    check(allfold_init_threads(&lone_rank, 1, nullptr));
    check(allfold_set_threads(lone_rank, THREADS, ALLFOLD_CALLER_THREADS));
    pthread_t pool[THREADS];
    int indices[THREADS];
    for (int i = 0; i < THREADS; i++) {
        indices[i] = i;
        if (pthread_create(&pool[i], nullptr, as_member, &indices[i]) != 0)
            return 1;
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(pool[i], nullptr);
    printf("one rank, %d threads, 2 buffers: %g and %g\n", THREADS, first[0], second[COUNT - 1]);
    return allfold_destroy(lone_rank);
}
