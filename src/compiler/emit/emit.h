/* The IR, after all passes, as other text. */
#pragma once

#include "compiler/ir/ir.h"
#include "device/device.h"

/* With `for_loader`, kernel k has row k of the table `allfold_kernels` in place of the usual
 * entries: see load/module.h. */
void emit_c(text *out, const program *p, const char *prefix, bool for_loader);
void emit_c_header(text *out, const program *p, const char *prefix);

/* One text for CUDA and OpenCL, with an entry for each launch. */
typedef struct gpu_code {
    const char *source;
    const char **entries, **messages; /* the second by code, from ALLFOLD_KERNEL_CHECKS on */
    size_t *starts;                   /* of each entry in the source, and then its end */
    bool *has_row_form;               /* by entry: see gpu_rows.c */
    int entry_count;
} gpu_code;

/* An entry's parameters are the launch's arrays and inputs, these, and then the place of each of
 * its tiles and of its private arrays, in bytes. */
enum { GPU_REPORT, GPU_SPILL, GPU_OWN, GPU_TILE_BYTES, GPU_OWN_BYTES, GPU_COMMON };

/* A shared fold has this much shared memory for each of its values, before the tiles. */
enum { GPU_CELL_BYTES = 256, GPU_LANES = 256 };

static inline int most_lanes_of(const launch *l) {
    return l->lanes      ? af_lanes_for(l->lanes, AF_MOST_LANES)
           : l->is_light ? AF_MOST_LANES
                         : GPU_LANES;
}

gpu_code emit_gpu(context *c, const program *p);
void emit_mlir(text *out, const program *p);

void explain(text *out, const program *p);
void explain_in_json(text *out, const program *p);
