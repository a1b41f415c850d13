/* Built as libcuda.so.1, this mocks a GPU driver and an MPI that can access its memory. */
#include <dlfcn.h>
#include <mpi.h>
#include <sys/mman.h>

int PMPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                   MPI_Comm comm) {
    typeof(&PMPI_Allreduce) next = dlsym(RTLD_NEXT, "PMPI_Allreduce");
    if (datatype == MPI_DOUBLE)
        mprotect(recvbuf, sizeof(double), PROT_READ | PROT_WRITE);
    return next(sendbuf, recvbuf, count, datatype, op, comm);
}
