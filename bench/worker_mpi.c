/* Any MPI, on f32 sums. An epilogue is Allfold's own, applied afterwards. */
#include <err.h>
#include <mpi.h>

#include "serve.h"

static void call(const workload *w, bool nonblocking) {
    const int n = (int)w->count;
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Datatype f32 = MPI_FLOAT;
    void *in = w->in_place ? MPI_IN_PLACE : w->in; /* NOLINT(performance-no-int-to-ptr) */
    MPI_Request request;
    switch (w->kind) {
    case ALLFOLD_ALLREDUCE:
        if (nonblocking) {
            MPI_Iallreduce(in, w->out, n, f32, MPI_SUM, all, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Allreduce(in, w->out, n, f32, MPI_SUM, all);
        }
        break;
    case ALLFOLD_REDUCE:
        MPI_Reduce(w->in, w->out, n, f32, MPI_SUM, 0, all);
        break;
    case ALLFOLD_REDUCE_SCATTER:
        MPI_Reduce_scatter_block(w->in, w->out, n, f32, MPI_SUM, all);
        break;
    case ALLFOLD_ALLGATHER:
        MPI_Allgather(w->in, n, f32, w->out, n, f32, all);
        break;
    case ALLFOLD_BROADCAST:
        MPI_Bcast(w->out, n, f32, 0, all);
        break;
    case ALLFOLD_GATHER:
        MPI_Gather(w->in, n, f32, w->out, n, f32, 0, all);
        break;
    case ALLFOLD_SCATTER:
        MPI_Scatter(w->in, n, f32, w->out, n, f32, 0, all);
        break;
    case ALLFOLD_ALLTOALL:
        MPI_Alltoall(w->in, n, f32, w->out, n, f32, all);
        break;
    case ALLFOLD_BARRIER:
        MPI_Barrier(all);
        break;
    default:
        MPI_Sendrecv(w->in, n, f32, (w->rank + 1) % w->size, 0, w->out, n, f32,
                     (w->rank + w->size - 1) % w->size, 0, all, MPI_STATUS_IGNORE);
    }
    if (w->epilogue && allfold_apply(&w->after) != ALLFOLD_OK)
        errx(1, "%s", allfold_last_error());
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "compare.py starts this");
    contender mpi = {.call = call};
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi.size);
    serve(&mpi, argv[1], argv[2]);
    return MPI_Finalize();
}
