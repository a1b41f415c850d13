/* An all-gather through the launcher's PMIx server. The client library counts its users, so an MPI
 * library in the same process is not disturbed. */
#include "join/exchange.h"

#ifndef HAVE_PMIX

allfold_status af_exchange_by_pmix(af_exchange *exchange) {
    return af_fail(
        ALLFOLD_ERROR_UNSUPPORTED,
        "%s started ranks on several hosts, but this build has no PMIx: set ALLFOLD_JOIN "
        "to a directory that they share",
        exchange->identity->launcher);
}

allfold_status af_query_pmix_size(af_identity *) {
    return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                   "PMIX_RANK is set, but this build has no PMIx to ask for the number of ranks: "
                   "set " AF_JOB_VARIABLE ", " AF_RANK_VARIABLE " and " AF_SIZE_VARIABLE);
}

void af_disconnect_pmix(void) {}

#else

#include <pmix.h>
#include <stdio.h>

#include "base/library.h"
#include "base/wait.h"

static struct {
    typeof(&PMIx_Init) Init;
    typeof(&PMIx_Finalize) Finalize;
    typeof(&PMIx_Put) Put;
    typeof(&PMIx_Commit) Commit;
    typeof(&PMIx_Fence_nb) Fence_nb;
    typeof(&PMIx_Get) Get;
    typeof(&PMIx_Error_string) Error_string;
} pmix;

#define SYMBOL(name) {"PMIx_" #name, &pmix.name}
static af_library library = {
    "joining through the launcher needs PMIx; ALLFOLD_JOIN names a shared directory instead",
    (const char *const[]){"libpmix.so.2", nullptr},
    (const af_symbol[]){SYMBOL(Init),
                        SYMBOL(Finalize),
                        SYMBOL(Put),
                        SYMBOL(Commit),
                        SYMBOL(Fence_nb),
                        SYMBOL(Get),
                        SYMBOL(Error_string),
                        {}},
    .loaded = false};

/* Static, since a fence that timed out may end at any later time. */
static struct {
    pmix_proc_t self;
    pmix_info_t collect;
    int gathers; /* keeps the keys of successive start-ups apart */
    _Atomic int fences;
    pmix_status_t outcome;
    af_bell bell;
} client;

static allfold_status check(const char *call, pmix_status_t status) {
    if (status == PMIX_SUCCESS)
        return ALLFOLD_OK;
    return af_fail(ALLFOLD_ERROR_PEER, "PMIx_%s failed: %s", call, pmix.Error_string(status));
}

static void fence_ended(pmix_status_t status, void *) {
    client.outcome = status;
    atomic_fetch_add(&client.fences, 1);
    af_bell_ring(&client.bell);
}

static allfold_status fence(int rank, int64_t timeout) {
    const int before = atomic_load(&client.fences);
    const pmix_status_t status =
        pmix.Fence_nb(nullptr, 0, &client.collect, 1, fence_ended, nullptr);
    if (status == PMIX_OPERATION_SUCCEEDED)
        return ALLFOLD_OK;
    AF_TRY(check("Fence_nb", status));
    af_waiter waiter = af_waiter_make(true);
    while (atomic_load(&client.fences) == before) {
        AF_TRY(af_check_interrupt(rank));
        if (af_doze(&waiter, &client.bell) && af_waited(&waiter) >= timeout)
            return af_fail(ALLFOLD_ERROR_TIMEOUT,
                           "timed out after %g s waiting for all ranks to join through PMIx",
                           af_seconds(timeout));
    }
    return check("Fence_nb", client.outcome);
}

static allfold_status get(int rank, const char *key, char *data, size_t bytes) {
    pmix_proc_t peer = client.self;
    pmix_value_t *value;
    peer.rank = rank;
    AF_TRY(check("Get", pmix.Get(&peer, key, nullptr, 0, &value)));
    const bool is_bytes = value->type == PMIX_BYTE_OBJECT;
    const bool fits = is_bytes && value->data.bo.size == bytes;
    if (fits)
        memcpy(data, value->data.bo.bytes, bytes);
    free(is_bytes ? value->data.bo.bytes : nullptr);
    free(value);
    return fits ? ALLFOLD_OK
                : af_fail(ALLFOLD_ERROR_MISMATCH, "rank %d runs another version of Allfold", rank);
}

static allfold_status gather(af_exchange *exchange, const void *own, void *all, size_t bytes) {
    pmix_key_t key;
    pmix_value_t value = {PMIX_BYTE_OBJECT, .data.bo = {(char *)own, bytes}};
    snprintf(key, sizeof key, "allfold.%d", client.gathers++);
    AF_TRY(check("Put", pmix.Put(PMIX_GLOBAL, key, &value)));
    AF_TRY(check("Commit", pmix.Commit()));
    AF_TRY(fence(exchange->identity->rank, exchange->timeout));
    for (int rank = 0; rank < exchange->identity->size; rank++)
        AF_TRY(get(rank, key, (char *)all + rank * bytes, bytes));
    return ALLFOLD_OK;
}

void af_disconnect_pmix(void) {
    pmix.Finalize(nullptr, 0);
}

static void finalize(af_exchange *, bool) {
    af_disconnect_pmix();
}

static allfold_status connect_client(void) {
    AF_TRY(af_library_load(&library));
    return check("Init", pmix.Init(&client.self, nullptr, 0));
}

static allfold_status get_job_size(int *size) {
    pmix_proc_t job = client.self;
    pmix_value_t *value;
    job.rank = PMIX_RANK_WILDCARD;
    AF_TRY(check("Get", pmix.Get(&job, PMIX_JOB_SIZE, nullptr, 0, &value)));
    *size = value->type == PMIX_UINT32 ? (int)value->data.uint32 : 0;
    free(value);
    return af_check_size(*size);
}

allfold_status af_query_pmix_size(af_identity *identity) {
    allfold_status status = connect_client();
    if (status == ALLFOLD_OK && (status = get_job_size(&identity->size)) != ALLFOLD_OK)
        af_disconnect_pmix();
    if (status != ALLFOLD_OK)
        af_set_message("PMIX_RANK is set, but the number of ranks is unknown: %s",
                       allfold_last_error());
    return status;
}

allfold_status af_exchange_by_pmix(af_exchange *exchange) {
    AF_TRY(connect_client());
    client.collect = (pmix_info_t){PMIX_COLLECT_DATA, .value = {PMIX_BOOL, .data.flag = true}};
    exchange->gather = gather;
    exchange->close = finalize;
    return ALLFOLD_OK;
}

#endif
