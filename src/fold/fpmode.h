/* Kernels run with round-to-nearest, denormals kept and traps off, whatever the caller has set:
 *
 *     af_fpmode callers = af_fpmode_enter();
 *     kernels, called through pointers, so that the compiler cannot move their arithmetic;
 *     af_fpmode_leave(callers);
 */
#pragma once

#include "base/common.h"

#if defined(__x86_64__)

typedef uint32_t af_fpmode;
enum { AF_FPMODE_STANDARD = 0x1f80, AF_FPMODE_CONTROL = 0xffc0 }; /* MXCSR, less its sticky flags */

static inline af_fpmode af_fpmode_get(void) {
    return __builtin_ia32_stmxcsr();
}

static inline void af_fpmode_set(af_fpmode mode) {
    __builtin_ia32_ldmxcsr(mode);
}

#else

typedef uint64_t af_fpmode;
enum { AF_FPMODE_STANDARD = 0, AF_FPMODE_CONTROL = 0x7ffffff }; /* FPCR */

static inline af_fpmode af_fpmode_get(void) {
    af_fpmode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static inline void af_fpmode_set(af_fpmode mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#endif

static inline af_fpmode af_fpmode_enter(void) {
    af_fpmode callers = af_fpmode_get();
    if (AF_UNLIKELY((callers & AF_FPMODE_CONTROL) != AF_FPMODE_STANDARD))
        af_fpmode_set(AF_FPMODE_STANDARD);
    return callers;
}

static inline void af_fpmode_leave(af_fpmode callers) {
    if (AF_UNLIKELY((callers & AF_FPMODE_CONTROL) != AF_FPMODE_STANDARD))
        af_fpmode_set(callers);
}
