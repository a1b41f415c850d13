/* The source and the launch of the kernel for stream-ordered collectives. */
#include "device/collective.h"

extern const char af_collective_text[];

static_assert(sizeof(af_collective_variant) <= AF_MAX_PROGRAM_KEY_BYTES);

/* A deeper tree needs more than the 64 registers that a lane has in a block of 1,024. */
int af_get_max_collective_lanes(const af_collective_variant *variant) {
    return variant->from_input.levels || variant->from_offers.levels ? AF_MOST_LANES / 2
                                                                     : AF_MOST_LANES;
}

static void write_instance(FILE *file, const char *name, af_fold_variant variant) {
    if (!variant.in)
        return;
    fprintf(file, "namespace %s {\n", name);
    af_write_fold_instance(file, variant);
    fputs("}\n", file);
}

static void write_source(FILE *file, const void *key) {
    const af_collective_variant *v = key;
    af_write_fold_prelude(file);
    write_instance(file, "from_input", v->from_input);
    write_instance(file, "from_offers", v->from_offers);
    write_instance(file, "from_replies", v->from_replies);
    fprintf(file,
            "#define PHASE_COUNT %d\n#define MAX_LANES %d\n#define OUTPUT_BITS u%d\n"
            "enum { WIRE_BYTES = %d, RANK_CAPACITY = %d, BUFFER_CAPACITY = %d };\n"
            "enum { OFFER_COUNT = %d, HAS_ONE_INPUT = %d, HAS_STRIDES = %d };\n"
            "enum { MAX_RANKS = %d, MAX_BLOCKS = %d, TAG_BITS = %d };\n"
            "enum { ABORTED = %d, TIMED_OUT = %d, ORDER_MISMATCH = %d, CONCURRENT_LAUNCH = %d };\n"
            "%s",
            af_get_phase_count(v), af_get_max_collective_lanes(v),
            8 * af_types[v->from_offers.out].size, af_types[v->from_offers.in].size,
            v->rank_capacity, v->buffer_capacity, v->offer_count, v->has_one_input, v->has_strides,
            AF_MAX_DEVICE_RANKS, AF_MAX_BLOCKS, AF_TAG_BITS, AF_CAUSE_ABORTED, AF_CAUSE_TIMED_OUT,
            AF_CAUSE_ORDER_MISMATCH, AF_CAUSE_CONCURRENT_LAUNCH, af_collective_text);
}

const af_program_kind af_collective_program = {"allfold_collective", sizeof(af_collective_variant),
                                               write_source};

/* The kernel's tables have rank_capacity and buffer_capacity entries, and the driver copies only as
 * many bytes of an argument as the kernel declares. */
allfold_status af_launch_collective(allfold_stream stream, const af_collective_tile *tile) {
    const af_collective_header *header = &tile->header;
    const af_device_pass *pass = &tile->pass;
    const af_kernel_pass encoded = af_encode_pass(pass);

    const int rank_capacity = tile->variant.rank_capacity;
    const size_t own_slot = sizeof(af_control_block) + header->rank * tile->slot_bytes;
    char *addresses[3 * AF_MAX_DEVICE_RANKS] = {};
    for (int peer = 0; peer < header->size; peer++) {
        addresses[peer] = tile->workspaces[peer];
        addresses[rank_capacity + peer] =
            (char *)header->workspace + sizeof(af_control_block) + peer * tile->slot_bytes;
        addresses[2 * rank_capacity + peer] = addresses[peer] + own_slot;
    }

    void *buffers[2 * AF_MOST_OPERANDS] = {};
    for (int i = 0; i < pass->sources.count; i++)
        buffers[i] = pass->sources.buffers[i];
    for (int i = 0; i < pass->destinations.count; i++)
        buffers[tile->variant.buffer_capacity + i] = pass->destinations.buffers[i];

    const af_argument arguments[] = {{header, sizeof *header},
                                     {&encoded, sizeof encoded},
                                     {buffers, sizeof buffers},
                                     {addresses, sizeof addresses},
                                     {tile->steps, sizeof tile->steps}};
    const af_launch launch = {.blocks = tile->block_count,
                              .lanes = tile->lanes,
                              .shared_bytes = (AF_WARP + 1) * sizeof(uint64_t),
                              .arguments = arguments,
                              .argument_count = AF_LENGTH(arguments)};
    return stream.device->driver->launch(stream, tile->program, &launch);
}
