/* The calls without options. */
#include "api/run.h"
#include "exec/quick.h"

static allfold_status in_general(allfold_comm *comm, af_plain_call plain) {
    const allfold_call call = {.kind = plain.kind,
                               .in = plain.in,
                               .out = plain.out,
                               .count = plain.count,
                               .type = plain.type,
                               .op = plain.op,
                               .root = plain.root};
    return af_run_labelled(comm, plain.kind, &call);
}

AF_INLINE allfold_status collective(allfold_comm *comm, allfold_kind kind, const void *in,
                                    void *out, size_t count, allfold_type type, allfold_op op,
                                    int root) {
    const af_plain_call call = {kind, in, out, count, type, op, root};
    allfold_status status;
    AF_TRY(af_comm_check(comm));
    return af_quick_run(comm, call, &status) ? status : in_general(comm, call);
}

allfold_status af_run_plain(allfold_comm *comm, const allfold_call *call) {
    return collective(comm, call->kind, call->in, call->out, call->count, call->type, call->op,
                      call->root);
}

allfold_status allfold_allreduce(allfold_comm *comm, const void *in, void *out, size_t count,
                                 allfold_type type, allfold_op op) {
    return collective(comm, ALLFOLD_ALLREDUCE, in, out, count, type, op, 0);
}

allfold_status allfold_reduce(allfold_comm *comm, const void *in, void *out, size_t count,
                              allfold_type type, allfold_op op, int root) {
    return collective(comm, ALLFOLD_REDUCE, in, out, count, type, op, root);
}

allfold_status allfold_reduce_scatter(allfold_comm *comm, const void *in, void *out, size_t count,
                                      allfold_type type, allfold_op op) {
    return collective(comm, ALLFOLD_REDUCE_SCATTER, in, out, count, type, op, 0);
}

allfold_status allfold_allgather(allfold_comm *comm, const void *in, void *out, size_t count,
                                 allfold_type type) {
    return collective(comm, ALLFOLD_ALLGATHER, in, out, count, type, 0, 0);
}

allfold_status allfold_broadcast(allfold_comm *comm, void *buffer, size_t count, allfold_type type,
                                 int root) {
    return collective(comm, ALLFOLD_BROADCAST, buffer, buffer, count, type, 0, root);
}

allfold_status allfold_gather(allfold_comm *comm, const void *in, void *out, size_t count,
                              allfold_type type, int root) {
    return collective(comm, ALLFOLD_GATHER, in, out, count, type, 0, root);
}

allfold_status allfold_scatter(allfold_comm *comm, const void *in, void *out, size_t count,
                               allfold_type type, int root) {
    return collective(comm, ALLFOLD_SCATTER, in, out, count, type, 0, root);
}

allfold_status allfold_alltoall(allfold_comm *comm, const void *in, void *out, size_t count,
                                allfold_type type) {
    return collective(comm, ALLFOLD_ALLTOALL, in, out, count, type, 0, 0);
}

allfold_status allfold_barrier(allfold_comm *comm) {
    return collective(comm, ALLFOLD_BARRIER, nullptr, nullptr, 0, 0, 0, 0);
}

allfold_status allfold_send(allfold_comm *comm, const void *in, size_t count, allfold_type type,
                            int peer, int tag) {
    const allfold_call call = {
        .kind = ALLFOLD_SEND, .in = in, .count = count, .type = type, .peer = peer, .tag = tag};
    return af_run_message(comm, &call);
}

allfold_status allfold_receive(allfold_comm *comm, void *out, size_t count, allfold_type type,
                               int peer, int tag, allfold_receipt *receipt) {
    const allfold_call call = {.kind = ALLFOLD_RECEIVE,
                               .out = out,
                               .count = count,
                               .type = type,
                               .peer = peer,
                               .tag = tag,
                               .receipt = receipt};
    return af_run_message(comm, &call);
}
