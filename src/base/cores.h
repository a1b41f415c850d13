/* How many cores a set of processes can use: the union of their affinity masks, capped by the
 * cgroup's quota. */
#pragma once

#include "base/atomic.h"
#include "base/common.h"

enum { AF_MOST_CPUS = 8192 };

/* Starts zeroed, and may lie in shared memory. */
typedef struct af_cores {
    _Atomic uint64_t mask[AF_MOST_CPUS / 64];
    _Atomic int quota; /* the smallest that was added, or 0 for none */
} af_cores;

void af_cores_add_self(af_cores *cores);
int af_cores_count(const af_cores *cores);
