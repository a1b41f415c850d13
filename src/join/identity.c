#include "join/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/process.h"
#include "join/arena.h"
#include "join/door.h"

allfold_status af_check_size(int size) {
    if (size < 1 || size > AF_MOST_RANKS)
        return af_bad_argument("size is %d, but a job can have 1 to %d ranks", size, AF_MOST_RANKS);
    return ALLFOLD_OK;
}

/* ---- The job's name. Each hash function returns whether it found anything to add. ---------- */

static bool hash_variables(uint64_t *hash, const char *const *names, size_t count) {
    bool is_any_set = false;
    for (size_t i = 0; i < count && names[i]; i++) {
        const char *value = getenv(names[i]);
        *hash = af_hash_text(*hash, value ? value : "");
        is_any_set |= value && *value;
    }
    return is_any_set;
}

static int read_fd_variable(const char *name) {
    int fd = -1;
    return af_setting_integer(name, &fd) == ALLFOLD_OK ? fd : -1;
}

/* MPICH's launcher names no job, and asking it by PMI would oblige this process to finalize. But
 * one proxy on each host holds the other end of each rank's socket. Its pid is 0 if it is in an
 * outer PID namespace. */
static pid_t get_proxy_pid(void) {
    struct ucred proxy = {};
    getsockopt(read_fd_variable("PMI_FD"), SOL_SOCKET, SO_PEERCRED, &proxy,
               &(socklen_t){sizeof proxy});
    return proxy.pid;
}

/* A pid is unique only in its namespace. The ranks also inherit the proxy's control socket. */
static bool hash_local_proxy(uint64_t *hash) {
    const pid_t pid = get_proxy_pid();
    struct stat file = {};
    if (pid > 0)
        stat("/proc/self/ns/pid", &file);
    else if (fstat(read_fd_variable("HYDI_CONTROL_FD"), &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    *hash = af_scramble(af_scramble(*hash + pid) + file.st_ino);
    return true;
}

/* The proxies of all hosts are started with the address of their mpiexec. */
static bool hash_proxy_arguments(uint64_t *hash) {
    af_process_strings arguments = af_read_process_strings(get_proxy_pid(), "cmdline");
    const char *address = af_find_option(&arguments, "--control-port");
    const char *group = af_find_option(&arguments, "--pgid");
    const bool is_found = address && group;
    if (is_found)
        *hash = af_hash_text(af_hash_text(*hash, address), group);
    free(arguments.data);
    return is_found;
}

static allfold_status name_job(af_identity *identity, const af_launcher *l) {
    char user_name[AF_SETTING_BYTES] = "";
    bool is_unique = af_setting_text(AF_JOB_VARIABLE, user_name);
    uint64_t hash = af_hash_text(af_hash_text(0, l->name), user_name);
    is_unique |= hash_variables(&hash, l->job, AF_LENGTH(l->job));
    if (!identity->spread)
        hash_variables(&hash, l->local_job, AF_LENGTH(l->local_job));
    if (l->kind == AF_LAUNCHER_HYDRA && !is_unique)
        is_unique = identity->spread ? hash_proxy_arguments(&hash) : hash_local_proxy(&hash);
    if (!is_unique && identity->size > 1)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "%s is %d, as under %s, but nothing tells this job from others: "
                       "set " AF_JOB_VARIABLE " to a name of its own%s",
                       l->size, identity->size, l->name,
                       identity->spread ? ", and set ALLFOLD_JOIN" : "");
    snprintf(identity->job, sizeof identity->job, "%s-%016" PRIx64, l->name, hash);
    return ALLFOLD_OK;
}

/* ---- Rank and size ------------------------------------------------------------------------- */

static allfold_status read_rank_and_size(af_identity *identity, const af_launcher *l) {
    if (!l->size && l->kind != AF_LAUNCHER_PMIX)
        return af_fail(
            ALLFOLD_ERROR_UNSUPPORTED,
            "%s is set, as under %s, which does not tell the number of ranks: set " AF_JOB_VARIABLE
            ", " AF_RANK_VARIABLE " and " AF_SIZE_VARIABLE,
            l->rank, l->name);
    identity->rank = -1;
    identity->size = 0;
    AF_TRY(af_setting_integer(l->rank, &identity->rank));
    if (!l->size)
        return ALLFOLD_OK;
    AF_TRY(af_setting_integer(l->size, &identity->size));
    if (identity->rank < 0 && identity->size > 1)
        return af_bad_argument("%s is set, as under %s, but %s is not", l->size, l->name, l->rank);
    identity->rank = identity->rank < 0 ? 0 : identity->rank;
    return af_check_size(identity->size);
}

static allfold_status ask_launcher(af_identity *identity) {
    const af_launcher *l;
    AF_TRY(af_find_launcher(&l));
    if (!l)
        return ALLFOLD_OK;
    identity->launcher = l->name;
    AF_TRY(read_rank_and_size(identity, l));
    if (l->kind == AF_LAUNCHER_ALLFOLD) {
        af_setting_text(AF_JOB_VARIABLE, identity->job);
        return ALLFOLD_OK;
    }
    int local_size = -1, hosts = 0, pmix_rank = -1;
    if (l->local_size)
        AF_TRY(af_setting_integer(l->local_size, &local_size));
    if (l->hosts)
        AF_TRY(af_setting_integer(l->hosts, &hosts));
    if (l->may_have_pmix)
        AF_TRY(af_setting_integer("PMIX_RANK", &pmix_rank));
    identity->spread = local_size != identity->size && hosts != 1;
    identity->has_pmix = pmix_rank == identity->rank && getenv("PMIX_NAMESPACE");
    return name_job(identity, l);
}

allfold_status af_identify(af_identity *identity, const allfold_config *config) {
    *identity =
        (af_identity){.size = 1, .name = config->name, .global_ranks = config->global_ranks};
    if (config->job || config->exchange) {
        AF_TRY(af_check_size(config->size));
        snprintf(identity->job, sizeof identity->job, "%s", config->job ? config->job : "");
        identity->rank = config->rank;
        identity->size = config->size;
    } else if (config->rank || config->size) {
        return af_bad_argument("the config has a rank or a size, but no job or exchange");
    } else {
        AF_TRY(ask_launcher(identity));
    }
    if (strlen(identity->job) > AF_LONGEST_JOB)
        return af_bad_argument("the job's name is longer than %d bytes", AF_LONGEST_JOB);
    if (identity->rank < 0 || (identity->size && identity->rank >= identity->size))
        return af_bad_argument("rank is %d, but size is %d", identity->rank, identity->size);
    return ALLFOLD_OK;
}

/* ---- Child programs ------------------------------------------------------------------------ */

/* A forked child inherits `claimed_key` without the mark, and a new program has neither. */
static allfold_status claim_launcher_rank(const af_identity *identity) {
    static af_descriptor mark;
    static _Atomic uint64_t claimed_key;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const uint64_t key = af_hash_text(identity->rank, identity->job);
    bool is_taken = false;
    if (claimed_key == key)
        return ALLFOLD_OK;
    af_fork_watch();
    pthread_mutex_lock(&lock);
    allfold_status status = ALLFOLD_OK;
    if (claimed_key != key) {
        af_descriptor_close(&mark);
        status = af_set_rank_mark(&mark, key, &is_taken);
        claimed_key = status == ALLFOLD_OK ? key : 0;
    }
    pthread_mutex_unlock(&lock);
    if (!is_taken)
        return status;
    return af_bad_argument(
        "another process is already rank %d of this job under %s. A program that a rank starts "
        "inherits the launcher's variables: start it with `allfold run`, or unset them",
        identity->rank, identity->launcher);
}

allfold_status af_claim_rank(const af_identity *identity) {
    if (identity->launcher)
        return claim_launcher_rank(identity);
    /* A binding passes the launcher's numbers in the config, where a second claim is no error. */
    af_identity launched;
    if (!*identity->job && af_identify(&launched, &(allfold_config){}) == ALLFOLD_OK &&
        launched.launcher && launched.rank == identity->rank &&
        (!launched.size || launched.size == identity->size))
        claim_launcher_rank(&launched);
    return ALLFOLD_OK;
}
