#include "join/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/process.h"

/* In order of precedence. */
static const af_launcher launchers[] = {
    {"allfold run", AF_RANK_VARIABLE, AF_SIZE_VARIABLE, .kind = AF_LAUNCHER_ALLFOLD,
     .job = {AF_JOB_VARIABLE}},
    {"torchrun", "RANK", "WORLD_SIZE", .local_size = "LOCAL_WORLD_SIZE", .kind = AF_LAUNCHER_TORCH,
     .job = {"TORCHELASTIC_RUN_ID", "MASTER_PORT", "MASTER_ADDR"},
     .local_job = {"TORCHELASTIC_RESTART_COUNT"}},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     .local_size = "OMPI_COMM_WORLD_LOCAL_SIZE", .may_have_pmix = true,
     .job = {"PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"},
     .local_job = {"PMIX_SERVER_URI2", "PMIX_SERVER_URI4"}},
    {"mpiexec", "PMI_RANK", "PMI_SIZE", .local_size = "MPI_LOCALNRANKS", .sign = "MPI_LOCALNRANKS",
     .kind = AF_LAUNCHER_HYDRA, .job = {"I_MPI_HYDRA_UUID"}},
    {"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", .hosts = "FLUX_JOB_NNODES", .may_have_pmix = true,
     .job = {"FLUX_JOB_ID"}, .local_job = {"FLUX_URI"}},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", .hosts = "SLURM_STEP_NUM_NODES",
     .may_have_pmix = true, .job = {"SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"a PMI launcher", "PMI_RANK", "PMI_SIZE", .job = {"PMI_JOBID", "PALS_APID"}},
    {"mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
     .local_size = "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"a PMIx launcher", "PMIX_RANK", .sign = "PMIX_NAMESPACE", .kind = AF_LAUNCHER_PMIX,
     .may_have_pmix = true, .job = {"PMIX_NAMESPACE"}},
    {"jsrun", "JSM_NAMESPACE_RANK", .size = "JSM_NAMESPACE_SIZE"},
    {"mpiexec -pmi-port", "PMI_ID", .sign = "PMI_PORT"},
    {"PALS", .rank = "PALS_RANKID"},
    {"aprun", .rank = "ALPS_APP_PE"},
    {"a PMI launcher", .rank = "PMI_RANK"},
};

enum { UNKNOWN_SIZE = -1 };

/* A launcher whose variables are set. */
typedef struct candidate {
    const af_launcher *launcher;
    int size;
    int depth; /* how many ancestors have the same variables; the inner launcher has fewer */
} candidate;

static bool is_set(const char *name) {
    return af_setting_text(name, (char[AF_SETTING_BYTES]){});
}

/* WORLD_SIZE=1 without torchrun is a default that scripts export, and says nothing of this launch.
 */
static allfold_status add_candidate(const af_launcher *l, candidate *candidates, int *count) {
    int size = UNKNOWN_SIZE;
    if (!is_set(l->size ? l->size : l->rank) || (l->sign && !is_set(l->sign)))
        return ALLFOLD_OK;
    if (l->size)
        AF_TRY(af_setting_integer(l->size, &size));
    if (l->kind != AF_LAUNCHER_TORCH || size != 1 || is_set("TORCHELASTIC_RUN_ID"))
        candidates[(*count)++] = (candidate){.launcher = l, .size = size};
    return ALLFOLD_OK;
}

static bool is_inherited(const af_process_strings *environment, const char *name) {
    const char *own_value = name ? getenv(name) : nullptr;
    if (!own_value)
        return true;
    const char *value = af_find_variable(environment, name);
    return value && strcmp(value, own_value) == 0;
}

static bool is_launcher_inherited(const af_process_strings *environment, const af_launcher *l) {
    bool all_inherited = is_inherited(environment, l->rank) && is_inherited(environment, l->size) &&
                         is_inherited(environment, l->sign);
    for (size_t i = 0; i < AF_LENGTH(l->job); i++)
        all_inherited &= is_inherited(environment, l->job[i]);
    return all_inherited;
}

/* An ancestor that cannot be read ends the walk, and leaves equal depths. */
static void measure_depths(candidate *candidates, int count) {
    pid_t pid = getppid();
    bool any_inherited = true;
    for (int depth = 0; pid > 0 && any_inherited; depth++, pid = af_get_parent_pid(pid)) {
        af_process_strings environment = af_read_process_strings(pid, "environ");
        any_inherited = false;
        for (candidate *c = candidates; c < candidates + count; c++) {
            if (c->depth == depth && is_launcher_inherited(&environment, c->launcher)) {
                c->depth++;
                any_inherited = true;
            }
        }
        free(environment.data);
    }
}

/* Most launchers also set the generic variables of PMI or PMIx, which then describe the same job.
 */
static bool is_redundant(const candidate *candidates, const candidate *generic) {
    for (const candidate *c = candidates; c < generic; c++)
        if (c->launcher->kind != AF_LAUNCHER_ALLFOLD && c->launcher->kind != AF_LAUNCHER_TORCH &&
            c->depth <= generic->depth)
            return true;
    return false;
}

/* Precedence decides, unless a launcher of several processes runs under the one that has it. */
static allfold_status choose_launcher(const candidate *candidates, int count,
                                      const af_launcher **launcher) {
    const candidate *chosen = candidates;
    for (const candidate *c = candidates + 1; c < candidates + count; c++) {
        if (c->size == 1 ||
            (c->size == UNKNOWN_SIZE && (chosen->size != 1 || is_redundant(candidates, c))))
            continue;
        if (c->depth < chosen->depth)
            chosen = c;
        else if (c->depth == chosen->depth && chosen->size == 1 &&
                 chosen->launcher->kind != AF_LAUNCHER_ALLFOLD)
            return af_bad_argument(
                "%s is 1, as under %s, but %s is set too, as under %s: unset the stale one",
                chosen->launcher->size, chosen->launcher->name,
                c->launcher->size ? c->launcher->size : c->launcher->rank, c->launcher->name);
    }
    *launcher = chosen->launcher;
    return ALLFOLD_OK;
}

allfold_status af_find_launcher(const af_launcher **launcher) {
    candidate candidates[AF_LENGTH(launchers)];
    int count = 0;
    *launcher = nullptr;
    for (const af_launcher *l = launchers; l < launchers + AF_LENGTH(launchers); l++)
        AF_TRY(add_candidate(l, candidates, &count));
    const bool has_rank = is_set(AF_RANK_VARIABLE), has_job = is_set(AF_JOB_VARIABLE);
    if (has_rank != is_set(AF_SIZE_VARIABLE) || (has_rank && !has_job) || (has_job && !count))
        return af_bad_argument("set all of " AF_JOB_VARIABLE ", " AF_RANK_VARIABLE
                               " and " AF_SIZE_VARIABLE ", or none");
    if (count > 1)
        measure_depths(candidates, count);
    return count ? choose_launcher(candidates, count, launcher) : ALLFOLD_OK;
}
