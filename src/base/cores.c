#include "base/cores.h"

#include <sched.h>

#include "base/cgroup.h"

static int tighter(int quota, int other) {
    return !quota || (other && other < quota) ? other : quota;
}

void af_cores_add_self(af_cores *cores) {
    uint64_t mask[AF_LENGTH(cores->mask)] = {};
    sched_getaffinity(0, sizeof mask, (cpu_set_t *)mask);
    for (size_t i = 0; i < AF_LENGTH(mask); i++)
        if (mask[i])
            atomic_fetch_or(&cores->mask[i], mask[i]);

    int own = af_cgroup_quota(AF_CGROUP_MEMBERSHIP, AF_CGROUP_ROOT);
    int seen = atomic_load(&cores->quota);
    while (!atomic_compare_exchange_weak(&cores->quota, &seen, tighter(seen, own))) {
    }
}

int af_cores_count(const af_cores *cores) {
    int count = 0;
    for (size_t i = 0; i < AF_LENGTH(cores->mask); i++)
        count += __builtin_popcountll(atomic_load(&cores->mask[i]));
    return tighter(count, atomic_load(&cores->quota));
}
