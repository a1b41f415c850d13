/* The process's devices, and the public calls on them. */
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/fork.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static allfold_device *devices;

void af_device_begin(allfold_device *device, const af_driver *driver, const char *name,
                     const char *model) {
    device->driver = driver;
    snprintf(device->name, sizeof device->name, "%s", name);
    snprintf(device->title, sizeof device->title, "%.31s (%.90s)", name, model);
    pthread_mutex_init(&device->lock, nullptr);
    device->next = devices;
    devices = device;
}

static allfold_status read_name(const char *name, bool *is_cuda, int *number) {
    const size_t length = strcspn(name, ":");
    const char *digits = name[length] ? name + length + 1 : "0";
    *is_cuda = length == 4 && strncasecmp(name, "cuda", length) == 0;
    const bool is_opencl = length == 6 && strncasecmp(name, "opencl", length) == 0;
    if ((!*is_cuda && !is_opencl) || !*digits || digits[strspn(digits, "0123456789")] ||
        strlen(digits) > 4)
        return af_bad_argument("the device is \"%.40s\", but must be cuda or opencl, with a number "
                               "as in cuda:1 or without",
                               name);
    *number = (int)strtol(digits, nullptr, 10);
    return ALLFOLD_OK;
}

allfold_status allfold_device_open(allfold_device **device, const char *name) {
    bool is_cuda;
    int number;
    char plain[sizeof devices->name];
    if (!device || !name)
        return af_bad_argument("%s is NULL", device ? "name" : "device");
    *device = nullptr;
    AF_TRY(read_name(name, &is_cuda, &number));
    snprintf(plain, sizeof plain, "%s:%d", is_cuda ? "cuda" : "opencl", number);
    pthread_mutex_lock(&lock);
    for (*device = devices; *device && strcmp((*device)->name, plain) != 0;)
        *device = (*device)->next;
    allfold_status status = ALLFOLD_OK;
    if (!*device) {
        af_begin_descriptor_reservation();
        status = (is_cuda ? af_cuda_open : af_opencl_open)(number, plain, device);
        af_end_descriptor_reservation();
    }
    pthread_mutex_unlock(&lock);
    return status;
}

allfold_status allfold_device_of_queue(allfold_device **device, void *queue) {
    if (!device || !queue)
        return af_bad_argument("%s is NULL", device ? "queue" : "device");
    *device = nullptr;
    pthread_mutex_lock(&lock);
    const allfold_status status = af_opencl_adopt(queue, devices, device);
    pthread_mutex_unlock(&lock);
    return status;
}

const char *allfold_device_name(const allfold_device *device) {
    return device ? device->title : nullptr;
}

allfold_status af_get_internal_stream(allfold_device *device, allfold_stream *stream) {
    const uint64_t generation = af_get_generation(device);
    allfold_status status = ALLFOLD_OK;
    pthread_mutex_lock(&device->lock);
    if (device->internal_stream_generation != generation)
        device->internal_stream = nullptr;
    device->internal_stream_generation = generation;
    if (!device->internal_stream)
        status = AF_DRIVE(device, open_stream, &device->internal_stream);
    *stream = (allfold_stream){device, device->internal_stream};
    pthread_mutex_unlock(&device->lock);
    return status;
}

allfold_status af_check_device_address(allfold_device *device, const char *name,
                                       const void *address, size_t element_size) {
    if ((uintptr_t)address % element_size)
        return af_bad_argument("%s is not aligned as its elements are, which a device needs", name);
    if (!AF_DRIVE(device, reaches, device, address))
        return af_bad_argument("%s is not in the memory of %s", name, device->name);
    return ALLFOLD_OK;
}

allfold_status allfold_device_alloc(allfold_device *device, size_t bytes, void **buffer) {
    if (!device || !buffer)
        return af_bad_argument("%s is NULL", device ? "buffer" : "device");
    *buffer = nullptr;
    return AF_DRIVE(device, allocate, af_max(bytes, 1), buffer);
}

allfold_status allfold_device_free(allfold_device *device, void *buffer) {
    if (!device)
        return af_bad_argument("device is NULL");
    if (buffer)
        AF_DRIVE(device, free, buffer);
    return ALLFOLD_OK;
}

allfold_status allfold_device_copy(allfold_stream stream, void *to, const void *from,
                                   size_t bytes) {
    if (!stream.device || (bytes && (!to || !from)))
        return af_bad_argument("%s is NULL", !stream.device ? "the device" : to ? "from" : "to");
    AF_TRY(af_stream_copy(stream, to, from, bytes));
    return af_stream_finish(stream);
}
