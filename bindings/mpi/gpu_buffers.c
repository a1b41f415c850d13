/* Detects buffers that only a GPU-aware MPI can access. */
#include <errno.h>
#include <link.h>
#include <linux/futex.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "interposer.h"

static int is_gpu_driver(struct dl_phdr_info *object, size_t, void *) {
    const char *path = object->dlpi_name;
    return strstr(path, "/libcuda.so") || strstr(path, "/libhsa-runtime64.so") ||
           strstr(path, "/libze_loader.so");
}

bool has_gpu_driver(void) {
    return dl_iterate_phdr(is_gpu_driver, nullptr);
}

/* The kernel reads the futex word, and then wakes and requeues zero threads. */
bool is_cpu_readable(const void *buffer) {
    const char *word = (const char *)buffer - (uintptr_t)buffer % 4;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, nullptr, word, 0) >= 0 ||
           errno != EFAULT;
}
