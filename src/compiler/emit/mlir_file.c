/* A module in MLIR: a function for each kernel, with its launches as gpu.launch. */
#include "compiler/emit/mlir.h"

#include "device/device.h"

enum { MOST_BLOCKS = 65535 };

static const char shared_space[] = ", #gpu.address_space<workgroup>";

/* ---- Launches ------------------------------------------------------------------------------ */

/* Where each tile starts, and then where the last ends. */
static const expr **place_tiles(context *c, const launch *l) {
    const expr **places = reserve(c, l->tile_count + 1, sizeof(expr *));
    places[0] = whole(c, 0);
    for (int i = 0; i < l->tile_count; i++) {
        const expr *bytes = whole(c, af_types[l->tiles[i]->type].size);
        for (int axis = 0; axis < l->tiles[i]->axes; axis++)
            bytes = binary(c, MULTIPLY, bytes, l->tiles[i]->extents[axis]);
        places[i + 1] = binary(c, ADD, places[i],
                               binary(c, AND, binary(c, ADD, bytes, whole(c, 15)), whole(c, -16)));
    }
    return places;
}

static void declare_scratch(mlir_writer *w, const launch *l, const expr **places) {
    const char *bytes = TEXT(w, "memref<?xi8%s>", shared_space);
    const char *shared = l->tile_count ? OP(w, "gpu.dynamic_shared_memory : %s", bytes) : nullptr;
    for (int i = 0; i < l->tile_count + l->private_count; i++) {
        const array *a = i < l->tile_count ? l->tiles[i] : l->privates[i - l->tile_count];
        const char *type = w->types[a->id] =
            mlir_memref(w, a, i < l->tile_count ? shared_space : "");
        const char *sizes = mlir_sizes(w, a);
        w->values[a->id] = i < l->tile_count ? OP(w, "memref.view %s[%s][%s] : %s to %s", shared,
                                                  mlir_index(w, places[i]), sizes, bytes, type)
                                             : OP(w, "memref.alloca(%s) : %s", sizes, type);
    }
}

static void write_passes(mlir_writer *w, const launch *l) {
    const char *first = OP(w, "arith.index_cast %%block : index to i64");
    const char *step = OP(w, "arith.index_cast %%blocks : index to i64");
    w->lane = OP(w, "arith.index_cast %%lane : index to i64");
    w->lanes = OP(w, "arith.index_cast %%lanes : index to i64");
    if (!l->by_blocks) {
        first = OP(w, "arith.addi %s, %s : i64", OP(w, "arith.muli %s, %s : i64", first, w->lanes),
                   w->lane);
        step = OP(w, "arith.muli %s, %s : i64", step, w->lanes);
    }
    if (l->index_count)
        mlir_open_passes(w, l->indexes, l->index_count, first, step);
    mlir_list(w, *l->pass, l->by_blocks ? IN_BLOCK : IN_LANE);
    if (l->tile_count)
        WRITE(w, "gpu.barrier");
    if (l->index_count)
        WRITE(w, "}");
}

void mlir_launch(mlir_writer *w, const stmt *s) {
    context *c = w->context;
    const launch *l = s->launch;
    const int lanes = !l->index_count && !l->by_blocks ? 1
                      : l->lanes                       ? af_lanes_for(l->lanes, AF_MOST_LANES)
                                                       : GPU_LANES;
    const expr *most =
        l->by_blocks ? s->values[0] : binary(c, DIVIDE, s->values[0], whole(c, lanes));
    const expr **places = place_tiles(c, l);
    const char *blocks = mlir_index(
        w, binary(c, LEAST, binary(c, GREATEST, most, whole(c, 1)), whole(c, MOST_BLOCKS)));
    const char *one = mlir_index(w, whole(c, 1)), *threads = mlir_index(w, whole(c, lanes));
    const char *shared =
        l->tile_count ? TEXT(w, " dynamic_shared_memory_size %s",
                             mlir_expr(w, unary(c, CONVERT, ALLFOLD_I32, places[l->tile_count])))
                      : "";
    WRITE(w,
          "gpu.launch blocks(%%block, %%by, %%bz) in (%%blocks = %s, %%gy = %s, %%gz = %s) "
          "threads(%%lane, %%ty, %%tz) in (%%lanes = %s, %%sy = %s, %%sz = %s)%s {",
          blocks, one, one, threads, one, one, shared);
    declare_scratch(w, l, places);
    write_passes(w, l);
    WRITE(w, "gpu.terminator");
    WRITE(w, "}");
}

/* ---- Functions ----------------------------------------------------------------------------- */

static void take_scalar(mlir_writer *w, text *list, const variable *v) {
    put(list, "%s%s: %s", list->length ? ", " : "", w->values[v->id] = mlir_name(w),
        mlir_type(v->type));
}

/* An extent comes from the first array that names it. */
static void read_extents(mlir_writer *w, const array *a) {
    for (int axis = 0; axis < a->axes; axis++) {
        const expr *e = a->extents[axis];
        if (e->op != VARIABLE || w->values[e->variable->id])
            continue;
        const char *extent = OP(w, "memref.dim %s, %s : %s", w->values[a->id],
                                OP(w, "arith.constant %d : index", axis), w->types[a->id]);
        w->values[e->variable->id] = OP(w, "arith.index_cast %s : index to i64", extent);
    }
}

static void write_function(mlir_writer *w, const function *f, const char *head, mlir_place where) {
    text list = {.context = w->context}, results = list;
    EACH (p, f->parameters, f->parameter_count) {
        if (p->scalar) {
            take_scalar(w, &list, p->scalar);
            continue;
        }
        w->values[p->array->id] = mlir_name(w),
        w->types[p->array->id] = mlir_memref(w, p->array, "");
        put(&list, "%s%s: %s", list.length ? ", " : "", w->values[p->array->id],
            w->types[p->array->id]);
    }
    if (f->rank) {
        take_scalar(w, &list, f->rank);
        take_scalar(w, &list, f->ranks);
    }
    for (int i = 0; i < f->result_count; i++)
        put(&results, "%s%s", i ? ", " : "", mlir_type(f->results[i]));
    WRITE(w, "func.func %s%s(%s) -> (%s) {", head, f->name, text_of(&list), text_of(&results));
    EACH (p, f->parameters, f->parameter_count)
        if (p->array)
            read_extents(w, p->array);
    mlir_list(w, f->body, where);
    if (!f->result_count)
        WRITE(w, "return");
    WRITE(w, "}\n");
}

void emit_mlir(text *out, const program *p) {
    context *c = p->context;
    mlir_writer own = {c, out, reserve(c, c->ids + 1, sizeof(char *)),
                       .types = reserve(c, c->ids + 1, sizeof(char *))},
                *w = &own;
    bool has_ranks = false;
    WRITE(w, "// Written by Allfold " ALLFOLD_VERSION ". MLIR chooses the order of each fold.\n");
    for (int i = 0; i < p->prelude_count; i++)
        write_function(w, p->prelude[i], "private @allfold.", IN_LANE);
    for (int k = 0; k < p->kernel_count; k++) {
        has_ranks |= any_has(p->kernels[k]->body, is_allreduce);
        WRITE(w, "// %s", say_signature(c, p->kernels[k]));
        write_function(w, p->kernels[k], "@", ON_HOST);
    }
    if (has_ranks) {
        WRITE(w,
              "// Yours to give: in place, with the count, the allfold_type and the allfold_op.");
        WRITE(w, "func.func private @allfold_fold_over_ranks(index, i64, i64, i64)");
    }
}
