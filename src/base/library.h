/* Libraries that are loaded only when a feature needs them, and then stay loaded. */
#pragma once

#include "base/error.h"

typedef struct af_symbol {
    const char *name;
    void *pointer; /* to the function pointer that gets it */
} af_symbol;

/* Describes one library, in static memory. Both lists end with a zeroed entry. */
typedef struct af_library {
    const char *needed_for;
    const char *const *files; /* the first that loads counts */
    const af_symbol *symbols;
    bool loaded;
} af_library;

allfold_status af_library_load(af_library *library);
