/* A file of C: each kernel's function, the entries around it, and the header. */
#include <string.h>

#include "compiler/emit/c.h"
#include "compiler/emit/host.h"

extern const char host_text[], runtime_text[];

/* ---- Lists of parameters ------------------------------------------------------------------- */

static const char *public_type(allfold_type type) {
    static const char *const names[] = {"",         "double",   "float",    "uint16_t", "uint16_t",
                                        "int8_t",   "int16_t",  "int32_t",  "int64_t",  "uint8_t",
                                        "uint16_t", "uint32_t", "uint64_t", "uint8_t"};
    return names[type];
}

typedef enum manner {
    DECLARED,
    PASSED,
    UNPACKED /* from `void **given`, which points at each scalar, array, extent and result in turn
              */
} manner;

static void put_one(text *t, manner how, const char *type, bool is_pointer, const char *name,
                    int number) {
    if (how == UNPACKED)
        put(t, ", %s(%s *)given[%d]", is_pointer ? "" : "*", type, number);
    else
        put(t, ", %s%s%s", how == DECLARED ? type : "",
            how == PASSED ? ""
            : is_pointer  ? " *"
                          : " ",
            name);
}

/* Each begins with a comma. Without `with_arrays`, it has only what sizes follow from. */
static const char *parameters_of(emitter *e, const function *f, manner how, bool with_arrays) {
    text t = {.context = e->context};
    int number = 0;
    for (const parameter *p = f->parameters; p < f->parameters + f->parameter_count;
         p++, number++) {
        if (p->scalar)
            put_one(&t, how, public_type(p->scalar->type), false, NAME_OF(e, p->scalar), number);
        else if (with_arrays)
            put_one(
                &t, how,
                SAY(e, "%s%s", p->array->role == IN ? "const " : "", public_type(p->array->type)),
                true, NAME_OF(e, p->array), number);
    }
    for (int i = 0; i < f->extent_count; i++)
        put_one(&t, how, "int64_t", false, NAME_OF(e, f->extents[i]), number++);
    for (int i = 0; with_arrays && i < f->result_count; i++)
        put_one(&t, how, public_type(f->results[i]), true, SAY(e, "result%d", i), number++);
    return text_of(&t);
}

static const char *alone(const char *parameters) {
    return *parameters ? parameters + 2 : "void";
}

/* ---- A kernel ------------------------------------------------------------------------------ */

static void emit_ranks(emitter *e, const function *f) {
    if (f->rank)
        LINE(e, "const i64 %s = host->rank, %s = af_max_i64(host->ranks, 1);", NAME_OF(e, f->rank),
             NAME_OF(e, f->ranks));
}

static void emit_layout(emitter *e, const function *f, int k) {
    LINE(e, "/* The bytes of the workspace, or -1, and where its buffers lie. */");
    LINE(e, "static i64 af_layout%d(const allfold_host *host, i64 (*places)[2]%s) {", k,
         parameters_of(e, f, DECLARED, false));
    emit_ranks(e, f);
    LINE(e, "const int threads = host->threads;");
    LINE(e, "i64 total = %s;", e->needs_shared ? "sizeof(af_shared)" : "0");
    for (int i = 0; i < e->buffer_count; i++)
        LINE(e, "total = af_reserve(total, %s, %s, places[%d]);", e->buffers[i].bytes,
             e->buffers[i].is_private ? "threads" : "1", i);
    LINE(e, "return total;");
    LINE(e, "}\n");
}

static void emit_entry_checks(emitter *e, const function *f, int k) {
    LINE(e, "i64 places[%d][2];", e->buffer_count + 1);
    LINE(e, "int wrong = af_layout%d(host, places%s) < 0;", k, parameters_of(e, f, PASSED, false));
    for (int i = 0; i < f->parameter_count; i++) {
        if (f->parameters[i].array) {
            const char *bytes = c_bytes_of_parameter(e, f->parameters[i].array);
            LINE(e, "const i64 %s = %s;", bytes, c_bytes(e, f->parameters[i].array));
            LINE(e, "wrong |= %s < 0;", bytes);
        }
    }
    LINE(e, "if (wrong)");
    LINE(e, "    return ALLFOLD_KERNEL_EXTENT;");
    for (int i = 0; i < f->parameter_count; i++) {
        for (int j = 0; j < i && f->parameters[i].array; j++) {
            const array *a = f->parameters[j].array, *b = f->parameters[i].array;
            if (a && (a->role != IN || b->role != IN))
                LINE(e, "wrong |= af_overlap(%s, %s, %s, %s);", NAME_OF(e, a),
                     c_bytes_of_parameter(e, a), NAME_OF(e, b), c_bytes_of_parameter(e, b));
        }
    }
    LINE(e, "if (wrong)");
    LINE(e, "    return ALLFOLD_KERNEL_OVERLAP;");
}

static void emit_messages(emitter *e, const char *head) {
    LINE(e, "%s(int code) {", head);
    LINE(e, "static const char *const messages[] = {");
    LINE(e, "\"no error\", \"an array that is written overlaps another\", \"an extent is negative "
            "or too large\",");
    LINE(e, "\"there is no memory for the workspace\", \"a fold over the ranks has failed\",");
    for (int i = 0; i < e->message_count; i++)
        LINE(e, "%s,", say_quoted(e->context, e->messages[i], false));
    LINE(e, "};");
    LINE(e, "return messages[code < 0 || code >= %d ? 0 : code];",
         ALLFOLD_KERNEL_CHECKS + e->message_count);
    LINE(e, "}\n");
}

static const char *part_head(emitter *e, const function *f, const char *name) {
    return SAY(e, "int %s_part(const allfold_host *host%s)", name,
               parameters_of(e, f, DECLARED, true));
}

static const char *workspace_head(emitter *e, const function *f, const char *name) {
    return SAY(e, "size_t %s_workspace(const allfold_host *host%s)", name,
               parameters_of(e, f, DECLARED, false));
}

/* The body comes first, since it tells which buffers there are. */
static void emit_kernel(emitter *e, const function *f, int k, const char *name,
                        const char *linkage) {
    text *file = e->out, body = {e->context, .indent = 1};
    e->buffer_count = e->message_count = e->temporaries = 0;
    e->needs_shared = false;
    memset(e->name_counts, 0, sizeof e->name_counts);
    const char *head = part_head(e, f, name);
    e->out = &body;
    emit_shared_list(e, f->body);
    e->out = file;
    LINE(e, "/* ---- %s ---- */\n", f->name);
    emit_layout(e, f, k);
    LINE(e, "%s%s {", linkage, head);
    emit_ranks(e, f);
    emit_entry_checks(e, f, k);
    LINE(e, "af_thread self = {host, 0, 0, 0};");
    if (e->needs_shared)
        LINE(e, "af_share_workspace(&self);");
    put(file, "\n%s", text_of(&body));
    LINE(e, "return af_barrier(&self);");
    LINE(e, "}\n");
    LINE(e, "%s%s {", linkage, workspace_head(e, f, name));
    LINE(e, "i64 places[%d][2];", e->buffer_count + 1);
    LINE(e, "return (size_t)af_max_i64(af_layout%d(host, places%s), 0);", k,
         parameters_of(e, f, PASSED, false));
    LINE(e, "}\n");
    emit_messages(e, SAY(e, "%sconst char *%s_error", linkage, name));
}

static void emit_plain_entry(emitter *e, const function *f, const char *name) {
    LINE(e, "#if __STDC_HOSTED__");
    LINE(e, "int %s(%s) {", name, alone(parameters_of(e, f, DECLARED, true)));
    LINE(e, "allfold_host host = {.threads = 1};");
    LINE(e, "const size_t bytes = %s_workspace(&host%s);", name,
         parameters_of(e, f, PASSED, false));
    LINE(e, "if (bytes && !(host.workspace = aligned_alloc(64, bytes)))");
    LINE(e, "    return ALLFOLD_KERNEL_MEMORY;");
    LINE(e, "const int code = %s_part(&host%s);", name, parameters_of(e, f, PASSED, true));
    LINE(e, "free(host.workspace);");
    LINE(e, "return code;");
    LINE(e, "}");
    LINE(e, "#endif\n");
}

static void emit_loader_entries(emitter *e, const function *f, int k, const char *name) {
    LINE(e, "static f64 af_useful%d(const allfold_host *host%s) {", k,
         parameters_of(e, f, DECLARED, false));
    emit_ranks(e, f);
    LINE(e, "f64 useful = 1, worth;");
    emit_estimate(e, f->body);
    LINE(e, "return useful;");
    LINE(e, "}\n");
    LINE(e, "static size_t af_plan%d(allfold_host *host, void **given, int may_idle) {", k);
    LINE(e, "const f64 useful = af_useful%d(host%s);", k, parameters_of(e, f, UNPACKED, false));
    LINE(e, "host->threads = may_idle && useful < host->threads ? (int)useful : host->threads;");
    LINE(e, "return %s_workspace(host%s);", name, parameters_of(e, f, UNPACKED, false));
    LINE(e, "}\n");
    LINE(e, "static int af_run%d(const allfold_host *host, void **given) {", k);
    LINE(e, "return %s_part(host%s);", name, parameters_of(e, f, UNPACKED, true));
    LINE(e, "}\n");
}

/* ---- Files --------------------------------------------------------------------------------- */

static void emit_function(emitter *e, const function *f) {
    memset(e->name_counts, 0, sizeof e->name_counts);
    text list = {.context = e->context};
    EACH (p, f->parameters, f->parameter_count)
        put(&list, ", %s %s", c_type(p->scalar->type), NAME_OF(e, p->scalar));
    LINE(e, "AF_INLINE %s af_%s(%s) {", c_type(f->results[0]), f->name, alone(text_of(&list)));
    for (const stmt *s = f->body; s; s = s->next)
        if (s->kind == RETURN)
            LINE(e, "return %s;", c_expr(e, s->values[0]));
        else
            emit_statement(e, s);
    LINE(e, "}\n");
}

void emit_functions(emitter *e, const program *p) {
    put(e->out, "/* ---- Functions ---- */\n\n");
    for (int i = 0; i < p->prelude_count; i++)
        emit_function(e, p->prelude[i]);
}

static emitter begin(text *out, const program *p) {
    emitter e = {p->context, out,
                 .names = reserve(p->context, p->context->ids + 1, sizeof(char *))};
    put(out,
        "/* Written by Allfold " ALLFOLD_VERSION
        ". Change the kernels' source, and not this. */\n%s\n",
        host_text);
    return e;
}

static void declare_externs(emitter *e, const program *p) {
    for (int i = 0; i < p->extern_count; i++)
        LINE(e, "void %s(%s);\n", p->externs[i]->name,
             alone(parameters_of(e, p->externs[i], DECLARED, true)));
}

/* Other names that C has taken show as errors of its compiler. */
static const char *symbol_of(emitter *e, const function *f, const char *prefix) {
    static const char taken[] =
        " alignas alignof asm auto bool break case char const constexpr continue default do double "
        "enum false float free goto host inline int long main nullptr register restrict short "
        "signed sizeof static static_assert struct switch thread_local true typedef typeof "
        "typeof_unqual union unsigned void volatile while ";
    const char *name = SAY(e, "%s%s", prefix, f->name);
    if (strstr(taken, SAY(e, " %s ", name)) || !strncmp(name, "af_", 3))
        fail_at(e->context, f->place,
                "%s cannot be the name of a C function: rename it, or give a prefix", name);
    return name;
}

void emit_c(text *out, const program *p, const char *prefix, bool for_loader) {
    emitter own = begin(out, p), *e = &own;
    if (!for_loader)
        put(out, "#if __STDC_HOSTED__\nvoid *aligned_alloc(size_t alignment, size_t bytes);\nvoid "
                 "free(void *memory);\n#endif\n\n");
    put(out, "%s\n", runtime_text);
    emit_functions(e, p);
    declare_externs(e, p);
    for (int k = 0; k < p->kernel_count; k++) {
        const char *name =
            for_loader ? SAY(e, "af_kernel%d", k) : symbol_of(e, p->kernels[k], prefix);
        emit_kernel(e, p->kernels[k], k, name, for_loader ? "static " : "");
        if (for_loader)
            emit_loader_entries(e, p->kernels[k], k, name);
        else
            emit_plain_entry(e, p->kernels[k], name);
    }
    if (!for_loader)
        return;
    LINE(e, "void (*const allfold_kernels[][3])(void) = {");
    for (int k = 0; k < p->kernel_count; k++)
        LINE(e,
             "{(void (*)(void))af_plan%d, (void (*)(void))af_run%d, (void "
             "(*)(void))af_kernel%d_error},",
             k, k, k);
    LINE(e, "};");
}

void emit_c_header(text *out, const program *p, const char *prefix) {
    put(out, "#pragma once\n");
    emitter own = begin(out, p), *e = &own;
    put(out,
        "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n"
        "/* Arrays are dense and row-major, and their named extents follow the parameters. Each "
        "kernel\n"
        " * has a plain entry for one thread, which needs malloc; an entry for each of the host's "
        "threads;\n"
        " * the size of that one's workspace; and the text of the codes that they return. */\n\n");
    declare_externs(e, p);
    for (int k = 0; k < p->kernel_count; k++) {
        const function *f = p->kernels[k];
        const char *name = symbol_of(e, f, prefix);
        memset(e->name_counts, 0, sizeof e->name_counts);
        LINE(e, "/* %s */", say_signature(e->context, f));
        LINE(e, "int %s(%s);", name, alone(parameters_of(e, f, DECLARED, true)));
        LINE(e, "%s;", part_head(e, f, name));
        LINE(e, "%s;", workspace_head(e, f, name));
        LINE(e, "const char *%s_error(int code);\n", name);
    }
    put(out, "#ifdef __cplusplus\n}\n#endif\n");
}
