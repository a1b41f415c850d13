/* Modules and kernel launches. A module's image is the path of a shared library. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUfunc_st {
    const stand_in_entry *entry;
    CUmodule module;
    int shared_bytes;
    CUfunction next;
};

struct CUmod_st {
    void *library;
    CUcontext context;
    unsigned long long context_id;
    CUfunction functions;
};

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    NEED_NO_CAPTURE();
    *module = allocate_zeroed(sizeof **module);
    **module = (struct CUmod_st){dlopen(image, RTLD_NOW), current_context(), current_context()->id,
                                 nullptr};
    if (!(*module)->library)
        stand_in_die(dlerror());
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule hmod) {
    check_context_id(hmod->context, hmod->context_id);
    for (CUfunction f; (f = hmod->functions); free(f))
        hmod->functions = f->next;
    dlclose(hmod->library);
    return free(hmod), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "entry_%s", name);
    *hfunc = allocate_zeroed(sizeof **hfunc);
    **hfunc = (struct CUfunc_st){dlsym(hmod->library, symbol), hmod, 48 << 10, hmod->functions};
    hmod->functions = *hfunc;
    return (*hfunc)->entry ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > STAND_IN_SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    return hfunc->shared_bytes = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    if (!gridDimX || !blockDimX || blockDimX > 1024 || blockDimX % 32 || extra ||
        gridDimY * gridDimZ * blockDimY * blockDimZ != 1 ||
        f->module->context != current_context() || sharedMemBytes > (unsigned)f->shared_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    check_context_id(f->module->context, f->module->context_id);
    work *w = allocate_zeroed(sizeof *w);
    w->kind = KERNEL, w->entry = f->entry;
    w->blocks = gridDimX, w->lanes = blockDimX, w->bytes = sharedMemBytes;
    for (size_t i = 0, offset = 0; f->entry->sizes[i];
         offset += (f->entry->sizes[i++] + 7) / 8 * 8) {
        if (offset + f->entry->sizes[i] > ARGUMENT_BYTES)
            stand_in_die("a kernel's arguments exceed 4 KiB");
        memcpy(w->argument_bytes + offset, kernelParams[i], f->entry->sizes[i]);
    }
    return add_work(hStream, w);
}
