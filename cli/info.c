#include <stdio.h>
#include <string.h>

#include "base/cores.h"
#include "fold/isa.h"
#include "link/line.h"
#include "placement.h"
#include "tool.h"

static const char help[] =
    "Usage: allfold info\n"
    "Show the version, the instruction set in use (ALLFOLD_ISA picks another), the cores\n"
    "and CPUs that this process may use, and which links and devices can be loaded.\n";

static void print_link(const char *name, allfold_status loaded) {
    printf("%-18s%s%s\n", name, loaded ? "no: " : "yes", loaded ? allfold_last_error() : "");
}

static void print_devices(const char *driver) {
    allfold_device *device;
    char name[32];
    int count = 0;
    printf("%s:%*s", driver, 17 - (int)strlen(driver), "");
    for (; snprintf(name, sizeof name, "%s:%d", driver, count) &&
           allfold_device_open(&device, name) == ALLFOLD_OK;
         count++)
        printf("%s%s", count ? ", " : "", allfold_device_name(device));
    printf("%s%s\n", count ? "" : "no: ", count ? "" : allfold_last_error());
}

int command_info(int argc, char **argv) {
    if (argc > 1) {
        if (strcmp(argv[1], "--help") != 0 && strcmp(argv[1], "-h") != 0)
            usage_error("info takes no arguments");
        fputs(help, stdout);
        return 0;
    }
    const af_isa *chosen, *sets[AF_MOST_ISAS];
    if (af_isa_choose(&chosen) != ALLFOLD_OK) {
        complain("%s", allfold_last_error());
        return 1;
    }
    printf("version:          %s\n", allfold_version());
    printf("instruction set:  %s (this CPU has:", chosen->name);
    for (int i = 0, count = af_isa_list(sets); i < count; i++)
        printf(" %s", sets[i]->name);
    puts(")");

    placement_print_machine();
    af_cores cores = {};
    af_cores_add_self(&cores);
    printf("usable CPUs:      %d", af_cores_count(&cores));
    if (cores.quota)
        printf(" (the cgroup's quota is %d)", cores.quota);
    puts("\nshm:              yes");
    print_link("tcp:", af_handshake_load());
    print_link("ucx:", af_ucx_load());
    print_devices("cuda");
    print_devices("opencl");
    return 0;
}
