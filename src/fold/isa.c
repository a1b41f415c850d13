#include "fold/isa.h"

#include <string.h>

#include "base/setting.h"

#if defined(__x86_64__)

#include <cpuid.h>

extern const af_isa af_isa_baseline, af_isa_avx2, af_isa_avx512;

static bool has_f16c(void) {
    unsigned a, b, c, d;
    return __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

int af_isa_list(const af_isa *sets[AF_MOST_ISAS]) {
    int count = 0;
    __builtin_cpu_init();
    sets[count++] = &af_isa_baseline;
    if (__builtin_cpu_supports("avx2") && has_f16c())
        sets[count++] = &af_isa_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &af_isa_avx512;
    return count;
}

#else

extern const af_isa af_isa_neon;

int af_isa_list(const af_isa *sets[AF_MOST_ISAS]) {
    sets[0] = &af_isa_neon;
    return 1;
}

#endif

allfold_status af_isa_choose(const af_isa **isa) {
    static const char *const names[] = {"auto", "baseline", "avx2", "avx512", "neon"};
    int wanted = 0;
    AF_TRY(af_setting_choice("ALLFOLD_ISA", names, AF_LENGTH(names), &wanted));

    const af_isa *sets[AF_MOST_ISAS];
    int count = af_isa_list(sets);
    for (int i = count - 1; i >= 0; i--) {
        if (wanted == 0 || strcmp(sets[i]->name, names[wanted]) == 0) {
            *isa = sets[i];
            return ALLFOLD_OK;
        }
    }
    return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "ALLFOLD_ISA is %s, but this CPU's best is %s",
                   names[wanted], sets[count - 1]->name);
}
