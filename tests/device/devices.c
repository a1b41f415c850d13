#include "devices.h"

#include <stdio.h>

#include "device/device.h"

static const char *driver(void) {
    const char *name = getenv("TEST_DEVICE");
    CHECK(name);
    return name;
}

bool is_cuda(void) {
    return strncmp(driver(), "cuda", 4) == 0;
}

allfold_stream test_stream(int device) {
    char name[32];
    allfold_stream stream;
    snprintf(name, sizeof name, "%s:%d", driver(), device);
    OK(allfold_device_open(&stream.device, strchr(driver(), ':') ? driver() : name));
    OK(AF_DRIVE(stream.device, open_stream, &stream.handle));
    return stream;
}

void *upload(allfold_stream stream, const void *bytes, size_t count) {
    void *buffer;
    OK(allfold_device_alloc(stream.device, count, &buffer));
    OK(allfold_device_copy(stream, buffer, bytes, count));
    return buffer;
}
