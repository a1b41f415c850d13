/* CUDA source to machine code. */
#include <stdio.h>

#include "base/library.h"
#include "base/sys.h"
#include "device/device.h"

typedef struct nvrtc_functions {
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*log_bytes)(void *program, size_t *bytes);
    int (*log)(void *program, char *log);
    int (*cubin_bytes)(void *program, size_t *bytes);
    int (*cubin)(void *program, char *cubin);
    int (*destroy)(void **program);
    const char *(*error_text)(int error);
} nvrtc_functions;

#define NVRTC_SYMBOLS(functions)                                                                   \
    ((const af_symbol[]){{"nvrtcCreateProgram", &(functions).create},                              \
                         {"nvrtcCompileProgram", &(functions).compile},                            \
                         {"nvrtcGetProgramLogSize", &(functions).log_bytes},                       \
                         {"nvrtcGetProgramLog", &(functions).log},                                 \
                         {"nvrtcGetCUBINSize", &(functions).cubin_bytes},                          \
                         {"nvrtcGetCUBIN", &(functions).cubin},                                    \
                         {"nvrtcDestroyProgram", &(functions).destroy},                            \
                         {"nvrtcGetErrorString", &(functions).error_text},                         \
                         {}})

/* A process may need both, if its GPUs differ. */
static nvrtc_functions functions[2];
static const char *const files[] = {"libnvrtc.so.13", "libnvrtc.so.12", nullptr};
static af_library libraries[] = {
    {"CUDA kernels need NVRTC 12 or 13", files, .symbols = NVRTC_SYMBOLS(functions[0])},
    {"CUDA kernels need NVRTC 12 on a driver older than 13 or a GPU older than sm_75", files + 1,
     .symbols = NVRTC_SYMBOLS(functions[1])}};

static allfold_status report_failure(const nvrtc_functions *nvrtc, void *program, int result) {
    size_t bytes = 0;
    char *log =
        program && nvrtc->log_bytes(program, &bytes) == 0 ? af_allocate(bytes + 1, 1) : nullptr;
    if (log)
        nvrtc->log(program, log);
    af_set_message("NVRTC has failed: %s\n%s", nvrtc->error_text(result), log ? log : "");
    free(log);
    return ALLFOLD_ERROR_DEVICE;
}

allfold_status af_nvrtc_compile(const char *source, int architecture, int driver_version,
                                char **cubin, size_t *bytes) {
    char target[40];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    const char *const options[] = {
        target,        "--fmad=false",      "--ftz=false", "--prec-div=true", "--prec-sqrt=true",
        "--std=c++17", "--disable-warnings"};
    void *program = nullptr;
    *cubin = nullptr;
    /* A driver loads the code of its own major release and earlier ones, and 13 dropped Volta. */
    const bool needs_version_12 = driver_version < 13000 || architecture < 75;
    const nvrtc_functions *nvrtc = &functions[needs_version_12];
    AF_TRY(af_library_load(&libraries[needs_version_12]));
    int result = nvrtc->create(&program, source, "allfold.cu", 0, nullptr, nullptr);
    result = result ? result : nvrtc->compile(program, AF_LENGTH(options), options);
    result = result ? result : nvrtc->cubin_bytes(program, bytes);
    if (!result && (*cubin = af_allocate(*bytes, 1)) && (result = nvrtc->cubin(program, *cubin)))
        free(*cubin);
    const allfold_status status = result   ? report_failure(nvrtc, program, result)
                                  : *cubin ? ALLFOLD_OK
                                           : ALLFOLD_ERROR_MEMORY;
    if (program)
        nvrtc->destroy(&program);
    return status;
}
