/* The benchmarks' check must notice wrong results, or its zeros would mean nothing. */
#include "harness.h"
#include "workload.h"

static void check_notices(allfold_comm *comm, workload w) {
    w.type = ALLFOLD_BF16, w.op = ALLFOLD_SUM, w.count = 3000, w.columns = 1500, w.inputs = 1;
    w.rank = allfold_rank(comm), w.size = allfold_size(comm);
    char *memory = allocate(workload_bytes(&w));
    CHECK(workload_place(&w, memory));
    workload_spoil(&w);
    workload_rewrite(&w);
    CHECK(workload_check(&w) >= w.out_length * 9 / 10);
    OK(workload_run(&w, comm, false));
    CHECK(workload_check(&w) == 0);
    if (w.out_length) {
        (w.epilogue ? w.normed : w.out)[2 * w.out_length - 2] ^= 1;
        CHECK(workload_check(&w) == 1);
    }
    workload_free(&w);
    free(memory);
}

static void every_kind(allfold_comm *comm) {
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_SEND; kind++)
        if (kind != ALLFOLD_BARRIER)
            check_notices(comm, (workload){.kind = kind});
    check_notices(comm, (workload){.kind = ALLFOLD_ALLREDUCE, .epilogue = FUSED});
}

TEST(one_wrong_bit_is_one_wrong_element) {
    on_processes(3, every_kind);
}

RUN_TESTS(T(one_wrong_bit_is_one_wrong_element))
