/* <mpi.h>, with its functions and handles resolved at run time: see symbols.c. */
#pragma once

#include <mpi.h>
#include <stdatomic.h>

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

typedef enum symbol_kind { REQUIRED_FUNCTION, OPTIONAL_FUNCTION, GLOBAL_OBJECT } symbol_kind;

/* Exits if the program's MPI library has another ABI, or lacks a symbol that is not optional. */
void *resolve_symbol(const char *name, symbol_kind kind);

static inline void *get_cached_symbol(void *_Atomic *cache, const char *name, symbol_kind kind) {
    if (!atomic_load(cache))
        atomic_store(cache, resolve_symbol(name, kind));
    return atomic_load(cache);
}

#define RESOLVE(name, kind)                                                                        \
    __extension__({                                                                                \
        static void *_Atomic symbol_cache;                                                         \
        get_cached_symbol(&symbol_cache, name, kind);                                              \
    })

/* The first definition of a function after the interposer. Every call into MPI goes through it. */
#define NEXT(name) ((typeof(name) *)RESOLVE(#name, REQUIRED_FUNCTION))

/* The same for an extension, which another release with the same ABI may lack. */
#define NEXT_OR_NULL(name) ((typeof(name) *)RESOLVE(#name, OPTIONAL_FUNCTION))

#ifdef OPEN_MPI /* its predefined handles are addresses of global objects */
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)RESOLVE(#global, GLOBAL_OBJECT))
#endif
