/* Blocking calls. */
#include "api/run.h"

#include "exec/request.h"
#include "prepare/streams.h"
#include "stream_ordered/task.h"

/* Collectives keep their order, so a blocking one starts after all that are in flight. */
static allfold_status await_turn(allfold_comm *comm) {
    if (AF_LIKELY(!af_observe(&comm->queued)))
        return ALLFOLD_OK;
    af_request_drain(comm);
    return af_comm_check(comm);
}

/* A collective with bad arguments still counts as a call. If all ranks refuse it, they stay in step
 * and the communicator lives. If only some do, the others get an error in place of a wait. */
allfold_status af_refuse(allfold_comm *comm, allfold_status status) {
    af_error error;
    af_job job;
    af_error_save(&error, status);
    af_prepare_refusal(&job, &error);
    if (await_turn(comm) == ALLFOLD_OK)
        af_course_run(comm, &job, 0, 1);
    return af_error_raise(&error);
}

allfold_status af_fail_alone(allfold_comm *comm, allfold_status status) {
    af_name_rank(af_get_own_global_rank(&comm->roster));
    return af_roster_fail(&comm->roster, status);
}

/* ---- Several threads ----------------------------------------------------------------------- */

typedef struct shared_call {
    allfold_comm *comm;
    const af_job *job;
    const af_error *refusal;
} shared_call;

static allfold_status run_share(void *context, int thread, int threads) {
    const shared_call *shared = context;
    if (shared->refusal->status != ALLFOLD_OK)
        return af_error_raise(shared->refusal);
    return thread < shared->job->lanes ? af_course_run(shared->comm, shared->job, thread, threads)
                                       : ALLFOLD_OK;
}

/* Neither peers nor the other threads must wait for a thread that never came. Any error but a
 * refusal means that, unless the communicator has failed already. */
static allfold_status after_teamwork(allfold_comm *comm, allfold_status status) {
    if (status == ALLFOLD_OK || status == ALLFOLD_ERROR_ARGUMENT ||
        status == ALLFOLD_ERROR_UNSUPPORTED)
        return status;
    status = af_fail_alone(comm, status);
    af_team_disband(comm->team);
    return status;
}

static allfold_status lead(allfold_comm *comm, const af_job *job, int threads,
                           allfold_status prepared) {
    af_error refusal;
    af_error_save(&refusal, prepared == ALLFOLD_OK ? await_turn(comm) : af_refuse(comm, prepared));
    shared_call shared = {comm, job, &refusal};
    const allfold_status status =
        af_team_lead(comm->team, threads, run_share, &shared, comm->settings.timeout);
    if (refusal.status == ALLFOLD_OK)
        af_count_call(&comm->roster, job->signature.headline.kind);
    return after_teamwork(comm, status);
}

static allfold_status check_team(const allfold_comm *comm, const allfold_call *call) {
    if (call->thread < 0 || call->thread >= call->threads)
        return af_bad_argument("thread is %d, but threads is %d", call->thread, call->threads);
    if (!comm->team || af_team_has_helpers(comm->team) || call->threads > af_team_size(comm->team))
        return af_bad_argument("threads is %d, which needs allfold_set_threads with as many "
                               "ALLFOLD_CALLER_THREADS first",
                               call->threads);
    return ALLFOLD_OK;
}

static allfold_status join_in(allfold_comm *comm, const allfold_call *call) {
    allfold_status status = check_team(comm, call);
    if (status != ALLFOLD_OK)
        return call->thread == 0 ? af_refuse(comm, status) : status;
    if (call->thread > 0)
        return after_teamwork(comm,
                              af_team_follow(comm->team, call->thread, comm->settings.timeout));
    af_job job;
    const af_context context = af_comm_context(comm);
    status = af_prepare(&job, call, &context);
    return lead(comm, &job, call->threads, status);
}

/* ---- One thread ---------------------------------------------------------------------------- */

static allfold_status run_prepared(allfold_comm *comm, const af_job *job) {
    if (job->lanes > 1 && comm->team && af_team_has_helpers(comm->team))
        return lead(comm, job, (int)af_min(job->lanes, af_team_size(comm->team)), ALLFOLD_OK);
    AF_TRY(await_turn(comm));
    return af_course_run(comm, job, 0, 1);
}

allfold_status af_run_labelled(allfold_comm *comm, int label, const allfold_call *call) {
    AF_TRY(af_comm_check(comm));
    af_job job;
    const af_context context = af_comm_context(comm);
    allfold_status status = af_prepare(&job, call, &context);
    if (AF_UNLIKELY(status != ALLFOLD_OK))
        return af_refuse(comm, status);
    job.signature.headline.kind = label;
    if (AF_UNLIKELY(af_is_on_device(job.call))) {
        AF_TRY(await_turn(comm));
        status = af_begin_device_call(&job, comm, &context);
        if (status == ALLFOLD_ERROR_UNSUPPORTED)
            return af_refuse(comm, status);
        return status == ALLFOLD_OK ? af_course_run(comm, &job, 0, 1) : af_fail_alone(comm, status);
    }
    return run_prepared(comm, &job);
}

allfold_status af_run_message(allfold_comm *comm, const allfold_call *call) {
    AF_TRY(af_comm_check(comm));
    AF_TRY(af_check_message(call, comm->roster.size));
    return af_request_run_message(comm, call);
}

allfold_status af_read_call(const allfold_call **call, allfold_call *copy) {
    if (!*call)
        return af_bad_argument("call is NULL");
    if (AF_LIKELY((*call)->struct_size == sizeof *copy))
        return ALLFOLD_OK;
    AF_TRY(af_read_struct(copy, sizeof *copy, *call, "allfold_call"));
    *call = copy;
    return ALLFOLD_OK;
}

static bool is_plain(const allfold_call *c) {
    return c->kind >= ALLFOLD_ALLREDUCE && c->kind <= ALLFOLD_BARRIER &&
           !(c->flags | c->out_type | c->inputs | c->outputs | c->element_size | c->in_strides.row |
             c->in_strides.column | c->out_strides.row | c->out_strides.column) &&
           !(c->ins || c->outs || c->accumulator || c->combine || c->in_counts || c->in_offsets ||
             c->out_counts || c->out_offsets || c->residual || c->weight || c->normed ||
             af_is_on_device(c));
}

allfold_status allfold_run(allfold_comm *comm, const allfold_call *call) {
    allfold_status status = af_comm_check(comm);
    if (status != ALLFOLD_OK) {
        if (af_comm_is_own(comm) && comm->team) /* threads that came earlier are waiting */
            af_team_disband(comm->team);
        return status;
    }
    allfold_call copy;
    if ((status = af_read_call(&call, &copy)) != ALLFOLD_OK)
        return af_refuse(comm, status);
    if (af_is_message(call))
        return af_run_message(comm, call);
    if (call->thread != 0 || call->threads < 0 || call->threads > 1)
        return join_in(comm, call);
    return is_plain(call) ? af_run_plain(comm, call) : af_run_labelled(comm, call->kind, call);
}

allfold_status af_gather_bytes(allfold_comm *comm, int label, const void *own, void *all,
                               size_t bytes) {
    return af_run_labelled(
        comm, label,
        &(allfold_call){
            .kind = ALLFOLD_ALLGATHER, .in = own, .out = all, .count = bytes, .type = ALLFOLD_U8});
}

allfold_status af_agree(allfold_comm *comm, int label, allfold_status status) {
    af_error error = {};
    if (status != ALLFOLD_OK)
        af_name_rank(af_get_own_global_rank(&comm->roster));
    af_error_save(&error, status);
    int32_t first = status == ALLFOLD_OK ? comm->roster.size : comm->roster.rank;
    AF_TRY(af_run_labelled(comm, label,
                           &(allfold_call){.kind = ALLFOLD_ALLREDUCE,
                                           .in = &first,
                                           .out = &first,
                                           .count = 1,
                                           .type = ALLFOLD_I32,
                                           .op = ALLFOLD_MIN}));
    if (first == comm->roster.size)
        return status;
    AF_TRY(af_run_labelled(comm, label,
                           &(allfold_call){.kind = ALLFOLD_BROADCAST,
                                           .in = &error,
                                           .out = &error,
                                           .count = sizeof error,
                                           .type = ALLFOLD_U8,
                                           .root = first}));
    return af_error_raise(&error);
}
