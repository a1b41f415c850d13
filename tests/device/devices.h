/* The devices of the driver that TEST_DEVICE names. If it names one device, such as cuda:0, that
 * stands for all. Only ranks may use them, since no driver lives through a fork. */
#pragma once

#include "harness.h"

/* With CUDA, 0 and 1 are peers and 2 is alone. With OpenCL, each is alone. */
enum { TEST_DEVICES = 3 };

bool is_cuda(void);

/* A new stream each time. */
allfold_stream test_stream(int device);

/* A copy of the bytes, on the stream's device. */
void *upload(allfold_stream stream, const void *bytes, size_t count);
