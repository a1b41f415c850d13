/* A module keeps its IR, which describes the kernels' arguments. */
#pragma once

#include "compiler/emit/host.h"
#include "compiler/load/compilation.h"
#include "compiler/load/gpu.h"

/* A row of the table `allfold_kernels`. `given` points at each parameter, extent and result. */
typedef struct entries {
    /* Lowers host->threads to what the work is worth, if `may_idle`. Returns the workspace's size.
     */
    size_t (*plan)(allfold_host *host, void **given, int may_idle);
    int (*run)(const allfold_host *host, void **given);
    const char *(*error)(int code);
} entries;

typedef struct loaded_kernel {
    allfold_kernel public;
    allfold_module *module;
    const function *function;
    const entries *entries;   /* nullptr for the interpreter and for a GPU */
    int first_entry;          /* of those in a GPU's code */
    const function *analysed; /* the same as `function`, but for the interpreter */
    uint64_t fingerprint;
} loaded_kernel;

typedef struct workspace {
    size_t bytes;
    alignas(64) char memory[];
} workspace;

struct allfold_module {
    context context;
    loaded_kernel *kernels;
    int kernel_count, threads;
    bool uses_all_threads;
    allfold_comm *comm;
    void *library;
    workspace *_Atomic spare; /* from the last call */
    gpu_module *gpu;          /* or nullptr */
};

/* ---- Calls --------------------------------------------------------------------------------- */

/* The bits of the scalars and extents. */
typedef struct binding {
    const function *function;
    const variable *variables[ALLFOLD_MOST_PARAMETERS * (MOST_AXES + 1) + 2];
    uint64_t values[ALLFOLD_MOST_PARAMETERS * (MOST_AXES + 1) + 2];
    int count;
} binding;

/* One whose arguments have been checked. */
typedef struct kernel_call {
    const loaded_kernel *kernel;
    binding *binding;
    const allfold_argument *arguments;
    void *const *results;
} kernel_call;

/* An interpreter that knows the arguments; and its run, which sets the results. */
interpreter begin_interpreting(context *c, const kernel_call *call);
void finish_interpreting(interpreter *in, const kernel_call *call);

allfold_status call_on_gpu(const kernel_call *call);
