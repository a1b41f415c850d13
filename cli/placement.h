/* Which CPUs each local rank gets. hwloc describes the machine, so HWLOC_SYNTHETIC can stand in for
 * it. */
#pragma once

typedef struct placement placement;

/* Whether this build has hwloc. If not, ranks are free unless the user asks otherwise. */
extern const bool placement_is_possible;

/* Shares out the CPUs that this process may use. Complains and returns nullptr if it cannot. */
placement *placement_make(int ranks);
void placement_free(placement *p);

/* Prints a line for each rank. */
void placement_print(const placement *p);

/* Binds the calling process, or complains. */
bool placement_bind(const placement *p, int rank);

/* Prints the lines of `allfold info` about the machine. */
void placement_print_machine(void);
