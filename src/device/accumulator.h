/* Accumulators whose partial results are in a device's memory. */
#pragma once

#include "device/device.h"
#include "fold/accumulator.h"

/* Before a reduction on the stream reads it. For one with no inputs, this enqueues the filling of
 * its first partial result with the operator's identity. */
allfold_status af_prepare_device_accumulator(allfold_accumulator *accumulator,
                                             allfold_stream stream);
