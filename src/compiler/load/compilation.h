/* From a source to its IR, with errors turned back into statuses. */
#pragma once

#include <allfold_compiler.h>

#include "compiler/ir/ir.h"

AF_PRINTF(2) allfold_status report(allfold_status status, const char *format, ...);

/* Runs `work` in the standard floating-point mode, and reports the error that it jumps out with. */
allfold_status attempt(context *c, void (*work)(context *c, void *state), void *state);

typedef enum target { C_TARGET, INTERPRETER_TARGET, MLIR_TARGET, ANY_TARGET, GPU_TARGET } target;

/* It checks the source first. */
target target_of(context *c, const allfold_source *source);

program *analyse_source(context *c, const allfold_source *source, bool is_for_gpu, text *dump);

/* The same source again, with no pass run: for the interpreter, which is their reference too. */
program *parse_source(context *c);
