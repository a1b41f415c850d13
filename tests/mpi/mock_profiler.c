/* A PMPI profiling library, preloaded after the interposer, that prints the calls it receives. */
#include <mpi.h>
#include <stdio.h>

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    fputs("profiler: init\n", stderr);
    return PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Comm_free(MPI_Comm *comm) {
    fputs("profiler: free\n", stderr);
    return PMPI_Comm_free(comm);
}

int MPI_Finalize(void) {
    fputs("profiler: finalize\n", stderr);
    return PMPI_Finalize();
}
