#include "base/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static allfold_status load(af_library *library) {
    void *handle = nullptr;
    for (const char *const *file = library->files; *file && !handle; file++)
        handle = dlopen(*file, RTLD_NOW | RTLD_NODELETE);
    for (const af_symbol *symbol = library->symbols; symbol->name; symbol++) {
        void *address = handle ? dlsym(handle, symbol->name) : nullptr;
        if (!address)
            return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "%s: %s", library->needed_for, dlerror());
        memcpy(symbol->pointer, &address, sizeof address);
    }
    library->loaded = true;
    return ALLFOLD_OK;
}

allfold_status af_library_load(af_library *library) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    allfold_status status = library->loaded ? ALLFOLD_OK : load(library);
    pthread_mutex_unlock(&lock);
    return status;
}
