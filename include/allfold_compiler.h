/* Allfold's kernel compiler: loop nests with reductions, checked for races, fused, and run on
 * threads and SIMD, or on a GPU, with the same bits everywhere. docs/kernels.md has the language.
 *
 * This is a library of its own: link allfold_compiler.
 */
#ifndef ALLFOLD_COMPILER_H
#define ALLFOLD_COMPILER_H

#include <allfold.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The message of this library's last error on this thread. A fault in the source is an
 * ALLFOLD_ERROR_ARGUMENT, and its message has the file, the line, the column and a caret. */
const char *allfold_compiler_error(void);

/* Bits of allfold_source.flags. */
enum {
    ALLFOLD_STATIC_SCHEDULE = 1, /* no loop takes its passes from a shared counter */
    ALLFOLD_NO_FUSION = 2,
    ALLFOLD_ALL_THREADS = 4 /* even a small call uses all threads */
};

/* Zero means the default in every field after `length`. */
typedef struct allfold_source {
    size_t struct_size; /* sizeof(allfold_source) */
    const char *text;   /* in the language, or in MLIR */
    size_t length;
    const char *name; /* for messages */
    unsigned flags;

    /* "c", or a device as allfold_device_open takes it. allfold_compile also takes "auto", which is
     * a GPU if there is one, and "interpreter", the slow reference. allfold_translate also takes
     * "mlir". */
    const char *target;

    /* For allfold_compile: */
    int threads;        /* the most that a call uses; the default is allfold_cores() */
    allfold_comm *comm; /* for `ranks`; without one, there is one rank */

    /* For allfold_translate: put before each kernel's name in C. */
    const char *prefix;
} allfold_source;

/* ---- Compiling at run time ----------------------------------------------------------------- */

typedef struct allfold_module allfold_module;

/* For "c", runs the C compiler that the variable CC names, or else cc, unless the user's cache has
 * the result. It is local, also with a communicator. */
allfold_status allfold_compile(allfold_module **module, const allfold_source *source);

/* NULL is allowed. */
void allfold_module_destroy(allfold_module *module);

/* The device that the target stands for, or NULL for the CPU. */
allfold_device *allfold_module_device(const allfold_module *module);

typedef enum allfold_role { ALLFOLD_SCALAR, ALLFOLD_IN, ALLFOLD_OUT, ALLFOLD_INOUT } allfold_role;

enum { ALLFOLD_MOST_AXES = 8, ALLFOLD_MOST_PARAMETERS = 64, ALLFOLD_MOST_RESULTS = 8 };

typedef struct allfold_parameter {
    const char *name;
    allfold_type type;
    allfold_role role;
    int axes;
} allfold_parameter;

/* It belongs to its module. */
typedef struct allfold_kernel {
    const char *name, *signature;
    const allfold_parameter *parameters;
    const allfold_type *results;
    int parameter_count, result_count;
    int uses_ranks, is_collective; /* the second: it folds over them */
} allfold_kernel;

/* Each gives NULL if there is none. */
const allfold_kernel *allfold_find_kernel(const allfold_module *module, const char *name);
const allfold_kernel *allfold_kernel_at(const allfold_module *module, int index);

/* One for each parameter. An array is dense, row-major, and aligned as its elements are. */
typedef struct allfold_argument {
    const void *data; /* the array, or the scalar */
    int64_t extents[ALLFOLD_MOST_AXES];

    /* Of an array on a device, and the same for all such: the kernel runs there. Other arrays are
     * copied to that device, or else to the module's, and back. */
    allfold_stream stream;
} allfold_argument;

/* Sets the extents of each `out` array whose `data` is NULL, from the other arguments. */
allfold_status allfold_kernel_shapes(const allfold_kernel *kernel, allfold_argument *arguments);

/* results[i] points to room for result i. Any threads may call at once, but for a kernel that is a
 * collective of the module's communicator. After an error, the arrays that it
 * writes are unspecified. Work on a device's arrays may still be in their stream on return. */
allfold_status allfold_kernel_call(const allfold_kernel *kernel, const allfold_argument *arguments,
                                   void *const *results);

/* ---- Translating --------------------------------------------------------------------------- */

typedef enum allfold_output {
    ALLFOLD_SOURCE, /* for the target; it needs nothing of Allfold's */
    ALLFOLD_C_HEADER,
    ALLFOLD_EXPLANATION, /* the nests, the barriers, and the fusions that were declined */
    ALLFOLD_EXPLANATION_JSON,
    ALLFOLD_IR_DUMP /* after each pass */
} allfold_output;

/* The output is for free(). */
allfold_status allfold_translate(const allfold_source *source, allfold_output what, char **output);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
