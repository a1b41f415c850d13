/* What ucx_worker.c and ucx_stream.c share. */
#pragma once

#include <ucp/api/ucp.h>

#include "link/line.h"

/* clang-format off */
#define AF_UCP_CALLS(X) \
    X(get_version) X(config_read) X(config_modify) X(config_release) X(init_version) X(cleanup) \
    X(worker_create) X(worker_destroy) X(worker_get_address) X(worker_release_address) \
    X(worker_get_efd) X(worker_arm) X(worker_progress) X(worker_flush_nbx) \
    X(ep_create) X(ep_close_nbx) X(tag_send_nbx) X(tag_recv_nbx) X(tag_recv_request_test) \
    X(tag_probe_nb) X(tag_msg_recv_nbx) X(request_check_status) X(request_cancel) X(request_free)
/* clang-format on */
#define AF_UCP_FIELD(name) typeof(&ucp_##name) name; /* NOLINT(bugprone-macro-parentheses) */

extern struct af_ucp_calls {
    AF_UCP_CALLS(AF_UCP_FIELD)
    typeof(&ucs_status_string) status_string;
} af_ucp;

struct af_ucx {
    af_line *line;
    int events;
    uint64_t ticket;
    uint32_t address_bytes;
    ucp_address_t *address;
    LIST_ENTRY(af_ucx) link;

    pthread_mutex_t lock; /* guards the worker, and the state of its streams */
    ucp_worker_h worker;
    bool in_use; /* since the porter last looked */
};

/* Whether the request, which may also be nullptr or an error, is over. If so, it is set to nullptr.
 */
bool af_ucx_is_over(void **request, ucs_status_t *status);
