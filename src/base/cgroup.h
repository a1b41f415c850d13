/* The limits of the cgroups that the file `membership` lists and of their parents, under the mount
 * point `root`. Both versions of the interface are read. */
#pragma once

#include <stddef.h>

#define AF_CGROUP_MEMBERSHIP "/proc/self/cgroup"
#define AF_CGROUP_ROOT "/sys/fs/cgroup"

/* The CPU quota in whole cores. 0 means none. */
int af_cgroup_quota(const char *membership, const char *root);

/* The bytes that can still be charged, counting the file cache as free. SIZE_MAX means no limit. */
size_t af_get_cgroup_free_memory(const char *membership, const char *root);
