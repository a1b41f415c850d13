/* Accumulators on a device. Their partial results are laid out as in fold/accumulator.h. */
#include "device/accumulator.h"

#include "device/fold.h"

/* A kernel takes 32 sources, and divides a 128-bit sum by at most 32 bits. */
constexpr uint64_t max_input_count = (uint64_t)1 << 26;

static void free_device_partials(allfold_accumulator *a) {
    for (size_t i = 0; i < AF_LENGTH(a->partials); i++)
        if (a->partials[i] && a->generation == af_get_generation(a->device))
            AF_DRIVE(a->device, free, a->partials[i]);
}

static allfold_status bind_to_device(allfold_accumulator *a, allfold_device *device) {
    if (!device)
        return af_bad_argument("the device of the stream is NULL");
    if (!a->device && !a->partials[0]) {
        a->device = device;
        a->generation = af_get_generation(device);
        a->free_partials = free_device_partials;
    }
    if (a->device != device)
        return af_bad_argument("the accumulator is in the memory of %s, but the stream is on %s",
                               a->device ? a->device->name : "the host", device->name);
    if (a->generation != af_get_generation(device))
        return af_bad_argument("%s was reset after the accumulator's first use", device->name);
    return ALLFOLD_OK;
}

static allfold_status allocate_partial(allfold_accumulator *a, int index, allfold_type type) {
    return a->partials[index] ? ALLFOLD_OK
                              : allfold_device_alloc(a->device, a->count * af_types[type].size,
                                                     &a->partials[index]);
}

/* partials[destination] = partials[first] op (partials[first + 1] op (... op `last`)) */
static allfold_status fold_chain(const allfold_accumulator *a, allfold_stream stream,
                                 af_partial_results left, const void *last, allfold_type last_type,
                                 int destination) {
    void *sources[AF_MOST_OPERANDS];
    for (int i = 0; i < left.count; i++)
        sources[i] = left.buffers[i];
    sources[left.count] = (void *)last;
    return af_device_fold(stream,
                          &(af_device_pass){.in = last_type,
                                            .out = left.type,
                                            .op = a->op,
                                            .count = a->count,
                                            .sources = {sources, .count = left.count + 1},
                                            .destinations = {&a->partials[destination], .count = 1},
                                            .is_chain = true});
}

allfold_status allfold_accumulator_add_on_stream(allfold_accumulator *accumulator, const void *in,
                                                 allfold_stream stream) {
    AF_TRY(af_check_accumulator_input(accumulator, in));
    AF_TRY(bind_to_device(accumulator, stream.device));
    if (accumulator->count)
        AF_TRY(af_check_device_address(stream.device, "in", in, af_types[accumulator->type].size));
    if (accumulator->inputs == max_input_count)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED, "an accumulator on a device takes 2^26 inputs");

    const af_partial_results previous = af_get_partial_results(accumulator);
    const af_accumulation next = af_plan_accumulation(accumulator);
    af_partial_results left = {&accumulator->partials[next.target], 0, next.type};
    AF_TRY(allocate_partial(accumulator, next.target, next.type));
    if (next.type != previous.type)
        AF_TRY(
            fold_chain(accumulator, stream, left, *previous.buffers, previous.type, next.target));
    left.count = next.merged_count;
    AF_TRY(fold_chain(accumulator, stream, left, in, accumulator->type, next.target));
    accumulator->inputs++;
    return ALLFOLD_OK;
}

allfold_status af_prepare_device_accumulator(allfold_accumulator *a, allfold_stream stream) {
    AF_TRY(bind_to_device(a, stream.device));
    if (a->inputs)
        return ALLFOLD_OK;
    const allfold_type type = af_types[a->type].accumulator;
    const allfold_type bits = af_get_copy_type(af_types[type].size);
    AF_TRY(af_get_accumulator_identity(a, &a->identity));
    AF_TRY(allocate_partial(a, 0, type));
    AF_TRY(
        af_stream_copy(stream, a->partials[0], &a->identity, a->count ? af_types[type].size : 0));
    return af_device_fold(stream,
                          &(af_device_pass){.in = bits,
                                            .out = bits,
                                            .op = ALLFOLD_SUM,
                                            .count = a->count ? a->count - 1 : 0,
                                            .columns = 1,
                                            .sources = {a->partials, 1, .strides = {.column = 1}},
                                            .destinations = {a->partials, 1, .first = 1}});
}
