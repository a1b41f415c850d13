/* The tool's commands, and the reading of their options. */
#pragma once

#include "base/common.h"

enum { EXIT_USAGE = 2 };

/* Each takes the arguments from its own name on, and returns an exit status. */
int command_run(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compile(int argc, char **argv);
int command_info(int argc, char **argv);

/* Prints "allfold: " and the message to standard error. */
AF_PRINTF(1) void complain(const char *format, ...);

/* These complain and exit with EXIT_USAGE if the text is no good. `option` names it. */
[[noreturn]] AF_PRINTF(1) void usage_error(const char *format, ...);
int parse_number(const char *option, const char *text, int least, int most);
size_t parse_bytes(const char *option, const char *text); /* 512, 64K, 1.5M, 2GiB */

/* For getopt's ':' and '?'. */
[[noreturn]] void option_error(int code, char **argv);
