/* A file for CUDA and OpenCL: an entry for each launch. */
#include <string.h>

#include "compiler/emit/gpu.h"

extern const char dialect_text[], gpu_runtime_text[];

/* A GPU's compiler may move an access through a restricted pointer across a barrier, so only arrays
 * that nobody writes have one. */
static void emit_head(emitter *e, const stmt *s, const char *name) {
    const launch *l = s->launch;
    text list = {.context = e->context};
    if (l->array_count + l->input_count + GPU_COMMON + l->tile_count + l->private_count >
            AF_MOST_ARGUMENTS ||
        l->output_count > AF_MOST_ARGUMENTS)
        fail_at(e->context, s->place, "on a GPU, a nest may use at most %d arrays and variables",
                AF_MOST_ARGUMENTS - GPU_COMMON);
    for (int i = 0; i < l->array_count; i++)
        put(&list,
            writes_to(s->body, l->arrays[i]) ? "AF_GLOBAL %s *%s, "
                                             : "AF_GLOBAL const %s *__restrict__ %s, ",
            c_type(l->arrays[i]->type), NAME_OF(e, l->arrays[i]));
    for (int i = 0; i < l->input_count; i++)
        put(&list, "%s %s, ", c_type(l->inputs[i]->type), NAME_OF(e, l->inputs[i]));
    put(&list,
        "\n          AF_GLOBAL u64 *af_report, AF_GLOBAL u8 *af_spill, AF_GLOBAL u8 *af_own, "
        "i64 af_tile_bytes, i64 af_own_bytes");
    for (int i = 0; i < l->tile_count + l->private_count; i++)
        put(&list, ", i64 place%d", i);
    LINE(e, "/* Line %d */", position_of(e->context, s->place).line);
    LINE(e, "AF_KERNEL(%s, %d, %s) {", name, most_lanes_of(l), text_of(&list));
}

static void emit_scratch(emitter *e, const launch *l) {
    for (int i = 0; i < l->tile_count + l->private_count; i++) {
        const bool is_tile = i < l->tile_count;
        const array *a = is_tile ? l->tiles[i] : l->privates[i - l->tile_count];
        const char *type = SAY(e, "%s %s", is_tile ? "AF_TILE" : "AF_GLOBAL", c_type(a->type));
        LINE(e, "%s *const %s = (%s *)(%s + (place%d & -16));", type, NAME_OF(e, a), type,
             is_tile ? SAY(e, "af_tiles(%d)", l->widest_fold * GPU_CELL_BYTES) : "af_privates", i);
    }
}

static void emit_launches(emitter *e, const function *f, const stmt *list, gpu_code *code) {
    for (const stmt *s = list; s; s = s->next) {
        if (s->kind != LAUNCH) {
            emit_launches(e, f, s->body, code);
            emit_launches(e, f, s->otherwise, code);
            continue;
        }
        const char *name = SAY(e, "%s_launch%d", f->name, s->launch->number);
        int count = code->entry_count;
        APPEND(e->context, code->starts, count, e->out->length);
        APPEND(e->context, code->entries, code->entry_count, name);
        emit_head(e, s, name);
        emit_scratch(e, s->launch);
        const bool has_row_form = emit_gpu_passes(e, s);
        count = code->entry_count - 1;
        APPEND(e->context, code->has_row_form, count, has_row_form);
        LINE(e, "}\n");
    }
}

gpu_code emit_gpu(context *c, const program *p) {
    text out = {.context = c};
    gpu_emitter own = {
        .c = {c, &out, reserve(c, c->ids + 1, sizeof(char *)), .takes_over = gpu_takes_over}};
    emitter *e = &own.c;
    gpu_code code = {};
    put(&out, "/* Written by Allfold " ALLFOLD_VERSION ", for CUDA and OpenCL alike. */\n%s%s",
        dialect_text, gpu_runtime_text);
    emit_functions(e, p);
    for (int k = 0; k < p->kernel_count; k++) {
        memset(e->name_counts, 0, sizeof e->name_counts);
        LINE(e, "/* ---- %s ---- */\n", say_signature(c, p->kernels[k]));
        emit_launches(e, p->kernels[k], p->kernels[k]->body, &code);
    }
    int count = code.entry_count;
    APPEND(c, code.starts, count, out.length);
    code.source = text_of(&out), code.messages = e->messages;
    return code;
}
