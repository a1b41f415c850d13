#pragma once

#include "compiler/ir/ir.h"

/* Sets the kernel's `steering`. */
void find_steering(context *c, function *kernel);
