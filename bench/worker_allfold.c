#include <err.h>

#include "serve.h"

static allfold_comm *comm;

static void check(allfold_status status) {
    if (status != ALLFOLD_OK)
        errx(1, "%s", allfold_last_error());
}

static void call(const workload *w, bool nonblocking) {
    check(workload_run(w, comm, nonblocking));
}

static void *allocate(size_t bytes) {
    void *memory;
    check(allfold_alloc(comm, bytes, &memory));
    return memory;
}

int main(int argc, char **argv) {
    if (argc != 3)
        errx(2, "compare.py starts this");
    check(allfold_init(&comm, nullptr));
    serve(&(contender){allfold_rank(comm), allfold_size(comm), .call = call, .allocate = allocate},
          argv[1], argv[2]);
    return allfold_destroy(comm);
}
