/* What the parts of the back end for CUDA and OpenCL share. Expressions and plain statements are
 * written as in C, on top of src/device/dialect.inc. */
#pragma once

#include "compiler/emit/c.h"
#include "device/device.h"

typedef struct gpu_emitter {
    emitter c;
    const launch *launch;
    bool lanes_may_fail; /* on their own, while their block has barriers to come */
    const char *way_out; /* the label after what one lane is running alone, or nullptr */
} gpu_emitter;

static inline gpu_emitter *gpu_of(emitter *e) {
    return (gpu_emitter *)e;
}

/* ---- gpu_statements.c ---------------------------------------------------------------------- */

bool gpu_takes_over(emitter *e, const stmt *s);

/* Of a LAUNCH. Returns whether it has a row form. */
bool emit_gpu_passes(emitter *e, const stmt *s);

/* Opens the loop over a block's passes, and declares their indexes. */
void open_block_passes(emitter *e, const launch *l);
void emit_block_barrier(emitter *e, bool awaits_copies);

/* Around statements that not all lanes of a block run, if the condition holds. A lane that fails a
 * check skips to the end, and skips all such from then on. The second takes what the first gave. */
const char *begin_alone(emitter *e, const char *condition);
void end_alone(emitter *e, const char *outer);

/* ---- gpu_runs.c ---------------------------------------------------------------------------- */

/* As they are in pass number `at`. */
void declare_indexes(emitter *e, variable *const *indexes, int count, const char *at);

/* The passes from `at` on, `length` of them or as many as lie below `end`. */
typedef struct run {
    variable *const *indexes;
    int count, length;
    const char *at, *end;
    const stmt *stmt;  /* the list of a pass, or the fold whose leaves they are */
    const char *cells; /* of that fold's leaves */

    /* Writes pass number `k` of the run, whose indexes are declared. */
    void (*emit)(emitter *e, const struct run *r, const char *k);

    const struct streams *streams; /* only in the row form */
} run;

void emit_run(emitter *e, const run *r);

/* A run's `emit` for the list of a loop. */
void emit_pass(emitter *e, const run *r, const char *k);

enum { MOST_STREAMS = 16 };

/* Elements that are adjacent in adjacent passes, and so can be in registers during a run. */
typedef struct stream {
    const expr *element;
    const char *name, *address;
    bool is_read, is_written;
} stream;

typedef struct streams {
    context *context;
    const variable *index;
    const stmt *body;
    int length;
    accesses all;
    stream items[MOST_STREAMS];
    int count;
} streams;

void find_streams(streams *s, const run *r);

/* ---- gpu_folds.c --------------------------------------------------------------------------- */

void emit_lane_fold(emitter *e, const stmt *s);
void emit_block_fold(emitter *e, const stmt *s);

/* The fold `r.stmt` in the row form. `emit_group` writes the run of one round. */
void emit_row_fold(emitter *e, run r, void (*emit_group)(emitter *e, const run *r));

/* ---- gpu_rows.c ---------------------------------------------------------------------------- */

/* If the launch has a row form, writes it and an open #else, and returns true. */
bool emit_row_form(emitter *e);
