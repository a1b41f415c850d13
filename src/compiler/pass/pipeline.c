#include "compiler/pass/passes.h"

static const struct {
    const char *name;
    pass *run;
} pipeline[] = {
    {"races", refuse_races},     {"proofs", prove_checks},     {"zeros", fill_with_zeros},
    {"ranks", lower_ranks},      {"fusion", fuse_loops},       {"hoisting", hoist_checks},
    {"launches", plan_launches}, {"barriers", place_barriers},
};

static void dump_after(text *dump, const char *name, const program *p) {
    if (dump) {
        line(dump, "// ---- After %s", name);
        print_program(dump, p);
    }
}

void run_passes(program *p, const pass_options *options, text *dump) {
    dump_after(dump, "parsing", p);
    for (size_t i = 0; i < AF_LENGTH(pipeline); i++) {
        if (pipeline[i].run == plan_launches && !options->is_for_gpu)
            continue;
        for (int k = 0; k < p->kernel_count; k++)
            pipeline[i].run(p->context, p->kernels[k], options);
        dump_after(dump, pipeline[i].name, p);
    }
}
