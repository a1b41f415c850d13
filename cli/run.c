#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "join/arena.h"
#include "launch.h"
#include "tool.h"

static const char help[] =
    "Usage: allfold run -n N [OPTION]... -- COMMAND [ARGUMENT]...\n"
    "Start N ranks of COMMAND on this host. allfold_init finds them with no setting.\n"
    "\n"
    "  -n, --ranks N      the number of ranks\n"
    "      --bind cores   give each rank an equal share of the allowed cores, along\n"
    "                     NUMA boundaries (the default)\n"
    "      --bind none    leave the ranks free\n"
    "      --keep-going   let the others go on when a rank fails, for allfold_shrink;\n"
    "                     the job then succeeds if any rank does\n"
    "      --dry-run      print each rank's CPUs, and start nothing\n"
    "  -h, --help         show this text\n"
    "\n"
    "Each rank gets ALLFOLD_RANK, ALLFOLD_SIZE and ALLFOLD_JOB; only rank 0 gets standard\n"
    "input. Signals are passed on. The exit status is that of the first rank to fail\n"
    "(128 + N for signal N); the others then have two seconds to report. Any process\n"
    "that the ranks leave behind is killed.\n"
    "\n"
    "Example: allfold run -n 4 -- ./train --epochs 3\n";

static int execute(void *context) {
    char **command = context;
    execvp(command[0], command);
    int status = errno == ENOENT ? 127 : 126;
    complain("cannot run %s: %m", command[0]);
    return status;
}

int command_run(int argc, char **argv) {
    enum { BIND = 256, KEEP_GOING, DRY_RUN };
    static const struct option options[] = {{"ranks", required_argument, nullptr, 'n'},
                                            {"bind", required_argument, nullptr, BIND},
                                            {"keep-going", no_argument, nullptr, KEEP_GOING},
                                            {"dry-run", no_argument, nullptr, DRY_RUN},
                                            {"help", no_argument, nullptr, 'h'},
                                            {nullptr, 0, nullptr, 0}};
    int ranks = 0;
    bool binds = placement_is_possible, keeps_going = false, dry_run = false;
    for (int code; (code = getopt_long(argc, argv, "+:n:h", options, nullptr)) != -1;) {
        switch (code) {
        case 'n':
            ranks = parse_number("-n", optarg, 1, AF_MOST_RANKS);
            break;
        case BIND:
            binds = strcasecmp(optarg, "none") != 0;
            if (binds && strcasecmp(optarg, "cores") != 0)
                usage_error("--bind is \"%s\", but must be cores or none", optarg);
            break;
        case KEEP_GOING:
            keeps_going = true;
            break;
        case DRY_RUN:
            dry_run = true;
            break;
        case 'h':
            fputs(help, stdout);
            return 0;
        default:
            option_error(code, argv);
        }
    }
    if (!ranks)
        usage_error("run needs -n, the number of ranks");
    if (optind == argc && !dry_run)
        usage_error("run needs a command");

    placement *where = binds ? placement_make(ranks) : nullptr;
    int status = 0;
    if (binds && !where)
        status = 1;
    else if (!dry_run)
        status = launch(ranks, where, keeps_going, execute, argv + optind);
    else if (where)
        placement_print(where);
    else
        printf("all %d ranks are free\n", ranks);
    placement_free(where);
    return status;
}
