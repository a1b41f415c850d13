/* The limits that docs/kernels.md states. */
#pragma once

enum {
    MOST_SOURCE_KIB = 1024,
    MOST_MIB = 256,         /* of the compiler's own memory */
    MOST_NODES = 200000,    /* in a file, once helpers are inlined */
    MOST_STEPS = 200000000, /* of analysis: about a second */
    MOST_DEPTH = 200,       /* of an expression, and of the parser's recursion */
    MOST_NESTING = 24,      /* of loops, folds and conditions */
    MOST_AXES = 8,
    MOST_ITEMS = 8, /* of a tuple */
    MOST_PARAMETERS = 64,
    MOST_NAME = 64,
    EXTENT_BITS = 48
};
