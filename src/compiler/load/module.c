#include "compiler/load/module.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "compiler/emit/emit.h"
#include "compiler/load/cache.h"

static allfold_kernel describe(context *c, const function *f) {
    allfold_parameter *parameters = reserve(c, f->parameter_count, sizeof *parameters);
    for (int i = 0; i < f->parameter_count; i++) {
        const array *a = f->parameters[i].array;
        const variable *v = f->parameters[i].scalar;
        parameters[i] =
            a ? (allfold_parameter){a->name, a->type, (allfold_role)(ALLFOLD_IN + a->role), a->axes}
              : (allfold_parameter){v->name, v->type, ALLFOLD_SCALAR, 0};
    }
    return (allfold_kernel){f->name,
                            say_signature(c, f),
                            parameters,
                            f->results,
                            f->parameter_count,
                            f->result_count,
                            f->rank != nullptr,
                            any_has(f->body, is_allreduce)};
}

/* OpenCL on a CPU is slower than C. */
static allfold_device *find_gpu(void) {
    const char *const names[] = {"cuda", "opencl"};
    for (size_t i = 0; i < AF_LENGTH(names); i++) {
        allfold_device *device;
        if (allfold_device_open(&device, names[i]) == ALLFOLD_OK && device->is_gpu)
            return device;
    }
    return nullptr;
}

static const entries *load_for_cpu(context *c, allfold_module *m, const program *p) {
    text code = {.context = c};
    emit_c(&code, p, "", true);
    m->library = load_c(c, text_of(&code));
    const entries *table = dlsym(m->library, "allfold_kernels");
    if (!table)
        fail_with(c, ALLFOLD_ERROR_SYSTEM, "cannot load the kernels: %s", dlerror());
    return table;
}

/* The usual build is made now, and others when a call needs them. */
static void load_for_gpu(context *c, allfold_module *m, const program *p, allfold_device *device) {
    if (strcmp(allfold_version(), ALLFOLD_VERSION) != 0)
        fail_with(c, ALLFOLD_ERROR_UNSUPPORTED,
                  "the compiler is release " ALLFOLD_VERSION
                  ", and cannot share a GPU with Allfold %s",
                  allfold_version());
    m->gpu = NEW(c, gpu_module);
    *m->gpu = (gpu_module){device, emit_gpu(c, p), .lock = PTHREAD_MUTEX_INITIALIZER};
    if (m->gpu->code.entry_count)
        gpu_program(c, m->gpu, (gpu_build){.device = device});
}

static void load(context *c, void *state) {
    const allfold_source *source = state;
    allfold_module *m = (allfold_module *)c;
    target wanted = target_of(c, source);
    allfold_device *device = wanted == ANY_TARGET ? find_gpu() : nullptr;
    if (wanted == MLIR_TARGET)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "the target mlir can be printed, but not run");
    if (source->threads < 0 || source->threads > ALLFOLD_MOST_THREADS)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "threads is %d, but must be from 1 to %d",
                  source->threads, ALLFOLD_MOST_THREADS);
    if (wanted == GPU_TARGET)
        need(c, allfold_device_open(&device, source->target));
    wanted = device ? GPU_TARGET : wanted == ANY_TARGET ? C_TARGET : wanted;

    const program *analysed = analyse_source(c, source, device, nullptr);
    const program *p = wanted == INTERPRETER_TARGET ? parse_source(c) : analysed;
    const entries *table = wanted == C_TARGET ? load_for_cpu(c, m, p) : nullptr;
    if (device)
        load_for_gpu(c, m, p, device);
    m->threads =
        source->threads ? source->threads : (int)af_min(allfold_cores(), ALLFOLD_MOST_THREADS);
    m->uses_all_threads = source->flags & ALLFOLD_ALL_THREADS;
    m->comm = source->comm;
    m->kernels = reserve(c, m->kernel_count = p->kernel_count, sizeof *m->kernels);
    const uint64_t hash = af_hash_text(wanted, c->source);
    for (int k = 0, launches = 0; k < p->kernel_count; launches += p->kernels[k++]->launch_count)
        m->kernels[k] = (loaded_kernel){describe(c, analysed->kernels[k]),
                                        m,
                                        p->kernels[k],
                                        table ? &table[k] : nullptr,
                                        launches,
                                        analysed->kernels[k],
                                        af_scramble(hash + k)};
}

allfold_status allfold_compile(allfold_module **module, const allfold_source *source) {
    if (!module)
        return report(ALLFOLD_ERROR_ARGUMENT, "module is NULL");
    if (!(*module = calloc(1, sizeof **module)))
        return report(ALLFOLD_ERROR_MEMORY, "cannot allocate a module");
    const allfold_status status = attempt(&(*module)->context, load, (void *)source);
    if (status != ALLFOLD_OK) {
        allfold_module_destroy(*module);
        *module = nullptr;
    }
    return status;
}

void allfold_module_destroy(allfold_module *module) {
    if (!module)
        return;
    if (module->library)
        dlclose(module->library);
    if (module->gpu)
        gpu_module_destroy(module->gpu);
    free(module->spare);
    context_free(&module->context);
    free(module);
}

allfold_device *allfold_module_device(const allfold_module *module) {
    return module && module->gpu ? module->gpu->device : nullptr;
}

const allfold_kernel *allfold_kernel_at(const allfold_module *module, int index) {
    return module && index >= 0 && index < module->kernel_count ? &module->kernels[index].public
                                                                : nullptr;
}

const allfold_kernel *allfold_find_kernel(const allfold_module *module, const char *name) {
    for (int k = 0; module && name && k < module->kernel_count; k++)
        if (!strcmp(module->kernels[k].public.name, name))
            return &module->kernels[k].public;
    return nullptr;
}
