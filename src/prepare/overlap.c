#include "prepare/overlap.h"

/* Equally spaced elements. All lengths are in bytes. */
typedef struct region {
    uintptr_t start;
    size_t extent;
    size_t row, width; /* the distance between rows and the extent of one; 0 if dense */
    size_t column, size;
} region;

typedef enum relation { APART, SAME, ENTANGLED } relation;

AF_INLINE region region_of(const void *start, size_t length, size_t columns,
                           allfold_strides strides, size_t size) {
    region r = {.start = (uintptr_t)start, .extent = length * size, .size = size};
    if (!strides.row || !length || (strides.column == 1 && length == columns) ||
        (strides.column == 1 && strides.row == columns))
        return r;
    r.row = strides.row * size;
    r.column = strides.column * size;
    r.width = (columns - 1) * r.column + size;
    r.extent = (length / columns - 1) * r.row + r.width;
    return r;
}

AF_INLINE region side_region(const af_job *job, const af_side *side, int buffer) {
    return region_of(side->buffers[buffer], side->length, job->call->columns, side->strides,
                     side->size);
}

/* Blocks of columns of one matrix, or every other element of one vector. */
static bool interleaved(const region *low, const region *high) {
    if (!low->row || low->row != high->row)
        return false;
    size_t distance = high->start - low->start, shift = distance % low->row;
    if (shift >= low->width && shift + high->width <= low->row)
        return true;
    shift = distance % low->column;
    return low->column == high->column && low->row % low->column == 0 && shift >= low->size &&
           shift + high->size <= low->column;
}

AF_INLINE relation relate(region a, region b) {
    if (!a.extent || !b.extent || a.start + a.extent <= b.start || b.start + b.extent <= a.start)
        return APART;
    if (a.start == b.start && a.extent == b.extent && a.row == b.row && a.column == b.column &&
        a.size == b.size)
        return SAME;
    return (a.start < b.start ? interleaved(&a, &b) : interleaved(&b, &a)) ? APART : ENTANGLED;
}

static allfold_status entangled(const char *a, const char *b) {
    return af_bad_argument("%s and %s overlap, but are not the same elements", a, b);
}

/* ---- Input against output ------------------------------------------------------------------ */

static size_t part_start(const af_job *job, const af_side *side, int part) {
    if (!side->counts)
        return part * job->call->count;
    if (side->offsets)
        return side->offsets[part];
    size_t start = 0;
    for (int before = 0; before < part; before++)
        start += side->counts[before];
    return start;
}

static region part_region(const af_job *job, const af_side *side, int buffer, int part) {
    const size_t columns = job->call->columns;
    const char *start = side->buffers[buffer];
    return region_of(start + af_side_offset(side, columns, part_start(job, side, part)),
                     side->counts ? side->counts[part] : job->call->count, columns, side->strides,
                     side->size);
}

static bool same_parts(const af_job *job, int size) {
    const af_side *in = &job->in, *out = &job->out;
    size_t end_to_end = 0;
    for (int part = 0; in->counts && part < size; end_to_end += in->counts[part++])
        if (in->counts[part] != out->counts[part] ||
            (in->offsets ? in->offsets[part] : end_to_end) !=
                (out->offsets ? out->offsets[part] : end_to_end))
            return false;
    return true;
}

static int pieces_of(const af_side *side, int size) {
    return side->offsets ? size : 1;
}

static region piece_region(const af_job *job, const af_side *side, int buffer, int piece) {
    return side->offsets ? part_region(job, side, buffer, piece) : side_region(job, side, buffer);
}

/* What lies between parts that have offsets is no part of their buffer, and may be the other. */
static bool pieces_meet(const af_job *job, int in, int out, int size) {
    for (int i = 0; i < pieces_of(&job->in, size); i++) {
        const region read = piece_region(job, &job->in, in, i);
        for (int o = 0; read.extent && o < pieces_of(&job->out, size); o++)
            if (relate(read, piece_region(job, &job->out, out, o)) != APART)
                return true;
    }
    return false;
}

/* For an input and an output that are not apart. `exposed`: the output covers input that peers
 * read, so they must read a copy. */
static allfold_status judge_in_place(const af_job *job, int in, int out, int rank, int size,
                                     bool *exposed) {
    const region whole_in = side_region(job, &job->in, in);
    const region whole_out = side_region(job, &job->out, out);
    if (job->in.parted == job->out.parted) {
        *exposed |= job->in.parted ||
                    (job->call->kind == ALLFOLD_ALLREDUCE && job->recipe.algorithm == AF_FULL);
        if (relate(whole_in, whole_out) == SAME && same_parts(job, size))
            return ALLFOLD_OK;
    } else if (job->out.parted) {
        if (relate(whole_in, part_region(job, &job->out, out, rank)) == SAME)
            return ALLFOLD_OK;
    } else if (relate(part_region(job, &job->in, in, rank), whole_out) == SAME) {
        return ALLFOLD_OK;
    } else if (job->call->kind == ALLFOLD_REDUCE_SCATTER && !af_job_is_uneven(job) &&
               relate(part_region(job, &job->in, in, 0), whole_out) == SAME) {
        *exposed = true;
        return ALLFOLD_OK;
    }
    if (!pieces_meet(job, in, out, size))
        return ALLFOLD_OK;
    return af_bad_argument("in and out overlap, but not as an in-place %s",
                           af_kind_name(job->call->kind));
}

/* ---- The epilogue's buffers ---------------------------------------------------------------- */

static allfold_status judge_epilogue(const af_job *job, bool *exposed, bool *keeps_output) {
    const allfold_call *call = job->call;
    const size_t size = job->out.size, columns = call->columns;
    region residual = {}, weight = {}, normed = {};
    if (call->residual)
        residual =
            region_of(call->residual, call->flags & ALLFOLD_RESIDUAL_ROW ? columns : call->count,
                      columns, (allfold_strides){job->residual_stride, 1}, size);
    if (job->norm) {
        weight = region_of(call->weight, columns, columns, (allfold_strides){},
                           af_types[job->signature.detail.weight_type].size);
        normed = region_of(call->normed, call->count, columns,
                           (allfold_strides){job->normed_stride, 1}, size);
    }
    if (relate(residual, normed) == ENTANGLED)
        return entangled("residual", "normed");
    if (relate(weight, normed) != APART)
        return af_bad_argument("weight and normed overlap");
    for (int i = 0; i < job->in.buffer_count; i++) {
        relation with_normed = relate(side_region(job, &job->in, i), normed);
        if (with_normed == ENTANGLED)
            return entangled("in", "normed");
        *exposed |= with_normed == SAME && job->recipe.algorithm == AF_FULL;
    }
    for (int i = 0; i < job->out.buffer_count; i++) {
        const region out = side_region(job, &job->out, i);
        const relation with_residual = relate(residual, out);
        if (with_residual == ENTANGLED)
            return entangled("residual", "out");
        if (relate(weight, out) != APART || relate(normed, out) != APART)
            return af_bad_argument("out overlaps weight or normed");
        /* A bare sum scattered here would destroy the residual before this rank had added it. */
        *keeps_output |= with_residual == SAME && !(call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS);
    }
    return ALLFOLD_OK;
}

static bool is_plain(const af_side *side) {
    return side->buffer_count == 1 && !side->strides.row;
}

allfold_status af_judge_overlap(af_job *job, int rank, int size) {
    bool exposed = false, keeps_output = false;
    for (int out = 0; out < job->out.buffer_count; out++) {
        const region written = side_region(job, &job->out, out);
        for (int other = 0; other < out; other++)
            if (relate(side_region(job, &job->out, other), written) == ENTANGLED)
                return entangled("one of outs", "another");
        for (int in = 0; in < job->in.buffer_count; in++)
            if (relate(side_region(job, &job->in, in), written) != APART)
                AF_TRY(judge_in_place(job, in, out, rank, size, &exposed));
    }
    if (job->signature.detail.epilogue)
        AF_TRY(judge_epilogue(job, &exposed, &keeps_output));

    job->may_lend = 0;
    if (is_plain(&job->in) && !job->recipe.prefolds && !exposed)
        job->may_lend |= AF_LENDS_IN;
    if (is_plain(&job->out) && !keeps_output) {
        job->may_lend |= AF_LENDS_OUT;
        if (job->norm && job->normed_stride == job->call->columns &&
            (job->call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS))
            job->may_lend |= AF_LENDS_NORMED;
    }
    return ALLFOLD_OK;
}
