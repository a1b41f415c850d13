/* Non-blocking calls. */
#include <string.h>

#include "api/run.h"
#include "exec/request.h"
#include "exec/service.h"
#include "prepare/streams.h"
#include "stream_ordered/task.h"

/* One allocation holds the request and all that it points to. */
typedef struct started {
    allfold_request request;
    af_job job;
    union {
        allfold_call call;
        af_error refusal;
    };
    uint64_t arrays[];
} started;

typedef struct array {
    const void **field;
    size_t bytes;
} array;

enum { ARRAYS = 6 };

/* Lists the arrays that a checked job uses, and returns their total size. */
static size_t list_arrays(const af_job *job, allfold_call *call, int size, array arrays[ARRAYS]) {
    const size_t table = size * sizeof(size_t);
    arrays[0] = (array){(const void **)&call->in_counts, job->in.counts ? table : 0};
    arrays[1] = (array){(const void **)&call->in_offsets, job->in.offsets ? table : 0};
    arrays[2] = (array){(const void **)&call->out_counts, job->out.counts ? table : 0};
    arrays[3] = (array){(const void **)&call->out_offsets, job->out.offsets ? table : 0};
    arrays[4] = (array){(const void **)&call->ins, call->ins ? call->inputs * sizeof(void *) : 0};
    arrays[5] =
        (array){(const void **)&call->outs,
                job->out.buffers == call->outs ? job->out.buffer_count * sizeof(void *) : 0};
    size_t bytes = 0;
    for (int i = 0; i < ARRAYS; i++)
        bytes += arrays[i].bytes;
    return bytes;
}

static allfold_status copy_collective(allfold_comm *comm, const allfold_call *call,
                                      started **made) {
    const af_context context = af_comm_context(comm);
    allfold_call copy = *call;
    array arrays[ARRAYS];
    size_t bytes = 0;
    if (call->thread || call->threads > 1)
        return af_bad_argument("allfold_start takes no threads");
    if (call->kind != ALLFOLD_BARRIER &&
        (call->in_counts || call->out_counts || call->ins || call->outs)) {
        af_job job; /* only a checked call tells which arrays may be read */
        AF_TRY(af_prepare(&job, call, &context));
        bytes = list_arrays(&job, &copy, context.size, arrays);
    }
    started *s = af_allocate(1, sizeof *s + bytes);
    if (!s)
        return ALLFOLD_ERROR_MEMORY;
    char *room = (char *)s->arrays;
    for (int i = 0; bytes && i < ARRAYS; room += arrays[i++].bytes) {
        if (arrays[i].bytes) {
            const void *original;
            memcpy(&original, arrays[i].field, sizeof original);
            memcpy(room, original, arrays[i].bytes);
            memcpy(arrays[i].field, &room, sizeof room);
        }
    }
    s->call = copy;
    *made = s;
    AF_TRY(af_prepare(&s->job, &s->call, &context));
    if (AF_LIKELY(!af_is_on_device(s->job.call)))
        return ALLFOLD_OK;
    const allfold_status status = af_begin_device_call(&s->job, comm, &context);
    return status == ALLFOLD_OK || status == ALLFOLD_ERROR_UNSUPPORTED
               ? status
               : af_fail_alone(comm, status);
}

/* As af_refuse, but the peers are told in the background. */
static allfold_status refuse_later(allfold_comm *comm, allfold_status status) {
    af_error error;
    af_error_save(&error, status);
    started *s = af_service_add(comm) == ALLFOLD_OK ? af_allocate(1, sizeof *s) : nullptr;
    if (!s)
        return af_refuse(comm, af_error_raise(&error));
    s->refusal = error;
    af_prepare_refusal(&s->job, &s->refusal);
    af_request_collective(&s->request, comm, &s->job, true);
    af_service_wake();
    return af_error_raise(&error);
}

allfold_status allfold_refuse(allfold_comm *comm, const char *reason) {
    AF_TRY(af_comm_check(comm));
    return refuse_later(comm, af_bad_argument("%s", reason ? reason : "reason is NULL"));
}

static allfold_status start_message(allfold_comm *comm, const allfold_call *call,
                                    allfold_request **request) {
    AF_TRY(af_check_message(call, comm->roster.size));
    AF_TRY(af_service_add(comm));
    *request = af_allocate_raw(sizeof **request);
    if (!*request)
        return ALLFOLD_ERROR_MEMORY;
    af_request_message(*request, comm, call);
    af_service_wake();
    return ALLFOLD_OK;
}

static allfold_status start_collective(allfold_comm *comm, const allfold_call *call,
                                       allfold_request **request) {
    started *s = nullptr;
    AF_TRY(af_service_add(comm));
    allfold_status status = copy_collective(comm, call, &s);
    if (status != ALLFOLD_OK) {
        free(s);
        return status;
    }
    *request = &s->request;
    af_request_collective(*request, comm, &s->job, false);
    af_service_wake();
    return ALLFOLD_OK;
}

allfold_status allfold_start(allfold_comm *comm, const allfold_call *call,
                             allfold_request **request) {
    if (request)
        *request = nullptr;
    AF_TRY(af_comm_check(comm));
    allfold_call copy;
    allfold_status status = af_read_call(&call, &copy);
    const bool is_message = status == ALLFOLD_OK && af_is_message(call);
    if (status == ALLFOLD_OK && !request)
        status = af_bad_argument("request is NULL");
    if (status == ALLFOLD_OK)
        status = (is_message ? start_message : start_collective)(comm, call, request);
    return status == ALLFOLD_OK || is_message || af_roster_failed(&comm->roster)
               ? status
               : refuse_later(comm, status);
}

static allfold_status finish(allfold_request **request) {
    allfold_status status = af_request_finish(*request);
    free(*request);
    *request = nullptr;
    return status;
}

static allfold_status check_request(const allfold_request *request) {
    return af_comm_is_own(request->comm) ? ALLFOLD_OK : af_comm_unusable(request->comm);
}

allfold_status allfold_on_success(allfold_request *request, void (*callback)(void *context),
                                  void *context) {
    if (!request || !callback)
        return af_bad_argument("%s is NULL", request ? "callback" : "request");
    AF_TRY(check_request(request));
    pthread_mutex_lock(&request->comm->lock);
    request->on_success = callback;
    request->success_context = context;
    if (af_peek(&request->ended) && request->status == ALLFOLD_OK)
        callback(context);
    pthread_mutex_unlock(&request->comm->lock);
    return ALLFOLD_OK;
}

allfold_status allfold_test(allfold_request **request, int *ended) {
    if (!request || !ended)
        return af_bad_argument("%s is NULL", request ? "ended" : "request");
    *ended = 1;
    if (!*request)
        return ALLFOLD_OK;
    AF_TRY(check_request(*request));
    af_request_poll(*request);
    *ended = af_observe(&(*request)->ended);
    return *ended ? finish(request) : ALLFOLD_OK;
}

allfold_status allfold_wait_any(allfold_request **requests, int count, int *index) {
    if (!index)
        return af_bad_argument("index is NULL");
    *index = -1;
    if (count < 0 || (count && !requests))
        return af_bad_argument("count is %d, and requests is %p", count, (void *)requests);
    bool any = false;
    for (int i = 0; i < count; i++) {
        if (requests[i])
            AF_TRY(check_request(requests[i]));
        any |= requests[i] != nullptr;
    }
    if (!any)
        return ALLFOLD_OK;
    *index = af_request_wait(requests, count);
    return finish(&requests[*index]);
}

allfold_status allfold_wait(allfold_request **request) {
    if (!request)
        return af_bad_argument("request is NULL");
    if (!*request)
        return ALLFOLD_OK;
    AF_TRY(check_request(*request));
    return finish(request);
}
