#include "placement.h"

#include <stdio.h>
#include <stdlib.h>

#include "tool.h"

#ifdef HAVE_HWLOC

#include <hwloc.h>

const bool placement_is_possible = true;

/* The usable CPUs that are nearest to one memory. */
typedef struct node {
    hwloc_bitmap_t cpus;
    int units; /* cores, or hardware threads if there are too few cores */
    int ranks;
} node;

struct placement {
    hwloc_topology_t topology;
    hwloc_obj_type_t unit;
    node *nodes;
    int node_count, ranks;
    hwloc_bitmap_t shares[];
};

static void *checked(void *memory) {
    if (!memory) {
        complain("out of memory");
        exit(1);
    }
    return memory;
}

static bool load(hwloc_topology_t *topology) {
    if (hwloc_topology_init(topology) != 0)
        return false;
    hwloc_topology_set_all_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(*topology, HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    if (hwloc_topology_load(*topology) != 0) {
        hwloc_topology_destroy(*topology);
        return false;
    }
    hwloc_bitmap_t allowed = checked(hwloc_bitmap_alloc());
    if (hwloc_get_cpubind(*topology, allowed, HWLOC_CPUBIND_PROCESS) == 0)
        hwloc_topology_restrict(*topology, allowed, 0);
    hwloc_bitmap_free(allowed);
    return true;
}

/* Some memories have no CPUs, or the same as another. */
static void find_nodes(placement *p) {
    const int memories = hwloc_get_nbobjs_by_type(p->topology, HWLOC_OBJ_NUMANODE);
    p->nodes = checked(calloc(memories > 0 ? memories + 1 : 1, sizeof *p->nodes));
    hwloc_bitmap_t left = checked(hwloc_bitmap_dup(hwloc_get_root_obj(p->topology)->cpuset));
    for (hwloc_obj_t memory = nullptr; !hwloc_bitmap_iszero(left);) {
        memory = hwloc_get_next_obj_by_type(p->topology, HWLOC_OBJ_NUMANODE, memory);
        if (memory && !hwloc_bitmap_intersects(memory->cpuset, left))
            continue;
        node *n = &p->nodes[p->node_count++];
        n->cpus = checked(hwloc_bitmap_dup(left));
        if (memory)
            hwloc_bitmap_and(n->cpus, n->cpus, memory->cpuset);
        n->units = hwloc_get_nbobjs_inside_cpuset_by_type(p->topology, n->cpus, p->unit);
        hwloc_bitmap_andnot(left, left, n->cpus);
    }
    hwloc_bitmap_free(left);
}

/* Each rank in turn goes where it would get most. Returns the smallest share, in whole units. */
static int deal_ranks(placement *p) {
    int share = 0;
    for (int rank = 0; rank < p->ranks; rank++) {
        node *best = p->nodes;
        for (node *n = p->nodes; n < p->nodes + p->node_count; n++)
            if ((long)n->units * (best->ranks + 1) > (long)best->units * (n->ranks + 1))
                best = n;
        share = best->units / ++best->ranks;
    }
    return share;
}

static void add_units(const placement *p, hwloc_bitmap_t share, const node *n, int first,
                      int count) {
    hwloc_obj_t unit = nullptr;
    for (int i = 0; i < first + count; i++) {
        unit = hwloc_get_next_obj_inside_cpuset_by_type(p->topology, n->cpus, p->unit, unit);
        if (i >= first)
            hwloc_bitmap_or(share, share, unit->cpuset);
    }
}

/* Ranks that outnumber the CPUs share their whole node, where the kernel balances them. */
static void share_within_nodes(placement *p, int share) {
    hwloc_bitmap_t *next = p->shares;
    for (const node *n = p->nodes; n < p->nodes + p->node_count; n++)
        for (int i = 0; i < n->ranks; i++)
            add_units(p, *next++, n, i * share, share ? share : n->units);
}

/* With twice as many nodes as ranks or more, a rank may get several whole ones. Returns the
 * smallest share, and hands the shares out if `commit`. */
static int share_whole_nodes(placement *p, bool commit) {
    const int each = p->node_count / p->ranks;
    int smallest = 0;
    for (int rank = 0; rank < p->ranks; rank++) {
        int units = 0;
        for (int i = rank * each; i < (rank + 1) * each; i++) {
            units += p->nodes[i].units;
            if (commit)
                hwloc_bitmap_or(p->shares[rank], p->shares[rank], p->nodes[i].cpus);
        }
        smallest = rank == 0 || units < smallest ? units : smallest;
    }
    return smallest;
}

placement *placement_make(int ranks) {
    placement *p = checked(calloc(1, sizeof *p + ranks * sizeof(hwloc_bitmap_t)));
    if (!load(&p->topology)) {
        complain("hwloc cannot read this machine's layout: %m; try --bind none");
        free(p);
        return nullptr;
    }
    p->ranks = ranks;
    p->unit = hwloc_get_nbobjs_by_type(p->topology, HWLOC_OBJ_CORE) >= ranks ? HWLOC_OBJ_CORE
                                                                             : HWLOC_OBJ_PU;
    for (int rank = 0; rank < ranks; rank++)
        p->shares[rank] = checked(hwloc_bitmap_alloc());
    find_nodes(p);
    int share = deal_ranks(p);
    if (share_whole_nodes(p, false) > share)
        share_whole_nodes(p, true);
    else
        share_within_nodes(p, share);
    return p;
}

void placement_free(placement *p) {
    if (!p)
        return;
    for (int rank = 0; rank < p->ranks; rank++)
        hwloc_bitmap_free(p->shares[rank]);
    for (int i = 0; i < p->node_count; i++)
        hwloc_bitmap_free(p->nodes[i].cpus);
    hwloc_topology_destroy(p->topology);
    free(p->nodes);
    free(p);
}

void placement_print(const placement *p) {
    for (int rank = 0; rank < p->ranks; rank++) {
        char *list = nullptr;
        hwloc_bitmap_list_asprintf(&list, p->shares[rank]);
        printf("rank %d: cpus %s\n", rank, (char *)checked(list));
        free(list);
    }
}

bool placement_bind(const placement *p, int rank) {
    if (hwloc_set_cpubind(p->topology, p->shares[rank], HWLOC_CPUBIND_PROCESS) == 0)
        return true;
    complain("cannot bind rank %d to its CPUs: %m; try --bind none", rank);
    return false;
}

void placement_print_machine(void) {
    placement *p = placement_make(1);
    if (p)
        printf("cores:            %d, on %d NUMA node%s\n",
               hwloc_get_nbobjs_by_type(p->topology, p->unit), p->node_count,
               p->node_count == 1 ? "" : "s");
    placement_free(p);
}

#else

const bool placement_is_possible = false;

placement *placement_make(int ranks) {
    complain("binding %d ranks to cores needs hwloc, which this build lacks: "
             "install libhwloc-dev and build again",
             ranks);
    return nullptr;
}

void placement_free(placement *) {}

void placement_print(const placement *) {}

bool placement_bind(const placement *, int) {
    return false;
}

void placement_print_machine(void) {
    puts("cores:            unknown, since this build lacks hwloc");
}

#endif
