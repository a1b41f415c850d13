#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

#include "bench.h"
#include "prepare/sides.h"
#include "team/team.h"
#include "tool.h"

static const char help[] =
    "Usage: allfold bench [OPTION]...\n"
    "Time a collective over a range of sizes, and check its results bit for bit.\n"
    "It starts its own ranks, unless it runs under a launcher, such as `allfold run` or mpirun.\n"
    "\n"
    "As in nccl-tests:\n"
    "  -b, --minbytes SIZE     the smallest size, such as 8, 64K or 1G (8)\n"
    "  -e, --maxbytes SIZE     the largest size (64M)\n"
    "  -f, --stepfactor N      multiply the size by N each time (2)\n"
    "  -i, --stepbytes SIZE    or add this much each time\n"
    "  -n, --iters N           timed calls for each size (20)\n"
    "  -w, --warmup_iters N    untimed calls before them (5)\n"
    "  -c, --check N           calls to check for each size, or 0 (1)\n"
    "  -d, --datatype TYPE     f64 f32 f16 bf16 i8..i64 u8..u64 bool, their nccl-tests\n"
    "                          names, or all (f32)\n"
    "  -o, --op OP             sum prod min max avg and or xor, or all (sum)\n"
    "  -r, --root RANK         (0)\n"
    "  -g, --ranks N           the ranks to start (2)\n"
    "  -J, --json FILE         write the results as JSON too; - is standard output\n"
    "\n"
    "What to time:\n"
    "      --collective NAME   allreduce reduce reduce_scatter allgather broadcast gather\n"
    "                          scatter alltoall barrier sendrecv (allreduce)\n"
    "      --epilogue MODE     add a residual and apply RMSNorm: fused (declared equal on\n"
    "                          all ranks), own (fused, but not so declared) or unfused\n"
    "      --columns N         the epilogue's row length (4096)\n"
    "      --inputs N          inputs on each rank, up to 16 (1)\n"
    "      --accumulate        add the inputs to an accumulator, as part of each call\n"
    "      --out-type TYPE     a narrower result; it is never in place\n"
    "      --uneven            use the collective's uneven form\n"
    "      --alloc             take the buffers from allfold_alloc\n"
    "      --nonblocking       start each call, then wait for it\n"
    "      --threads N         spread each rank's calls over N threads (1)\n"
    "      --thread-ranks      the ranks are threads of one process\n"
    "\n"
    "Inputs are rewritten before each call, outside the timed part. A time is the median\n"
    "over the calls of the slowest rank's. The exit status is 1 if any result is wrong.\n"
    "\n"
    "Example: allfold bench -g 4 -b 1K -e 16M -f 4 -d bf16\n";

static allfold_type parse_type(const char *text) {
    static const char *const nccl_names[AF_TYPES] = {
        "all",   "double", "float", "half",   "bfloat16", "int8",   "int16",
        "int32", "int64",  "uint8", "uint16", "uint32",   "uint64", "bool"};
    for (int type = 0; type < AF_TYPES; type++)
        if (!strcasecmp(text, nccl_names[type]) || (type && !strcasecmp(text, af_types[type].name)))
            return type;
    usage_error("there is no type \"%s\"", text);
}

static allfold_op parse_op(const char *text) {
    for (int op = 0; op < ALLFOLD_CUSTOM; op++)
        if (!strcasecmp(text, op ? af_ops[op].name : "all"))
            return op;
    usage_error("there is no operator \"%s\"", text);
}

static const char *collective_name(allfold_kind kind) {
    return kind == ALLFOLD_SEND ? "sendrecv" : af_kind_name(kind);
}

/* all_reduce and reduce-scatter are fine too. */
static bool same_words(const char *a, const char *b) {
    for (;; a++, b++) {
        a += *a == '_' || *a == '-';
        b += *b == '_';
        if (strncasecmp(a, b, 1) != 0 || !*a)
            return !*a && !*b;
    }
}

static allfold_kind parse_collective(const char *text) {
    for (allfold_kind kind = ALLFOLD_ALLREDUCE; kind <= ALLFOLD_SEND; kind++)
        if (same_words(text, collective_name(kind)))
            return kind;
    usage_error("there is no collective \"%s\"", text);
}

static workload_epilogue parse_epilogue(const char *text) {
    static const char *const names[] = {"none", "fused", "own", "unfused"};
    for (size_t i = 0; i < AF_LENGTH(names); i++)
        if (!strcasecmp(text, names[i]))
            return i;
    usage_error("--epilogue is \"%s\", but must be fused, own or unfused", text);
}

enum {
    COLLECTIVE = 256,
    EPILOGUE,
    COLUMNS,
    INPUTS,
    UNEVEN,
    ALLOC,
    NONBLOCKING,
    THREADS,
    ACCUMULATE,
    OUT_TYPE,
    THREAD_RANKS
};

static void take_option(bench_options *o, int code, char **argv) {
    /* clang-format off */
    switch (code) {
    case 'b': o->least = parse_bytes("-b", optarg); break;
    case 'e': o->most = parse_bytes("-e", optarg); break;
    case 'i': o->step = parse_bytes("-i", optarg); break;
    case 'f': o->factor = parse_number("-f", optarg, 2, 1024); break;
    case 'n': o->iterations = parse_number("-n", optarg, 1, 10000000); break;
    case 'w': o->warmups = parse_number("-w", optarg, 0, 10000000); break;
    case 'c': o->checks = parse_number("-c", optarg, 0, 10000000); break;
    case 'd': o->type = parse_type(optarg); break;
    case 'o': o->op = parse_op(optarg); break;
    case 'r': o->shape.root = parse_number("-r", optarg, 0, AF_MOST_RANKS - 1); break;
    case 'g': o->ranks = parse_number("-g", optarg, 1, AF_MOST_RANKS); break;
    case 'J': o->json = optarg; break;
    case COLLECTIVE: o->shape.kind = parse_collective(optarg); break;
    case EPILOGUE: o->shape.epilogue = parse_epilogue(optarg); break;
    case COLUMNS: o->shape.columns = parse_number("--columns", optarg, 1, INT_MAX); break;
    case INPUTS: o->shape.inputs = parse_number("--inputs", optarg, 1, WORKLOAD_MOST_INPUTS); break;
    case ACCUMULATE: o->shape.accumulates = true; break;
    case OUT_TYPE: o->shape.out_type = parse_type(optarg); break;
    case THREAD_RANKS: o->thread_ranks = true; break;
    case UNEVEN: o->shape.uneven = true; break;
    case ALLOC: o->no_copy = true; break;
    case NONBLOCKING: o->nonblocking = true; break;
    case THREADS: o->threads = parse_number("--threads", optarg, 1, AF_MOST_THREADS); break;
    case 'h': fputs(help, stdout); exit(0);
    default: option_error(code, argv);
    }
    /* clang-format on */
}

static void check_together(bench_options *o) {
    const allfold_kind kind = o->shape.kind;
    const af_shape shape = af_shape_of(kind);
    if (o->least > o->most)
        usage_error("-b is %zu bytes, which is above -e, %zu", o->least, o->most);
    if (!shape.reduces)
        o->op = ALLFOLD_SUM;
    if (o->type && o->op && af_check_op(o->type, o->op) != ALLFOLD_OK)
        usage_error("%s", allfold_last_error());
    if (o->shape.epilogue && (kind != ALLFOLD_ALLREDUCE || (o->type && !ref_is_float(o->type))))
        usage_error("--epilogue needs an allreduce of floats");
    if ((o->shape.inputs > 1 || o->shape.accumulates || o->shape.out_type) && !shape.reduces)
        usage_error("--inputs, --accumulate and --out-type need a reduction");
    if (o->shape.out_type && (o->shape.epilogue || !af_narrows(o->type, o->shape.out_type)))
        usage_error("--out-type takes f32 to f16 or bf16, or f64 to f32, with no --epilogue");
    if (o->shape.uneven && !shape.parted_in && !shape.parted_out)
        usage_error("%s has no uneven form", o->collective);
    if (kind == ALLFOLD_BARRIER)
        o->least = o->most = 0;
}

void bench_parse(bench_options *o, int argc, char **argv) {
    static const struct option options[] = {{"minbytes", required_argument, nullptr, 'b'},
                                            {"maxbytes", required_argument, nullptr, 'e'},
                                            {"stepfactor", required_argument, nullptr, 'f'},
                                            {"stepbytes", required_argument, nullptr, 'i'},
                                            {"iters", required_argument, nullptr, 'n'},
                                            {"warmup_iters", required_argument, nullptr, 'w'},
                                            {"check", required_argument, nullptr, 'c'},
                                            {"datatype", required_argument, nullptr, 'd'},
                                            {"op", required_argument, nullptr, 'o'},
                                            {"root", required_argument, nullptr, 'r'},
                                            {"ranks", required_argument, nullptr, 'g'},
                                            {"json", required_argument, nullptr, 'J'},
                                            {"collective", required_argument, nullptr, COLLECTIVE},
                                            {"epilogue", required_argument, nullptr, EPILOGUE},
                                            {"columns", required_argument, nullptr, COLUMNS},
                                            {"inputs", required_argument, nullptr, INPUTS},
                                            {"accumulate", no_argument, nullptr, ACCUMULATE},
                                            {"out-type", required_argument, nullptr, OUT_TYPE},
                                            {"thread-ranks", no_argument, nullptr, THREAD_RANKS},
                                            {"uneven", no_argument, nullptr, UNEVEN},
                                            {"alloc", no_argument, nullptr, ALLOC},
                                            {"nonblocking", no_argument, nullptr, NONBLOCKING},
                                            {"threads", required_argument, nullptr, THREADS},
                                            {"help", no_argument, nullptr, 'h'},
                                            {nullptr, 0, nullptr, 0}};
    *o = (bench_options){.least = 8,
                         .most = SIZE_MAX,
                         .factor = 2,
                         .iterations = 20,
                         .warmups = 5,
                         .checks = 1,
                         .threads = 1,
                         .type = ALLFOLD_F32,
                         .op = ALLFOLD_SUM,
                         .shape = {.kind = ALLFOLD_ALLREDUCE, .inputs = 1, .columns = 4096}};
    for (int code;
         (code = getopt_long(argc, argv, ":b:e:f:i:n:w:c:d:o:r:g:J:h", options, nullptr)) != -1;)
        take_option(o, code, argv);
    if (optind < argc)
        usage_error("bench takes no argument \"%s\"", argv[optind]);
    if (o->most == SIZE_MAX)
        o->most = af_max(o->least, 64 * AF_KIB * AF_KIB);
    o->collective = collective_name(o->shape.kind);
    check_together(o);
}
