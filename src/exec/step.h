/* Runs a plan's steps: turns slots into addresses, and calls the kernels. */
#pragma once

#include "exec/job.h"

/* A peer's memory that takes the place of slots, from the start of this rank's part; else nullptr.
 */
typedef struct af_window {
    const char *in;
    char *out, *normed;
} af_window;

typedef struct af_work {
    const af_job *job;
    const af_plan *plan;
    af_parts in, out;
    const void **sources; /* room for a step's operands */
    void **destinations;

    /* A plan for one rank uses none of these. */
    const af_channel *channel;
    const af_window *windows;
    char *carriage; /* this rank's notice payload, if the job is carried */
    unsigned lends;

    char *staged; /* nullptr but in af_run_staged */
} af_work;

/* These need the standard floating-point mode.
 *
 * Runs a stage on elements [first, first + length) of each part, with the slots at `position`. */
void af_run_stage(const af_work *work, af_stage stage, size_t first, size_t length,
                  af_position position);

/* Copies elements [first, first + length) of a part from the inputs to `staged`, prefolded, or from
 * there to the outputs, with the epilogue. */
void af_run_staged(const af_work *work, bool is_input, int part, size_t first, size_t length);

/* After the last stage: normalises the rows that lie in more than one part. */
void af_norm_split_rows(const af_work *work);
