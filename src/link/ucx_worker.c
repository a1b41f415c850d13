/* UCX's library, its context, and a worker for each communicator.
 *
 * A send that is complete may still have bytes in the worker, and a peer may need a reply from it
 * after this rank's call has returned. Flushing after each call would wait for the peer's next one.
 * So the porter tends idle workers, and they are flushed when they or the process end.
 */
#include "link/line.h"

#ifndef HAVE_UCX

allfold_status af_ucx_load(void) {
    return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "the UCX link is not in this build");
}

allfold_status af_ucx_create(af_ucx **, af_line *) {
    return af_ucx_load();
}

void af_ucx_destroy(af_ucx *) {}

void af_ucx_flush(af_ucx *) {}

af_stream *af_ucx_open(af_ucx *, int, af_stream *) {
    af_ucx_load();
    return nullptr;
}

#else

#include <string.h>

#include "base/library.h"
#include "link/ucx.h"

struct af_ucp_calls af_ucp;

#define SYMBOL(name) {"ucp_" #name, &af_ucp.name},
static af_library library = {
    "the UCX link needs its library", (const char *const[]){"libucp.so.0", nullptr},
    (const af_symbol[]){AF_UCP_CALLS(SYMBOL){"ucs_status_string", &af_ucp.status_string}, {}},
    .loaded = false};

/* Finding the devices is slow, so a process's workers share one context. */
static struct {
    pthread_mutex_t lock;
    ucp_context_h context;
    LIST_HEAD(, af_ucx) workers;
    unsigned fork_depth;
    bool flushes_at_exit;
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static allfold_status check(const char *action, ucs_status_t status) {
    if (status == UCS_OK)
        return ALLFOLD_OK;
    return af_fail(ALLFOLD_ERROR_SYSTEM, "cannot %s: %s", action, af_ucp.status_string(status));
}

allfold_status af_ucx_load(void) {
    return af_library_load(&library);
}

bool af_ucx_is_over(void **request, ucs_status_t *status) {
    const bool is_real = UCS_PTR_IS_PTR(*request);
    *status = is_real ? af_ucp.request_check_status(*request) : UCS_PTR_STATUS(*request);
    if (*status == UCS_INPROGRESS)
        return false;
    if (is_real)
        af_ucp.request_free(*request);
    *request = nullptr;
    return true;
}

/* A peer that has all it needs may be gone, so errors mean nothing here. */
void af_ucx_flush(af_ucx *u) {
    if (!u || !u->worker)
        return;
    ucs_status_t status;
    pthread_mutex_lock(&u->lock);
    void *flush = af_ucp.worker_flush_nbx(u->worker, &(ucp_request_param_t){});
    for (const int64_t began = af_now();
         !af_ucx_is_over(&flush, &status) && af_now() - began < AF_SECOND;)
        if (!af_ucp.worker_progress(u->worker))
            af_pause(100 * AF_MICROSECOND);
    if (flush)
        af_ucp.request_free(flush);
    pthread_mutex_unlock(&u->lock);
}

static void flush_all(void) {
    if (shared.fork_depth != af_fork_depth)
        return;
    pthread_mutex_lock(&shared.lock);
    for (af_ucx *u = LIST_FIRST(&shared.workers); u; u = LIST_NEXT(u, link))
        af_ucx_flush(u);
    pthread_mutex_unlock(&shared.lock);
}

static void tend(void *ucx) {
    af_ucx *u = ucx;
    if (pthread_mutex_trylock(&u->lock) != 0)
        return;
    bool moved = false;
    while (!u->in_use && af_ucp.worker_progress(u->worker))
        moved = true;
    u->in_use = false;
    pthread_mutex_unlock(&u->lock);
    if (moved)
        af_line_ring(u->line);
}

/* UCX warns about a setting that no open transport takes, and later releases name this one
 * differently. The name of an RDMA device ends in ":port". */
static bool accepts_tcp_setting(void) {
    unsigned major, minor, patch;
    af_ucp.get_version(&major, &minor, &patch);
    const char *transports = getenv("UCX_TLS"), *devices = getenv("UCX_NET_DEVICES");
    return major == 1 && minor == 13 && (!transports || strstr(transports, "tcp")) &&
           !(devices && strchr(devices, ':'));
}

/* UCX 1.13 can abort the process when a peer dies during a rendezvous or a blocking TCP connect. */
static allfold_status make_context(void) {
    const ucp_params_t wishes = {UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                 UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP, .mt_workers_shared = 1};
    shared.fork_depth = af_fork_depth;
    if (!shared.flushes_at_exit)
        shared.flushes_at_exit = atexit(flush_all) == 0;
    ucp_config_t *config;
    AF_TRY(check("read UCX's settings", af_ucp.config_read(nullptr, nullptr, &config)));
    ucs_status_t status = af_ucp.config_modify(config, "RNDV_THRESH", "inf");
    if (status == UCS_OK && accepts_tcp_setting())
        status = af_ucp.config_modify(config, "CONN_NB", "y");
    if (status == UCS_OK)
        status =
            af_ucp.init_version(UCP_API_MAJOR, UCP_API_MINOR, &wishes, config, &shared.context);
    af_ucp.config_release(config);
    return check("start UCX", status);
}

static allfold_status make_worker(af_ucx *u) {
    const ucp_worker_params_t wishes = {UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    size_t bytes;
    AF_TRY(check("make a UCX worker", af_ucp.worker_create(shared.context, &wishes, &u->worker)));
    AF_TRY(check("watch a UCX worker", af_ucp.worker_get_efd(u->worker, &u->events)));
    AF_TRY(check("get a UCX address", af_ucp.worker_get_address(u->worker, &u->address, &bytes)));
    u->address_bytes = bytes;
    return ALLFOLD_OK;
}

allfold_status af_ucx_create(af_ucx **ucx, af_line *line) {
    af_ucx *u = af_allocate(1, sizeof *u);
    if (!u)
        return ALLFOLD_ERROR_MEMORY;
    *u = (af_ucx){line, .lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_mutex_lock(&shared.lock);
    if (shared.fork_depth != af_fork_depth) /* those are a parent's */
        LIST_INIT(&shared.workers);
    af_begin_descriptor_reservation(); /* a worker may open a socket at any time */
    allfold_status status = LIST_EMPTY(&shared.workers) ? make_context() : ALLFOLD_OK;
    if (status == ALLFOLD_OK) {
        *ucx = u;
        LIST_INSERT_HEAD(&shared.workers, u, link);
        status = make_worker(u);
    } else {
        free(u);
        af_end_descriptor_reservation();
    }
    pthread_mutex_unlock(&shared.lock);
    if (status == ALLFOLD_OK)
        af_line_set_chore(line, tend, u);
    return status;
}

/* After a failure there may be some, and UCX would print a warning for each. */
static void discard_messages(ucp_worker_h worker) {
    ucp_tag_recv_info_t info;
    for (ucp_tag_message_h message; (message = af_ucp.tag_probe_nb(worker, 0, 0, 1, &info));) {
        void *request =
            af_ucp.tag_msg_recv_nbx(worker, nullptr, 0, message, &(ucp_request_param_t){});
        if (UCS_PTR_IS_PTR(request))
            af_ucp.request_free(request);
    }
}

void af_ucx_destroy(af_ucx *u) {
    if (!u)
        return;
    af_line_set_chore(u->line, nullptr, nullptr);
    pthread_mutex_lock(&shared.lock);
    LIST_REMOVE(u, link);
    if (u->address)
        af_ucp.worker_release_address(u->worker, u->address);
    if (u->worker) {
        discard_messages(u->worker);
        af_ucp.worker_destroy(u->worker);
    }
    if (LIST_EMPTY(&shared.workers))
        af_ucp.cleanup(shared.context);
    af_end_descriptor_reservation();
    pthread_mutex_unlock(&shared.lock);
    free(u);
}

#endif
