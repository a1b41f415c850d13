#include "prepare/sides.h"

#include "fold/accumulator.h"

/* Rows shorter than this are packed, since a kernel call for each would cost more. */
enum { SHORT_ROW_BYTES = 256 };

/* No address space is larger, and lengths below this can be multiplied by any element size. */
constexpr size_t most_elements = (size_t)1 << 54;

static allfold_status too_large(const char *name) {
    return af_bad_argument("the count or the strides make %s larger than memory can hold", name);
}

allfold_status af_check_strides(const char *name, allfold_strides strides, size_t length,
                                size_t columns, size_t size, bool written) {
    const size_t rows = length / columns;
    size_t height, width;
    if (rows == 0)
        return ALLFOLD_OK;
    if (__builtin_mul_overflow(rows - 1, strides.row, &height) ||
        __builtin_mul_overflow(columns - 1, strides.column, &width) ||
        af_max(height, width) > most_elements / size)
        return too_large(name);
    if (written && rows > 1 && strides.row <= width && strides.column <= height)
        return af_bad_argument("the rows of %s overlap: they have %zu columns, a row stride of %zu "
                               "and a column stride of %zu",
                               name, columns, strides.row, strides.column);
    return ALLFOLD_OK;
}

static allfold_status set_strides(af_job *job, af_side *side, const char *name,
                                  allfold_strides given) {
    const allfold_call *call = job->call;
    const size_t columns = call->columns;
    if (!columns || call->count % columns || af_job_is_uneven(job))
        return af_bad_argument("%s_strides needs even parts, and `columns` to divide count", name);
    allfold_strides strides = {given.row, af_max(given.column, 1)};
    if (!strides.row && __builtin_mul_overflow(columns, strides.column, &strides.row))
        return too_large(name);
    AF_TRY(af_check_strides(name, strides, side->length, columns, side->size, side == &job->out));
    if (strides.row == columns && (strides.column == 1 || columns == 1))
        return ALLFOLD_OK;

    bool packable = side->buffer_count == 1 && !call->residual && !call->weight;
    if (strides.column > 1 && !packable)
        return af_fail(ALLFOLD_ERROR_UNSUPPORTED,
                       "%s cannot have a column stride with several buffers or an epilogue", name);
    side->strides = strides;
    side->packed = packable && (strides.column > 1 || columns * side->size < SHORT_ROW_BYTES);
    job->by_rows = true;
    return ALLFOLD_OK;
}

static int by_offset(const void *a, const void *b, void *offsets) {
    const size_t x = ((size_t *)offsets)[*(const uint16_t *)a];
    const size_t y = ((size_t *)offsets)[*(const uint16_t *)b];
    return (x > y) - (x < y);
}

static allfold_status check_parts_apart(const af_side *side, int size) {
    uint16_t order[AF_MOST_RANKS];
    int count = 0;
    bool ascending = true;
    for (int part = 0; part < size; part++) {
        if (side->counts[part]) {
            ascending &= !count || side->offsets[part] >= side->offsets[order[count - 1]];
            order[count++] = (uint16_t)part;
        }
    }
    if (!ascending)
        qsort_r(order, count, sizeof *order, by_offset, (void *)side->offsets);
    for (int i = 1; i < count; i++) {
        const int a = order[i - 1], b = order[i];
        if (side->offsets[a] + side->counts[a] > side->offsets[b])
            return af_bad_argument("parts %d and %d of out overlap", (int)af_min(a, b),
                                   (int)af_max(a, b));
    }
    return ALLFOLD_OK;
}

static allfold_status measure_uneven(af_job *job, af_side *side, const char *name, int size) {
    const bool is_out = side == &job->out;
    side->counts = is_out ? job->call->out_counts : job->call->in_counts;
    side->offsets = is_out ? job->call->out_offsets : job->call->in_offsets;
    if (!side->counts)
        return af_bad_argument("%s_counts is NULL, but flags has ALLFOLD_UNEVEN", name);
    for (int part = 0; part < size; part++) {
        size_t start = side->offsets ? side->offsets[part] : side->length;
        if (start > most_elements || side->counts[part] > most_elements - start)
            return too_large(name);
        if (side->counts[part])
            side->length = af_max(side->length, start + side->counts[part]);
    }
    return is_out && side->offsets ? check_parts_apart(side, size) : ALLFOLD_OK;
}

/* `several` and `number` are the call's ins and inputs, or outs and outputs. */
AF_INLINE allfold_status prepare_side(af_job *job, af_side *side, const char *name,
                                      void *const *single, void *const *several, int number,
                                      allfold_strides strides, int size) {
    if (AF_UNLIKELY(number ? !several || *single : several != nullptr))
        return af_bad_argument("pass either %s, or both %ss and %sputs", name, name, name);
    side->buffers = number ? several : single;
    side->buffer_count = number ? number : 1;
    if (side->parted && af_job_is_uneven(job))
        AF_TRY(measure_uneven(job, side, name, size));
    else
        side->length = job->call->count * (side->parted ? size : 1);
    for (int i = 0; side->length && i < side->buffer_count; i++)
        if (AF_UNLIKELY(!side->buffers[i]))
            return number ? af_bad_argument("%ss[%d] is NULL", name, i)
                          : af_bad_argument("%s is NULL, but should hold %zu elements", name,
                                            side->length);
    return strides.row || strides.column ? set_strides(job, side, name, strides) : ALLFOLD_OK;
}

static allfold_status prepare_input(af_job *job, int size) {
    const allfold_call *call = job->call;
    const allfold_accumulator *accumulator = call->accumulator;
    const af_partial_results inputs =
        accumulator ? af_get_partial_results(accumulator)
                    : (af_partial_results){(void *const *)call->ins, call->inputs, call->type};
    AF_TRY(prepare_side(job, &job->in, "in", (void *const *)&call->in, inputs.buffers, inputs.count,
                        call->in_strides, size));
    if (accumulator && job->in.length != accumulator->count)
        return af_bad_argument("the call needs %zu elements, but the accumulator has %zu",
                               job->in.length, accumulator->count);
    return ALLFOLD_OK;
}

/* A rank may copy its own part before the peers' counts are there to be compared. */
static allfold_status check_own_part(const af_job *job, int rank) {
    const size_t given = job->in.counts ? job->in.counts[rank] : job->in.length;
    const size_t taken = job->out.counts ? job->out.counts[rank] : job->out.length;
    if (job->in.buffer_count && job->out.buffer_count && given != taken)
        return af_bad_argument("rank %d's own part has a length of %zu in `in` but %zu in `out`",
                               rank, given, taken);
    return ALLFOLD_OK;
}

allfold_status af_prepare_sides(af_job *job, int rank, int size) {
    const allfold_call *call = job->call;
    const af_shape shape = af_shape_of(call->kind);
    job->in.parted = shape.parted_in;
    job->out.parted = shape.parted_out;
    if (call->flags & ALLFOLD_UNEVEN) {
        if (!shape.parted_in && !shape.parted_out)
            return af_bad_argument("%s has no uneven form", af_kind_name(call->kind));
        job->signature.headline.form |= AF_FORM_UNEVEN;
    } else if (call->in_counts || call->out_counts || call->in_offsets || call->out_offsets) {
        return af_bad_argument("counts and offsets need ALLFOLD_UNEVEN in flags, on every rank");
    }
    size_t total;
    if (__builtin_mul_overflow(call->count, af_parts_of(call->kind, size), &total) ||
        total > most_elements)
        return too_large("a buffer");

    const bool is_root = rank == call->root;
    if (!shape.root_in || is_root)
        AF_TRY(prepare_input(job, size));
    if (call->kind == ALLFOLD_BROADCAST && is_root && !call->out)
        job->out = job->in;
    else if (!shape.root_out || is_root)
        AF_TRY(prepare_side(job, &job->out, "out", &call->out, call->outs, call->outputs,
                            call->out_strides, size));
    return af_job_is_uneven(job) ? check_own_part(job, rank) : ALLFOLD_OK;
}
