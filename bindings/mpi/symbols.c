/* Finds the MPI library that the program has loaded, and checks its ABI.
 *
 * The interposer does not link to libmpi. Child processes inherit LD_PRELOAD, and must start even
 * if libmpi is not on their search path. A program that loads MPI with dlopen, as Python does, must
 * get the library that it chose. */
#include "symbols.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

typedef enum mpi_abi { MPICH_ABI, OPEN_MPI_ABI, STANDARD_ABI } mpi_abi;

static const char *const abi_names[] = {[MPICH_ABI] = "the MPICH family",
                                        [OPEN_MPI_ABI] = "Open MPI",
                                        [STANDARD_ABI] = "the MPI standard ABI (mpicc_abi)"};

#if defined(MPI_ABI_VERSION)
static const mpi_abi compiled_abi = STANDARD_ABI;
#elif defined(OPEN_MPI)
static const mpi_abi compiled_abi = OPEN_MPI_ABI;
#else
static const mpi_abi compiled_abi = MPICH_ABI;
#endif

/* Returns the path of the loaded MPI library, even if it was loaded with RTLD_LOCAL, or nullptr. */
static const char *find_mpi_library(void) {
    struct link_map *map = nullptr;
    dlinfo(dlopen(nullptr, RTLD_LAZY), RTLD_DI_LINKMAP, &map);
    for (; map; map = map->l_next) {
        void *object = dlopen(map->l_name, RTLD_LAZY | RTLD_NOLOAD);
        if (!object)
            continue;
        const void *function = dlsym(object, "PMPI_Get_library_version");
        dlclose(object);
        Dl_info info;
        if (function && dladdr(function, &info))
            return info.dli_fname;
    }
    return nullptr;
}

static mpi_abi detect_abi(void *library) {
    int (*get_abi_version)(int *, int *) = dlsym(library, "PMPI_Abi_get_version");
    int major = -1, minor = -1;
    if (get_abi_version && get_abi_version(&major, &minor) == MPI_SUCCESS && major > 0)
        return STANDARD_ABI;
    return dlsym(library, "ompi_mpi_comm_world") ? OPEN_MPI_ABI : MPICH_ABI;
}

/* Handles differ in size and value between ABIs, so not even forwarding a call would be correct. */
static void open_mpi_library(void) {
    const char *path = find_mpi_library();
    /* RTLD_GLOBAL makes it visible to RTLD_NEXT. The reference keeps cached addresses valid. */
    void *library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL) : nullptr;
    const mpi_abi program_abi = library ? detect_abi(library) : compiled_abi;
    if (program_abi != compiled_abi) {
        fprintf(stderr,
                "allfold: liballfold_mpi.so was built for %s, but %s uses %s, from %s: rebuild it "
                "with `make mpi MPICC=` and that program's compiler wrapper\n",
                abi_names[compiled_abi], program_invocation_short_name, abi_names[program_abi],
                path);
        _exit(1);
    }
}

void *resolve_symbol(const char *name, symbol_kind kind) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_mpi_library);
    /* A copy relocation moves an object into the executable, which RTLD_NEXT would skip. */
    void *address = dlsym(kind == GLOBAL_OBJECT ? RTLD_DEFAULT : RTLD_NEXT, name);
    if (!address && kind != OPTIONAL_FUNCTION) {
        fprintf(stderr, "allfold: no MPI library that %s has loaded defines %s\n",
                program_invocation_short_name, name);
        _exit(1);
    }
    return address;
}
