#include "base/copy.h"

void af_copy_in_steps(void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += AF_COPY_STEP)
        memcpy((char *)to + at, (const char *)from + at, af_min(AF_COPY_STEP, bytes - at));
}
