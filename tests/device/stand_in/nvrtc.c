/* Compiles with the host's C++ compiler. Each source and its library stay in STAND_IN_FOLDER, where
 * test_cuda_code.py finds them for the real NVRTC. */
#include <inttypes.h>
#include <nvrtc.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.h"

enum { PATH_BYTES = 1024 };

struct _nvrtcProgram { /* NOLINT(*reserved-identifier, cert-dcl*) */
    char stem[PATH_BYTES], library[PATH_BYTES + 8];
    char source[];
};

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result ? "see the C++ compiler's output" : "no error";
}

/* STAND_IN_FAULT is a piece of source text, whose first character becomes 0. */
static void plant_fault(char *source) {
    const char *text = getenv("STAND_IN_FAULT");
    char *found = text ? strstr(source, text) : nullptr;
    if (found)
        *found = '0';
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name,
                               int numHeaders, const char *const *headers,
                               const char *const *includeNames) {
    const size_t bytes = strlen(src) + 1;
    if (!name || numHeaders || headers || includeNames ||
        !(*prog = calloc(1, sizeof **prog + bytes)))
        return NVRTC_ERROR_INVALID_INPUT;
    memcpy((*prog)->source, src, bytes);
    plant_fault((*prog)->source);
    snprintf((*prog)->stem, PATH_BYTES, STAND_IN_FOLDER "/%016" PRIx64,
             af_hash_text(0, (*prog)->source));
    snprintf((*prog)->library, sizeof(*prog)->library, "%s.so", (*prog)->stem);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    return free(*prog), NVRTC_SUCCESS;
}

/* A kernel may stand twice, on both sides of an #if. */
static bool write_source(const char *path, const char *source) {
    static const char mark[] = "\nAF_KERNEL(";
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    fprintf(file, "%s\n#ifdef ENTRY\n", source);
    for (const char *name = source; (name = strstr(name, mark));) {
        name += strlen(mark);
        const int length = (int)strcspn(name, ",");
        fprintf(file, "#ifndef has_%.*s\n#define has_%.*s\nENTRY(%.*s)\n#endif\n", length, name,
                length, name, length, name);
    }
    fputs("#endif\n", file);
    return fclose(file) == 0;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    char source[2 * PATH_BYTES], library[2 * PATH_BYTES], kept[2 * PATH_BYTES];
    const char *contraction = "-ffp-contract=fast";
    for (int i = 0; i < numOptions; i++)
        contraction = strcmp(options[i], "--fmad=false") ? contraction : "-ffp-contract=off";
    snprintf(source, sizeof source, "%s-%d.cpp", prog->stem, gettid());
    snprintf(library, sizeof library, "%s-%d.so", prog->stem, gettid());
    snprintf(kept, sizeof kept, "%s.cu", prog->stem);
    if (!write_source(source, prog->source))
        return NVRTC_ERROR_COMPILATION;
    if (access(prog->library, R_OK) == 0)
        return rename(source, kept) ? NVRTC_ERROR_COMPILATION : NVRTC_SUCCESS;
    const char *const command[] = {"g++",
                                   "-std=c++23",
                                   "-O0",
                                   "-w",
                                   "-fPIC",
                                   "-fno-gnu-unique",
                                   "-shared",
                                   "-march=native",
                                   contraction,
                                   "-fsanitize=alignment,signed-integer-overflow,bounds",
                                   "-fsanitize-undefined-trap-on-error",
                                   "-include",
                                   STAND_IN_LANES,
                                   source,
                                   "-o",
                                   library,
                                   STAND_IN_DRIVER,
                                   nullptr};
    pid_t child;
    int outcome = 1;
    if (posix_spawnp(&child, command[0], nullptr, nullptr, (char **)command, environ) == 0)
        waitpid(child, &outcome, 0);
    return outcome || rename(source, kept) || rename(library, prog->library)
               ? NVRTC_ERROR_COMPILATION
               : NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    return *logSizeRet = strlen(prog->stem) + 1, NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    return memcpy(log, prog->stem, strlen(prog->stem) + 1), NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    return *cubinSizeRet = sizeof prog->library, NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    return memcpy(cubin, prog->library, sizeof prog->library), NVRTC_SUCCESS;
}
