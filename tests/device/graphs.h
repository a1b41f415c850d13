/* CUDA calls that Allfold leaves to its callers: graphs, and resetting a device. */
#pragma once

#include "devices.h"

/* A function of NVIDIA's driver or of the mock, or nullptr if it has none of that name. */
void *find_driver_symbol(const char *name);

void begin_capture(allfold_stream stream);

/* Returns the executable graph. */
void *end_capture(allfold_stream stream);
void launch_graph(allfold_stream stream, void *graph);

void reset_device(const allfold_device *device);
