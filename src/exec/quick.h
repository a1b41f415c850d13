/* A short cut for small calls without options, which would spend longer on their job and plan than
 * on the exchange itself. It speaks the protocol of a carried job, so ranks may mix the two, and it
 * has the same checks and kernels. Whatever it is not sure of, it leaves to the general path.
 *
 * The notice goes out as early as it can. What is done after that, until the peers' notices come,
 * costs nothing. It is inlined into each short form, where the kind is a constant.
 */
#pragma once

#include "base/copy.h"
#include "exec/comm.h"
#include "exec/cut.h"
#include "exec/meeting.h"
#include "fold/fpmode.h"

typedef struct af_plain_call {
    allfold_kind kind;
    const void *in;
    void *out;
    size_t count;
    allfold_type type;
    allfold_op op;
    int root;
} af_plain_call;

/* Waits for the notices of ranks from `met` on. An error fails the communicator. */
allfold_status af_quick_wait(allfold_comm *comm, af_headline headline, int met);

/* One rank's part in such a call. */
typedef struct af_quick {
    af_plain_call call;
    af_shape shape;
    int rank, size;
    bool gives, gets;
    size_t bytes, offered; /* of one part, and of a whole input */
    size_t in_at, out_at;  /* of this rank's part, in bytes */
} af_quick;

AF_INLINE bool af_quick_is_valid(af_plain_call call, int size) {
    const af_shape shape = af_shape_of(call.kind);
    return call.kind == ALLFOLD_BARRIER ||
           (call.count > 0 && call.count <= AF_CARRY_BYTES &&
            (!(shape.root_in || shape.root_out) || (unsigned)call.root < (unsigned)size) &&
            (shape.reduces ? af_has_op(call.type, call.op) : af_is_type(call.type)));
}

AF_INLINE af_quick af_quick_make(af_plain_call call, int rank, int size) {
    const af_shape shape = af_shape_of(call.kind);
    const bool moves = call.kind != ALLFOLD_BARRIER;
    const size_t bytes = moves ? call.count * af_types[call.type].size : 0;
    return (af_quick){call,
                      shape,
                      rank,
                      size,
                      .gives = moves && (!shape.root_in || rank == call.root),
                      .gets = moves && (!shape.root_out || rank == call.root),
                      .bytes = bytes,
                      .offered = bytes * (shape.parted_in ? size : 1),
                      .in_at = shape.parted_in ? rank * bytes : 0,
                      .out_at = shape.parted_out ? rank * bytes : 0};
}

/* The buffers are there, and are in place or apart. */
AF_INLINE bool af_quick_buffers_fit(const af_quick *q) {
    const uintptr_t in = (uintptr_t)q->call.in, out = (uintptr_t)q->call.out;
    if ((q->gives && !in) || (q->gets && !out))
        return false;
    return !q->gives || !q->gets || in + q->in_at == out + q->out_at || in + q->offered <= out ||
           out + q->bytes * (q->shape.parted_out ? q->size : 1) <= in;
}

AF_INLINE af_signature af_quick_signature(const af_quick *q, af_algorithm algorithm) {
    return (af_signature){
        .headline = {.count = q->bytes ? q->call.count : 0,
                     .root = q->shape.root_in || q->shape.root_out ? q->call.root : 0,
                     .kind = q->call.kind,
                     .type = q->bytes ? q->call.type : 0,
                     .op = q->shape.reduces ? q->call.op : 0,
                     .algorithm = algorithm}};
}

AF_INLINE void af_quick_offer(const af_quick *q, char *carriage) {
    const size_t after = q->in_at + q->bytes;
    if (!q->gives || (q->shape.root_out && q->gets))
        return;
    if (q->shape.parted_in) {
        af_copy(carriage, (const char *)q->call.in + after, q->offered - after);
        af_copy(carriage + q->offered - after, q->call.in, q->in_at);
    } else {
        af_copy(carriage, q->call.in, q->offered);
    }
}

/* What `peer` offered this rank. */
AF_INLINE const char *af_quick_part(const af_quick *q, const af_channel *channel, int peer) {
    return af_carriage(channel, peer, q->offered, false) +
           (q->shape.parted_in ? af_carried_index(channel, peer, q->rank) * q->bytes : 0);
}

AF_INLINE allfold_status af_quick_meet(allfold_comm *comm, const af_signature *signature,
                                       size_t eager_bytes) {
    const af_channel *channel = &comm->lanes[0]->channel;
    af_waiter waiter = af_waiter_make(comm->settings.crowded);
    int met = 0;
    while (af_meet_peers(channel, signature, eager_bytes, &met) == ALLFOLD_OK &&
           met < channel->size && waiter.spins)
        af_wait(&waiter, nullptr);
    return AF_LIKELY(met == channel->size) ? ALLFOLD_OK
                                           : af_quick_wait(comm, signature->headline, met);
}

AF_INLINE allfold_status af_quick_fold(allfold_comm *comm, const af_quick *q,
                                       const af_signature *signature) {
    const af_channel *channel = &comm->lanes[0]->channel;
    const void **parts = comm->lanes[0]->sources;
    void *out = q->call.out;
    for (int peer = 0; peer < q->size; peer++)
        parts[peer] = af_quick_part(q, channel, peer);
    parts[q->rank] = (const char *)q->call.in + q->in_at;
    af_fold fold;
    af_fold_set(&fold, comm->settings.isa, q->call.type, q->call.op, q->call.type, q->size);

    af_fpmode callers = af_fpmode_enter();
    allfold_status status = af_quick_meet(comm, signature, af_eager_bytes(q->offered, false));
    for (int peer = 0; q->bytes > AF_SHORT_BYTES && peer < q->size; peer++)
        if (peer != q->rank)
            af_fetch_carried(channel, parts[peer], q->bytes);
    if (status == ALLFOLD_OK)
        af_fold_run(&fold, &(af_pass){parts, &out, q->size, 1, .count = q->call.count});
    af_fpmode_leave(callers);
    return status;
}

AF_INLINE allfold_status af_quick_move(allfold_comm *comm, const af_quick *q,
                                       const af_signature *signature) {
    const af_channel *channel = &comm->lanes[0]->channel;
    char *out = q->call.out;
    if (q->gives)
        af_move((const char *)q->call.in + q->in_at, &(void *){out + q->out_at}, 1, q->bytes);
    AF_TRY(af_quick_meet(comm, signature, af_eager_bytes(q->offered, false)));
    for (int peer = 0; peer < q->size; peer++)
        if (peer != q->rank && (!q->shape.root_in || peer == q->call.root))
            af_copy(out + (q->shape.parted_out ? peer * q->bytes : 0),
                    af_quick_part(q, channel, peer), q->bytes);
    return ALLFOLD_OK;
}

/* Returns false, having done nothing, if the call is not for this path. `comm` is usable. */
AF_INLINE bool af_quick_run(allfold_comm *comm, af_plain_call call, allfold_status *status) {
    const af_settings *settings = &comm->settings;
    if (settings->log || comm->relay || af_observe(&comm->queued) ||
        !af_quick_is_valid(call, comm->roster.size))
        return false;
    const af_quick q = af_quick_make(call, comm->roster.rank, comm->roster.size);
    const af_algorithm algorithm =
        af_algorithm_for(call.kind, q.size, q.bytes, settings->algorithm, settings->crowded);
    if (!af_is_carried(algorithm, q.offered) || !af_quick_buffers_fit(&q))
        return false;

    af_channel *channel = &comm->lanes[0]->channel;
    const af_signature signature = af_quick_signature(&q, algorithm);
    channel->sequence++;
    af_quick_offer(&q, af_carriage(channel, q.rank, q.offered, false));
    af_announce(channel, af_notice_of(channel, q.rank), &signature, 0);
    *status = !q.gets           ? af_quick_meet(comm, &signature, 0)
              : q.shape.reduces ? af_quick_fold(comm, &q, &signature)
                                : af_quick_move(comm, &q, &signature);
    if (AF_LIKELY(*status == ALLFOLD_OK))
        af_channel_finish(channel, 0, false);
    af_count_call(&comm->roster, call.kind);
    return true;
}
