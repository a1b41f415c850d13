/* Copies elements [first, first + count) of a side's one strided buffer to or from dense memory. */
#pragma once

#include "exec/job.h"

void af_pack(char *dense, const af_side *side, size_t columns, size_t first, size_t count);
void af_unpack(const char *dense, const af_side *side, size_t columns, size_t first, size_t count);
