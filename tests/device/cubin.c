/* cubin ARCHITECTURE: compiles standard input with the real NVRTC, as the library does.
 * cubin fold|full|sharded TYPE SOURCES NORMS: prints the fold kernel of a sum, or the kernel of a
 * stream-ordered all-reduce with that algorithm. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/collective.h"

static int number(const char *text) {
    return (int)strtol(text, nullptr, 10);
}

static void write_collective_source(const af_device_pass *pass, bool is_sharded) {
    const allfold_type bits = af_get_copy_type(af_types[pass->in].size);
    const af_device_pass copy = {bits, bits, ALLFOLD_SUM, .sources.count = 1};
    const af_device_pass reply = af_get_norm_pass(pass);
    const af_collective_variant variant = {.from_input = af_get_fold_variant(&copy),
                                           .from_offers = af_get_fold_variant(pass),
                                           .from_replies = is_sharded ? af_get_fold_variant(&reply)
                                                                      : (af_fold_variant){},
                                           .rank_capacity = 8,
                                           .buffer_capacity = 8,
                                           .offer_count = pass->sources.count,
                                           .has_one_input = true};
    af_collective_program.write_source(stdout, &variant);
}

int main(int argc, char **argv) {
    static char *source, *cubin;
    size_t bytes = 0;
    if (argc == 5) {
        const allfold_type type = number(argv[2]);
        const af_device_pass pass = {type, type, ALLFOLD_SUM, .sources.count = number(argv[3]),
                                     .normed.count = number(argv[4])};
        const af_fold_variant variant = af_get_fold_variant(&pass);
        if (strcmp(argv[1], "fold") == 0)
            af_fold_program.write_source(stdout, &variant);
        else
            write_collective_source(&pass, strcmp(argv[1], "sharded") == 0);
        return ferror(stdout);
    }
    if (argc != 2 || getdelim(&source, &bytes, '\0', stdin) < 0)
        return 2;
    if (af_nvrtc_compile(source, number(argv[1]), 13000, &cubin, &bytes) != ALLFOLD_OK)
        return fprintf(stderr, "%s\n", allfold_last_error()) != 0;
    return fwrite(cubin, 1, bytes, stdout) != bytes;
}
