/* A call of a kernel: its arguments are checked, and then it runs on the process's threads. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "compiler/load/module.h"
#include "fold/fpmode.h"

constexpr size_t largest_kept_workspace = 64 << 20;

static uint64_t *find_value(binding *b, const variable *v) {
    for (int i = 0; i < b->count; i++)
        if (b->variables[i] == v)
            return &b->values[i];
    return nullptr;
}

static void bind(binding *b, const variable *v, uint64_t bits) {
    b->variables[b->count] = v;
    b->values[b->count++] = bits;
}

/* ---- Extents ------------------------------------------------------------------------------- */

static void bind_given(binding *b, const loaded_kernel *k, const allfold_argument *arguments,
                       bool all_are_given) {
    const function *f = b->function = k->function;
    b->count = 0;
    for (int i = 0; i < f->parameter_count; i++) {
        const array *a = f->parameters[i].array;
        uint64_t bits = 0;
        if (!a && arguments[i].data) {
            const allfold_type type = f->parameters[i].scalar->type;
            memcpy(&bits, arguments[i].data, af_types[type].size);
            bind(b, f->parameters[i].scalar,
                 type == ALLFOLD_BOOL ? bits != 0 : wrap_to(type, bits));
        }
        for (int axis = 0;
             a && (all_are_given || a->role != OUT || arguments[i].data) && axis < a->axes;
             axis++) {
            const expr *e = a->extents[axis];
            if (e->op == VARIABLE && e->variable->role == EXTENT && !find_value(b, e->variable))
                bind(b, e->variable, arguments[i].extents[axis]);
        }
    }
    if (f->rank) {
        bind(b, f->rank, k->module->comm ? allfold_rank(k->module->comm) : 0);
        bind(b, f->ranks, k->module->comm ? allfold_size(k->module->comm) : 1);
    }
}

static const variable *find_unbound(binding *b, const expr *e) {
    const variable *found =
        e->op == VARIABLE && !find_value(b, e->variable) ? e->variable : nullptr;
    for (int i = 0; i < e->count && !found; i++)
        found = find_unbound(b, e->operands[i]);
    return found;
}

static allfold_status extent_of(binding *b, const array *a, int axis, int64_t *extent) {
    const expr *e = a->extents[axis];
    const variable *unbound = find_unbound(b, e);
    if (unbound)
        return report(ALLFOLD_ERROR_ARGUMENT,
                      "%s: the shape of %s needs %s, which no argument gives: pass that array",
                      b->function->name, a->name, unbound->name);
    *extent = (int64_t)evaluate(e, b->variables, b->values);
    if (*extent < 0 || *extent >> EXTENT_BITS)
        return report(ALLFOLD_ERROR_ARGUMENT, "%s: axis %d of %s would have %" PRId64 " elements",
                      b->function->name, axis, a->name, *extent);
    return ALLFOLD_OK;
}

static allfold_status check_pointers(const allfold_kernel *kernel, const void *arguments) {
    return kernel && (arguments || !kernel->parameter_count)
               ? ALLFOLD_OK
               : report(ALLFOLD_ERROR_ARGUMENT, "%s is NULL", kernel ? "arguments" : "kernel");
}

allfold_status allfold_kernel_shapes(const allfold_kernel *kernel, allfold_argument *arguments) {
    AF_TRY(check_pointers(kernel, arguments));
    binding b;
    bind_given(&b, (const loaded_kernel *)kernel, arguments, false);
    for (int i = 0; i < kernel->parameter_count; i++) {
        const array *a = b.function->parameters[i].array;
        for (int axis = 0; a && a->role == OUT && !arguments[i].data && axis < a->axes; axis++)
            AF_TRY(extent_of(&b, a, axis, &arguments[i].extents[axis]));
    }
    return ALLFOLD_OK;
}

/* Sets the number of bytes. */
static allfold_status check_array(binding *b, const array *a, const allfold_argument *given,
                                  size_t *bytes) {
    *bytes = af_types[a->type].size;
    for (int axis = 0; axis < a->axes; axis++) {
        int64_t wanted = 0;
        AF_TRY(extent_of(b, a, axis, &wanted));
        const expr *e = a->extents[axis];
        if (given->extents[axis] != wanted)
            return report(ALLFOLD_ERROR_ARGUMENT,
                          "%s: axis %d of %s has %" PRId64 " elements, but %s is %" PRId64,
                          b->function->name, axis, a->name, given->extents[axis],
                          e->op == VARIABLE ? e->variable->name : "its extent", wanted);
        if (__builtin_mul_overflow(*bytes, wanted, bytes))
            return report(ALLFOLD_ERROR_ARGUMENT, "%s: %s is larger than memory can hold",
                          b->function->name, a->name);
    }
    if (*bytes && (!given->data || (uintptr_t)given->data % af_types[a->type].size))
        return report(ALLFOLD_ERROR_ARGUMENT, "%s: %s is %s", b->function->name, a->name,
                      given->data ? "not aligned as its elements are" : "NULL");
    return ALLFOLD_OK;
}

static allfold_status check_arguments(binding *b, const allfold_argument *given,
                                      void *const *results, bool is_on_gpu) {
    const function *f = b->function;
    size_t bytes[ALLFOLD_MOST_PARAMETERS];
    for (int i = 0; i < f->parameter_count; i++) {
        const array *a = f->parameters[i].array;
        if (!a && !given[i].data)
            return report(ALLFOLD_ERROR_ARGUMENT, "%s: %s is NULL", f->name,
                          f->parameters[i].scalar->name);
        if (a && given[i].stream.device && !is_on_gpu)
            return report(ALLFOLD_ERROR_ARGUMENT,
                          "%s: %s is on %s, but the kernel was compiled for the CPU", f->name,
                          a->name, given[i].stream.device->name);
        bytes[i] = 0;
        if (a)
            AF_TRY(check_array(b, a, &given[i], &bytes[i]));
        for (int j = 0; bytes[i] && j < i; j++) {
            const uintptr_t x = (uintptr_t)given[i].data, y = (uintptr_t)given[j].data;
            if (bytes[j] && (a->role != IN || f->parameters[j].array->role != IN) &&
                x < y + bytes[j] && y < x + bytes[i])
                return report(ALLFOLD_ERROR_ARGUMENT, "%s: %s and %s overlap, and one is written",
                              f->name, f->parameters[j].array->name, a->name);
        }
    }
    for (int i = 0; i < f->result_count; i++)
        if (!results || !results[i])
            return report(ALLFOLD_ERROR_ARGUMENT, "%s: there is no room for result %d", f->name, i);
    return ALLFOLD_OK;
}

/* ---- Ranks --------------------------------------------------------------------------------- */

static bool is_collective(const loaded_kernel *k) {
    return k->module->comm && k->public.is_collective;
}

/* Ranks that differ in these would make other all-reduces, or the same ones of other elements. */
static allfold_status check_ranks_agree(const loaded_kernel *k, binding *b) {
    const function *f = k->analysed;
    uint64_t hash = k->fingerprint;
    for (int i = 0; i < f->steering_count; i++)
        for (int j = 0; j < b->count; j++)
            hash = !strcmp(b->variables[j]->name, f->steering[i]->name)
                       ? af_scramble(hash + b->values[j])
                       : hash;
    const uint64_t rank = allfold_rank(k->module->comm), ranks = 0xffff;
    uint64_t ends[] = {hash << 16 | rank, ~hash << 16 | rank};
    const allfold_status status =
        allfold_allreduce(k->module->comm, ends, ends, 2, ALLFOLD_U64, ALLFOLD_MIN);
    if (status != ALLFOLD_OK)
        return report(status, "%s: %s", f->name, allfold_last_error());
    if (((ends[0] ^ ~ends[1]) & ~ranks) == 0)
        return ALLFOLD_OK;
    return report(ALLFOLD_ERROR_MISMATCH,
                  "%s: rank %d and rank %d differ in the kernel, or in an extent or scalar that "
                  "its folds over the ranks depend on",
                  f->name, (int)af_min(ends[0] & ranks, ends[1] & ranks),
                  (int)af_max(ends[0] & ranks, ends[1] & ranks));
}

/* ---- Running ------------------------------------------------------------------------------- */

typedef struct run {
    const loaded_kernel *kernel;
    allfold_host host;
    void **given;
    int code;
    allfold_status status; /* of an all-reduce */
} run;

typedef struct seat {
    run *run;
    allfold_crew *crew;
} seat;

static void meet(void *own) {
    allfold_crew_barrier(((seat *)own)->crew);
}

static int reduce(void *own, void *data, size_t count, int type, int op) {
    run *r = ((seat *)own)->run;
    return r->status = allfold_allreduce(r->kernel->module->comm, data, data, count, type, op);
}

static void run_part(allfold_crew *crew, int thread, int threads, void *state) {
    run *r = state;
    allfold_host host = r->host;
    host.thread = thread, host.threads = threads, host.context = &(seat){r, crew};
    const af_fpmode callers = af_fpmode_enter();
    const int code = r->kernel->entries->run(&host, r->given);
    af_fpmode_leave(callers);
    if (thread == 0)
        r->code = code;
}

static allfold_status run_compiled(const kernel_call *call) {
    run own = {.kernel = call->kernel}, *r = &own;
    const function *f = r->kernel->function;
    allfold_module *m = r->kernel->module;
    void *given[AF_LENGTH(call->binding->values) + MOST_ITEMS], **next = r->given = given;
    for (int i = 0; i < f->parameter_count; i++)
        *next++ = f->parameters[i].array ? (void *)call->arguments[i].data
                                         : find_value(call->binding, f->parameters[i].scalar);
    for (int i = 0; i < f->extent_count; i++)
        *next++ = find_value(call->binding, f->extents[i]);
    for (int i = 0; i < f->result_count; i++)
        *next++ = call->results[i];
    r->host = (allfold_host){.threads = m->threads,
                             .barrier = meet,
                             .allreduce = m->comm ? reduce : nullptr,
                             .rank = m->comm ? allfold_rank(m->comm) : 0,
                             .ranks = m->comm ? allfold_size(m->comm) : 1};
    const size_t bytes = r->kernel->entries->plan(&r->host, given, !m->uses_all_threads);
    workspace *w = bytes ? atomic_exchange(&m->spare, nullptr) : nullptr;
    if (bytes && (!w || w->bytes < bytes)) {
        free(w);
        if (!(w = aligned_alloc(64, sizeof *w + bytes)))
            return report(ALLFOLD_ERROR_MEMORY, "%s: cannot allocate %zu bytes of scratch", f->name,
                          bytes);
        w->bytes = bytes;
    }
    r->host.workspace = w ? w->memory : nullptr;
    const allfold_status status = allfold_crew_run(r->host.threads, run_part, r);
    free(w && w->bytes <= largest_kept_workspace ? atomic_exchange(&m->spare, w) : w);
    if (status != ALLFOLD_OK || r->status != ALLFOLD_OK)
        return report(status != ALLFOLD_OK ? status : r->status, "%s: %s", f->name,
                      allfold_last_error());
    return r->code ? report(ALLFOLD_ERROR_ARGUMENT, "%s: %s", f->name,
                            r->kernel->entries->error(r->code))
                   : ALLFOLD_OK;
}

interpreter begin_interpreting(context *c, const kernel_call *call) {
    const function *f = call->kernel->function;
    const context *own = &call->kernel->module->context;
    c->name = own->name, c->source = own->source, c->line_starts = own->line_starts,
    c->lines = own->lines;
    const interpreter in = {c, reserve(c, own->ids + 1, sizeof(uint64_t)),
                            .comm = call->kernel->module->comm};
    for (int i = 0; i < call->binding->count; i++)
        in.values[call->binding->variables[i]->id] = call->binding->values[i];
    for (int i = 0; i < f->parameter_count; i++)
        if (f->parameters[i].array)
            in.values[f->parameters[i].array->id] = (uintptr_t)call->arguments[i].data;
    return in;
}

void finish_interpreting(interpreter *in, const kernel_call *call) {
    const function *f = call->kernel->function;
    uint64_t results[MOST_ITEMS];
    interpret(in, f, results);
    for (int i = 0; i < f->result_count; i++)
        memcpy(call->results[i], &results[i], af_types[f->results[i]].size);
}

static void run_interpreted(context *c, void *call) {
    interpreter in = begin_interpreting(c, call);
    finish_interpreting(&in, call);
}

static allfold_status run_kernel(kernel_call *call) {
    if (call->kernel->entries)
        return run_compiled(call);
    if (call->kernel->module->gpu)
        return call_on_gpu(call);
    context c = {};
    const allfold_status status = attempt(&c, run_interpreted, call);
    context_free(&c);
    return status;
}

/* A rank that fails on its own tells the others, who may be waiting in a fold. */
allfold_status allfold_kernel_call(const allfold_kernel *kernel, const allfold_argument *arguments,
                                   void *const *results) {
    AF_TRY(check_pointers(kernel, arguments));
    const loaded_kernel *k = (const loaded_kernel *)kernel;
    binding b;
    bind_given(&b, k, arguments, true);
    allfold_status status = check_arguments(&b, arguments, results, k->module->gpu);
    if (status == ALLFOLD_OK && is_collective(k))
        AF_TRY(check_ranks_agree(k, &b));
    if (status == ALLFOLD_OK)
        status = run_kernel(&(kernel_call){k, &b, arguments, results});
    if (status != ALLFOLD_OK && is_collective(k))
        allfold_refuse(k->module->comm, allfold_compiler_error());
    return status;
}
