/* C source to a loaded library, through the system's compiler and the user's cache. */
#pragma once

#include "compiler/ir/context.h"

/* Returns a handle for dlsym and dlclose. */
void *load_c(context *c, const char *source);
