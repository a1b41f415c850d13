#include "compiler/load/compilation.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "compiler/emit/emit.h"
#include "compiler/front/front.h"
#include "compiler/pass/passes.h"
#include "fold/fpmode.h"

static thread_local char last_message[sizeof((context *)nullptr)->message];

const char *allfold_compiler_error(void) {
    return last_message;
}

allfold_status report(allfold_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_message, sizeof last_message, format, arguments);
    va_end(arguments);
    return status;
}

allfold_status attempt(context *c, void (*work)(context *c, void *state), void *state) {
    const af_fpmode callers = af_fpmode_enter();
    if (setjmp(c->escape) == 0)
        work(c, state);
    af_fpmode_leave(callers);
    return c->status == ALLFOLD_OK ? ALLFOLD_OK : report(c->status, "%s", c->message);
}

program *parse_source(context *c) {
    return is_mlir(c) ? parse_mlir(c) : parse_fold(c);
}

target target_of(context *c, const allfold_source *source) {
    static const char *const names[] = {"c", "interpreter", "mlir", "auto", "cuda", "opencl"};
    if (!source || source->struct_size != sizeof *source || (!source->text && source->length))
        fail_with(
            c, ALLFOLD_ERROR_ARGUMENT,
            "the source or its text is NULL, or its struct_size is not sizeof(allfold_source)");
    const char *name = source->target ? source->target : "c";
    for (size_t i = 0; i < AF_LENGTH(names); i++) {
        const size_t length = strlen(names[i]);
        if (strncasecmp(name, names[i], length) == 0 &&
            (!name[length] || (i >= GPU_TARGET && name[length] == ':')))
            return (target)af_min(i, GPU_TARGET);
    }
    fail_with(c, ALLFOLD_ERROR_ARGUMENT,
              "the target is \"%s\", but must be c, cuda, opencl, auto, interpreter or mlir", name);
}

program *analyse_source(context *c, const allfold_source *source, bool is_for_gpu, text *dump) {
    context_read(c, source->name ? source->name : "<text>", source->text, source->length);
    program *p = parse_source(c);
    run_passes(p,
               &(pass_options){source->flags & ALLFOLD_STATIC_SCHEDULE,
                               source->flags & ALLFOLD_NO_FUSION, is_for_gpu},
               dump);
    return p;
}

typedef struct translation {
    const allfold_source *source;
    allfold_output what;
    char **result;
} translation;

static void translate(context *c, void *state) {
    const translation *t = state;
    text out = {.context = c};
    if (!t->result || (unsigned)t->what > ALLFOLD_IR_DUMP)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "output is NULL, or %d is no allfold_output",
                  (int)t->what);
    *t->result = nullptr;
    const target wanted = target_of(c, t->source);
    const bool is_for_gpu = wanted == GPU_TARGET || wanted == MLIR_TARGET;
    if (wanted != C_TARGET && !is_for_gpu)
        fail_with(c, ALLFOLD_ERROR_ARGUMENT,
                  "the target %s has no source: take c, cuda, opencl or mlir", t->source->target);
    if (is_for_gpu && (t->what == ALLFOLD_C_HEADER || t->what == ALLFOLD_EXPLANATION_JSON))
        fail_with(c, ALLFOLD_ERROR_ARGUMENT,
                  "only the target c has a header, or an explanation in JSON");
    const program *p =
        analyse_source(c, t->source, is_for_gpu, t->what == ALLFOLD_IR_DUMP ? &out : nullptr);
    const char *prefix = t->source->prefix ? t->source->prefix : "";
    if (prefix[strspn(prefix, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")] ||
        (*prefix >= '0' && *prefix <= '9'))
        fail_with(c, ALLFOLD_ERROR_ARGUMENT, "the prefix \"%s\" cannot begin a name in C", prefix);
    if (t->what == ALLFOLD_SOURCE && wanted == GPU_TARGET)
        put(&out, "%s", emit_gpu(c, p).source);
    else if (t->what == ALLFOLD_SOURCE && wanted == MLIR_TARGET)
        emit_mlir(&out, p);
    else if (t->what == ALLFOLD_SOURCE)
        emit_c(&out, p, prefix, false);
    else if (t->what == ALLFOLD_C_HEADER)
        emit_c_header(&out, p, prefix);
    else if (t->what != ALLFOLD_IR_DUMP)
        (t->what == ALLFOLD_EXPLANATION ? explain : explain_in_json)(&out, p);
    if (!(*t->result = strdup(text_of(&out))))
        fail_with(c, ALLFOLD_ERROR_MEMORY, "cannot allocate %zu bytes", out.length);
}

allfold_status allfold_translate(const allfold_source *source, allfold_output what, char **output) {
    context c = {};
    const allfold_status status = attempt(&c, translate, &(translation){source, what, output});
    context_free(&c);
    return status;
}
