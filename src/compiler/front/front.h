/* Text to IR. Each reads the context's source. */
#pragma once

#include "compiler/ir/ir.h"

program *parse_fold(context *c);
program *parse_mlir(context *c);

/* By its first word. */
bool is_mlir(context *c);
