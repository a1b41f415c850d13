#include <allfold_compiler.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "compiler/ir/limits.h"
#include "tool.h"

static const char help[] =
    "Usage: allfold compile FILE [OPTION]...\n"
    "Check the kernels in FILE, or with - those on standard input, and write them as C.\n"
    "\n"
    "  -o, --output NAME.c    write NAME.c and NAME.h; without this, print the C\n"
    "      --target NAME      c, or print the kernels for a GPU: cuda, opencl or mlir\n"
    "      --explain[=json]   print the nests, each barrier with its reason, and the fusions\n"
    "                         that were declined\n"
    "      --dump-ir          print the IR after each pass\n"
    "      --prefix TEXT      put TEXT before each kernel's name in C\n"
    "      --static           give every pass a fixed thread, with no shared counter\n"
    "      --no-fusion        keep the loops as they are written\n"
    "  -h, --help             show this text\n"
    "\n"
    "Example: allfold compile softmax.fold --explain\n";

/* One byte more than the compiler takes, so that it can refuse the file. */
static bool read_source(const char *path, allfold_source *source) {
    static char text[MOST_SOURCE_KIB * AF_KIB + 1];
    FILE *file = strcmp(path, "-") ? fopen(path, "re") : stdin;
    source->text = text;
    source->name = file == stdin ? "<stdin>" : path;
    source->length = file ? fread(text, 1, sizeof text, file) : 0;
    const bool was_read = file && !ferror(file);
    if (!was_read)
        complain("cannot read %s: %m", path);
    if (file)
        fclose(file);
    return was_read;
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* A nullptr path is standard output. */
static bool write_output(const allfold_source *source, allfold_output what, const char *path) {
    char *output;
    if (path && is_same_file(path, source->name))
        usage_error("%s is the source, and would be overwritten", path);
    if (allfold_translate(source, what, &output) != ALLFOLD_OK) {
        fprintf(stderr, "%s\n", allfold_compiler_error());
        return false;
    }
    FILE *file = path ? fopen(path, "we") : stdout;
    bool written = file && fputs(output, file) >= 0;
    written &= file && (path ? fclose(file) : fflush(file)) == 0;
    if (!written)
        complain("cannot write %s: %m", path ? path : "the output");
    free(output);
    return written;
}

static bool write_files(const allfold_source *source, char *path) {
    const bool written = write_output(source, ALLFOLD_SOURCE, path);
    path[strlen(path) - 1] = 'h';
    return written && write_output(source, ALLFOLD_C_HEADER, path);
}

int command_compile(int argc, char **argv) {
    enum { EXPLAIN = 256, DUMP_IR, PREFIX, STATIC, NO_FUSION, TARGET };
    static const struct option options[] = {{"output", required_argument, nullptr, 'o'},
                                            {"explain", optional_argument, nullptr, EXPLAIN},
                                            {"dump-ir", no_argument, nullptr, DUMP_IR},
                                            {"prefix", required_argument, nullptr, PREFIX},
                                            {"static", no_argument, nullptr, STATIC},
                                            {"no-fusion", no_argument, nullptr, NO_FUSION},
                                            {"target", required_argument, nullptr, TARGET},
                                            {"help", no_argument, nullptr, 'h'},
                                            {nullptr, 0, nullptr, 0}};
    allfold_source source = {.struct_size = sizeof source};
    allfold_output printed = ALLFOLD_SOURCE;
    char *output = nullptr;
    for (int code; (code = getopt_long(argc, argv, ":o:h", options, nullptr)) != -1;) {
        if (code == 'h')
            return fputs(help, stdout) < 0;
        if (code == EXPLAIN && optarg && strcasecmp(optarg, "json") != 0)
            usage_error("--explain is \"%s\", but takes only json", optarg);
        if (code == 'o')
            output = optarg;
        else if (code == EXPLAIN || code == DUMP_IR)
            printed = code == DUMP_IR ? ALLFOLD_IR_DUMP
                      : optarg        ? ALLFOLD_EXPLANATION_JSON
                                      : ALLFOLD_EXPLANATION;
        else if (code == PREFIX || code == TARGET)
            *(code == PREFIX ? &source.prefix : &source.target) = optarg;
        else if (code == STATIC || code == NO_FUSION)
            source.flags |= code == STATIC ? ALLFOLD_STATIC_SCHEDULE : ALLFOLD_NO_FUSION;
        else
            option_error(code, argv);
    }
    if (optind + 1 != argc)
        usage_error("compile takes one file");
    if (output && source.target && strcasecmp(source.target, "c") != 0)
        usage_error("-o is for the target c; the others are printed");
    if (output && (strlen(output) < 3 || strcmp(output + strlen(output) - 2, ".c") != 0))
        usage_error("-o is \"%s\", but must end in .c", output);
    return !(read_source(argv[optind], &source) && (!output || write_files(&source, output)) &&
             ((output && printed == ALLFOLD_SOURCE) || write_output(&source, printed, nullptr)));
}
