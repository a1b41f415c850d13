#include <allfold.h>
#include <stdio.h>
#include <string.h>

#include "base/standard_descriptors.h"
#include "tool.h"

static const char help[] = "Usage: allfold COMMAND [OPTION]...\n"
                           "All-reduce and its family, with the same bits everywhere.\n"
                           "\n"
                           "  run      start the ranks of a program on this host\n"
                           "  bench    time a collective and check its results\n"
                           "  info     show the version, instruction set, cores and links\n"
                           "  compile  check kernels, explain them, or write them as C\n"
                           "\n"
                           "`allfold COMMAND --help` describes each.\n";

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        int (*run)(int argc, char **argv);
    } commands[] = {{"run", command_run},
                    {"bench", command_bench},
                    {"info", command_info},
                    {"compile", command_compile}};

    af_reserve_standard_descriptors();
    if (argc < 2) {
        fputs(help, stderr);
        return EXIT_USAGE;
    }
    for (size_t i = 0; i < AF_LENGTH(commands); i++)
        if (strcmp(argv[1], commands[i].name) == 0)
            return commands[i].run(argc - 1, argv + 1);
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        fputs(help, stdout);
    else if (!strcmp(argv[1], "--version"))
        printf("allfold %s\n", allfold_version());
    else
        usage_error("there is no command \"%s\"", argv[1]);
    return 0;
}
