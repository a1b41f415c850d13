/* One rank of a job that a test starts from outside. It makes random calls, checks them against the
 * reference, and prints "3/7 on 2 hosts at 10.0.0.2". With an argument it prints that at once, and
 * goes on until a call fails. With `--sum INPUT [COMMAND]` it prints only "3/7 sum" of the ranks'
 * inputs, and rank 0 first runs the command. */
#include <stdio.h>

#include "exec/comm.h"
#include "scenario.h"

static void describe(const allfold_comm *comm) {
    const af_relay *relay = comm->relay;
    af_address_text name = {"nowhere:"};
    if (relay)
        name = af_address_name(&relay->mesh.line.porter->job->addresses[allfold_rank(comm)]);
    *strrchr(name.text, ':') = '\0';
    printf("%d/%d on %d hosts at %s\n", allfold_rank(comm), allfold_size(comm),
           relay ? relay->layout->hosts : 1, name.text);
    fflush(stdout);
}

static void pass_messages(allfold_comm *comm) {
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    int32_t sent = rank, got = -1;
    OK(allfold_send(comm, &sent, 1, ALLFOLD_I32, (rank + 1) % size, 0));
    OK(allfold_receive(comm, &got, 1, ALLFOLD_I32, ALLFOLD_ANY, 0, nullptr));
    CHECK(got == (rank + size - 1) % size);
}

static int print_sum(allfold_comm *comm, const char *input, const char *command) {
    int64_t sum = strtol(input, nullptr, 10);
    if (command && allfold_rank(comm) == 0)
        CHECK(system(command) != -1); /* NOLINT(cert-env33-c, bugprone-command-processor) */
    OK(allfold_allreduce(comm, &sum, &sum, 1, ALLFOLD_I64, ALLFOLD_SUM));
    printf("%d/%d %lld\n", allfold_rank(comm), allfold_size(comm), (long long)sum);
    return allfold_destroy(comm);
}

int main(int argc, char **argv) {
    allfold_comm *comm;
    allfold_status status = allfold_init(&comm, nullptr);
    if (status == ALLFOLD_OK && argc > 2 && strcmp(argv[1], "--sum") == 0)
        return print_sum(comm, argv[2], argv[3]);
    if (status == ALLFOLD_OK && argc > 1) {
        const size_t count = strtoul(argv[1], nullptr, 10);
        char *bytes = allocate(count);
        describe(comm);
        while (!(status = allfold_allreduce(comm, bytes, bytes, count, ALLFOLD_U8, ALLFOLD_SUM))) {
        }
        free(bytes);
    }
    if (status != ALLFOLD_OK) {
        printf("status %d: %s\n", status, allfold_last_error());
        allfold_destroy(comm);
        return 1;
    }
    for (int i = 0; i < 60; i++)
        scenario_run(comm, scenario_random(comm, 4000 + i, i % 10 ? 100 << 10 : 6 << 20, nullptr));
    pass_messages(comm);
    describe(comm);
    return allfold_destroy(comm);
}
