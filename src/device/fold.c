/* The source, the arguments and the launch of the fold kernel. */
#include "device/fold.h"

extern const char af_dialect_text[], af_elements_text[], af_fold_text[], af_fold_kernel_text[];

enum { WORD_BYTES = 16, LANES = 256 };

/* ---- Source -------------------------------------------------------------------------------- */

af_fold_variant af_get_fold_variant(const af_device_pass *pass) {
    static const allfold_op bool_ops[AF_OPS] = {[ALLFOLD_SUM] = ALLFOLD_OR,
                                                [ALLFOLD_PROD] = ALLFOLD_AND};
    const int source_count = pass->sources.count;
    const allfold_op op = pass->op == ALLFOLD_AVG || source_count == 1 ? ALLFOLD_SUM : pass->op;
    const bool is_chain = pass->is_chain && source_count > 1;
    return (af_fold_variant){
        .in = pass->in,
        .wide = af_get_accumulator_type(pass->in, pass->op, pass->out, pass->divisor),
        .out = pass->out,
        .op = pass->in == ALLFOLD_BOOL && bool_ops[op] ? bool_ops[op] : op,
        .levels = is_chain || source_count <= 4 ? 0
                  : source_count <= 8           ? 1
                                                : 3,
        .averages = pass->divisor > 1,
        .norms = pass->normed.count > 0,
        .is_chain = is_chain};
}

size_t af_get_group_length(af_fold_variant variant) {
    return WORD_BYTES / af_min(af_types[variant.in].size, af_types[variant.out].size);
}

static const char *get_type_name(allfold_type type) {
    return type == ALLFOLD_BOOL ? "truth" : af_types[type].name;
}

void af_write_fold_prelude(FILE *file) {
    fprintf(file, "%s%s", af_dialect_text, af_elements_text);
}

void af_write_fold_instance(FILE *file, af_fold_variant v) {
    fprintf(file,
            "#define IN %s\n#define OUT %s\n#define WIDE %s\n#define FINE %s\n"
            "#define JOIN join_%s\n#define IS_FLOAT %d\n#define IS_TRUTH %d\n#define IS_I128 %d\n"
            "#define IS_AVERAGE %d\n#define NORM %d\n#define LEVELS %d\n#define CHAIN %d\n"
            "#define V %zu\n%s",
            get_type_name(v.in), get_type_name(v.out), get_type_name(v.wide),
            get_type_name(af_types[v.out].accumulator), af_ops[v.op].name,
            af_types[v.in].class == AF_FLOAT, v.in == ALLFOLD_BOOL, v.wide == AF_I128, v.averages,
            v.norms, v.levels, v.is_chain, af_get_group_length(v), af_fold_text);
}

/* A bound of 1,024 lanes also limits a lane to 64 registers, which keeps enough warps resident. */
static int get_max_lanes(af_fold_variant variant) {
    return variant.levels > 1 ? LANES : AF_MOST_LANES;
}

static void write_source(FILE *file, const void *key) {
    const af_fold_variant *variant = key;
    af_write_fold_prelude(file);
    af_write_fold_instance(file, *variant);
    fprintf(file, "#define BY_ROWS %d\n#define MAX_LANES %d\n%s", variant->norms,
            get_max_lanes(*variant), af_fold_kernel_text);
}

const af_program_kind af_fold_program = {"allfold_fold", sizeof(af_fold_variant), write_source};

/* ---- Arguments ----------------------------------------------------------------------------- */

static af_kernel_view encode_view(const af_operands *operands) {
    af_kernel_view view = {operands->first, operands->strides.row, operands->strides.column, 0};
    for (int i = 1; i < operands->count; i++)
        view.is_skewed |=
            ((uintptr_t)operands->buffers[i] ^ (uintptr_t)operands->buffers[0]) % WORD_BYTES;
    return view;
}

af_kernel_pass af_encode_pass(const af_device_pass *pass) {
    af_kernel_pass encoded = {.residual = pass->residual.count ? *pass->residual.buffers : nullptr,
                              .weight = pass->weight,
                              .in = encode_view(&pass->sources),
                              .out = encode_view(&pass->destinations),
                              .residual_view = encode_view(&pass->residual),
                              .normed_view = encode_view(&pass->normed),
                              .columns = pass->columns,
                              .divisor = pass->divisor,
                              .source_count = pass->sources.count,
                              .destination_count = pass->destinations.count,
                              .normed_count = pass->normed.count,
                              .f32_weight = pass->f32_weight && pass->out != ALLFOLD_F32,
                              .round_before_weight = pass->round_before_weight};
    if (pass->out == ALLFOLD_F64)
        encoded.eps.wide = pass->eps;
    else
        encoded.eps.narrow = (float)pass->eps;
    return encoded;
}

typedef struct fold_parameters {
    af_kernel_pass arguments;
    uint64_t count;
    void *sources[AF_MOST_OPERANDS], *destinations[AF_MOST_OPERANDS], *normeds[AF_MOST_OPERANDS];
} fold_parameters;

static_assert(sizeof(fold_parameters) <= 1024 - 2 * sizeof(void *), "OpenCL's least limit");

/* OpenCL must be told of each address inside an argument. */
typedef struct address_list {
    const void *addresses[3 * AF_MOST_OPERANDS + 2];
    int count;
} address_list;

static void copy_addresses(const af_operands *operands, void **table, address_list *list) {
    for (int i = 0; i < operands->count; i++)
        list->addresses[list->count++] = table[i] = operands->buffers[i];
}

/* ---- Launches ------------------------------------------------------------------------------ */

static allfold_status launch_pass(allfold_stream stream, const af_device_pass *pass) {
    const af_fold_variant variant = af_get_fold_variant(pass);
    af_program *program;
    AF_TRY(af_get_program(stream.device, &af_fold_program, &variant, &program));

    fold_parameters parameters = {.arguments = af_encode_pass(pass), .count = pass->count};
    address_list list = {{pass->weight}, variant.norms};
    copy_addresses(&pass->sources, parameters.sources, &list);
    copy_addresses(&pass->destinations, parameters.destinations, &list);
    copy_addresses(&pass->normed, parameters.normeds, &list);
    copy_addresses(&pass->residual, &(void *){}, &list);

    const size_t group_length = af_get_group_length(variant);
    af_launch launch = {
        .blocks = af_blocks_for(stream.device, af_divide_up(pass->count, group_length * LANES)),
        .lanes = LANES,
        .arguments = &(af_argument){&parameters, sizeof parameters},
        .argument_count = 1,
        .hidden = list.addresses,
        .hidden_count = list.count};
    if (variant.norms) {
        const size_t row_count = pass->count / pass->columns;
        const bool has_few_rows = row_count < 4 * (size_t)stream.device->units;
        launch.blocks = af_blocks_for(stream.device, row_count);
        launch.lanes = af_lanes_for(pass->columns / group_length,
                                    has_few_rows ? get_max_lanes(variant) : LANES);
        launch.shared_bytes = AF_WARP * sizeof(double);
    }
    return stream.device->driver->launch(stream, program, &launch);
}

/* A row is one block's work, so a few long rows would leave most units idle. Those are folded by
 * the whole device first. */
allfold_status af_device_fold(allfold_stream stream, const af_device_pass *pass) {
    enum { LONG_ROW_LENGTH = 1 << 16 };
    if (!pass->count)
        return ALLFOLD_OK;
    if (!pass->normed.count || !pass->destinations.count || pass->columns < LONG_ROW_LENGTH ||
        pass->count / pass->columns >= (size_t)stream.device->units)
        return launch_pass(stream, pass);
    af_device_pass fold = *pass;
    fold.normed = (af_operands){};
    AF_TRY(launch_pass(stream, &fold));
    const af_device_pass norm = af_get_norm_pass(pass);
    return launch_pass(stream, &norm);
}

af_device_pass af_get_norm_pass(const af_device_pass *pass) {
    af_device_pass norm = *pass;
    norm.in = pass->out, norm.op = ALLFOLD_SUM, norm.divisor = 0;
    norm.sources = pass->destinations;
    norm.sources.count = 1;
    norm.destinations = norm.residual = (af_operands){};
    return norm;
}
