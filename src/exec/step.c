#include "exec/step.h"

#include "exec/strided.h"

enum { PACK_BYTES = 4096 };

/* A stretch of one step that is contiguous in every operand. */
typedef struct piece {
    const af_step *step;
    af_position position;
    size_t at;      /* from the start of the part */
    size_t in_tile; /* from the start of the tile */
    size_t count;
    size_t left;                  /* in the tile, after this piece */
    char *packed_in, *packed_out; /* dense stand-ins for the buffers, or nullptr */
} piece;

static size_t in_index(const af_work *w, const piece *p) {
    return af_part_start(&w->in, p->step->part) + p->at;
}

static size_t out_index(const af_work *w, const piece *p) {
    return af_part_start(&w->out, p->step->part) + p->at;
}

AF_INLINE int list_side(const af_job *job, const af_side *side, size_t index, char *packed,
                        void **list) {
    if (packed) {
        list[0] = packed;
        return 1;
    }
    size_t offset = af_side_offset(side, job->call->columns, index);
    for (int i = 0; i < side->buffer_count; i++)
        list[i] = (char *)side->buffers[i] + offset;
    return side->buffer_count;
}

AF_INLINE int list_sources(const af_work *w, const piece *p) {
    const af_job *job = w->job;
    const int rank = w->plan->rank;
    const void **next = w->sources;
    for (const af_slot *slot = p->step->slots; slot < p->step->slots + p->step->source_count;
         slot++) {
        if (slot->space == AF_INPUT) {
            next += list_side(job, &job->in, in_index(w, p), p->packed_in, (void **)next);
        } else if (slot->space == AF_STAGED) {
            *next++ = w->staged + p->in_tile * job->out.size;
        } else if (slot->space == AF_REPLY_FROM) {
            *next++ = w->lends & AF_LENDS_OUT
                          ? (char *)job->out.buffers[0] + out_index(w, p) * job->out.size
                          : af_pair_slot(w->channel, p->position, rank, slot->peer) +
                                p->in_tile * job->out.size;
        } else if (w->windows[slot->peer].in) {
            *next++ = w->windows[slot->peer].in + p->at * job->wire_size;
        } else {
            *next++ =
                (slot->space == AF_FROM ? af_pair_slot(w->channel, p->position, slot->peer, rank)
                                        : af_post_slot(w->channel, p->position, slot->peer)) +
                p->in_tile * job->wire_size;
        }
    }
    return (int)(next - w->sources);
}

AF_INLINE int list_destinations(const af_work *w, const piece *p) {
    const af_job *job = w->job;
    const int rank = w->plan->rank;
    const af_slot *slots = p->step->slots + p->step->source_count;
    void **next = w->destinations;
    for (const af_slot *slot = slots; slot < slots + p->step->destination_count; slot++) {
        if (slot->space == AF_OUTPUT) {
            next += list_side(job, &job->out, out_index(w, p), p->packed_out, next);
        } else if (slot->space == AF_REPLY_TO) {
            *next++ = w->windows[slot->peer].out
                          ? w->windows[slot->peer].out + p->at * job->out.size
                          : af_pair_slot(w->channel, p->position, slot->peer, rank) +
                                p->in_tile * job->out.size;
        } else if (slot->space == AF_STAGED) {
            *next++ = w->staged + p->in_tile * job->wire_size;
        } else if (w->carriage) {
            *next++ = w->carriage +
                      (af_carried_index(w->channel, rank, slot->peer) * w->in.step + p->at) *
                          job->wire_size;
        } else {
            *next++ =
                (slot->space == AF_TO ? af_pair_slot(w->channel, p->position, rank, slot->peer)
                                      : af_post_slot(w->channel, p->position, rank)) +
                p->in_tile * job->wire_size;
        }
    }
    return (int)(next - w->destinations);
}

static bool writes_output(const af_step *step) {
    return step->slots[step->source_count + step->destination_count - 1].space == AF_OUTPUT;
}

/* ---- The epilogue -------------------------------------------------------------------------- */

static bool owner_finishes(const af_work *w) {
    return (w->job->call->flags & ALLFOLD_EQUAL_ON_ALL_RANKS) && !w->staged;
}

static const void *residual_at(const af_job *job, size_t index) {
    const size_t columns = job->call->columns;
    if (job->by_rows)
        index = index / columns * job->residual_stride + index % columns;
    return (const char *)job->call->residual + index * job->out.size;
}

/* `for_peers`: also into the buffers of the peers that lend theirs. */
static void norm_row(const af_work *w, size_t row, bool for_peers, const char *next,
                     size_t next_bytes) {
    const af_job *job = w->job;
    const allfold_call *call = job->call;
    const size_t first = row * call->columns;
    int count = 0;
    w->destinations[count++] = (char *)call->normed + row * job->normed_stride * job->out.size;
    for (int peer = 0; for_peers && peer < w->plan->size; peer++)
        if (peer != w->plan->rank && w->windows[peer].normed)
            w->destinations[count++] =
                w->windows[peer].normed +
                (first - af_part_start(&w->out, w->plan->rank)) * job->out.size;
    job->norm(&(af_row){
        .values = (char *)job->out.buffers[0] + af_side_offset(&job->out, call->columns, first),
        .weight = call->weight,
        .destinations = w->destinations,
        .destination_count = count,
        .columns = call->columns,
        .eps = call->eps,
        .f32_weight = call->weight_type == ALLFOLD_F32,
        .round_before_weight = call->flags & ALLFOLD_ROUND_BEFORE_WEIGHT,
        .next = next,
        .next_bytes = next_bytes,
    });
}

/* A row is normalised as soon as its last piece is in the output, while it is still in cache. */
static void norm_if_row_ends(const af_work *w, const piece *p) {
    const size_t columns = w->job->call->columns, end = out_index(w, p) + p->count;
    if (end % columns != 0 || p->at + p->count < columns)
        return;
    const bool folded = p->step->verb == AF_FOLD, sharded = w->plan->has_replies;
    if (!folded && (w->lends & AF_LENDS_NORMED))
        return;
    const size_t size = folded ? w->job->wire_size : w->job->out.size;
    const char *from_peer = w->sources[sharded && folded && w->plan->rank == 0];
    norm_row(w, end / columns - 1, folded && sharded, from_peer + p->count * size,
             sharded ? p->left * size : 0);
}

void af_norm_split_rows(const af_work *w) {
    const size_t columns = w->job->call->columns;
    size_t last_done = SIZE_MAX;
    for (int part = 1; part < w->plan->size && af_part_length(&w->out, part); part++) {
        size_t start = af_part_start(&w->out, part);
        if (start % columns != 0 && start / columns != last_done)
            norm_row(w, last_done = start / columns, false, nullptr, 0);
    }
}

/* ---- Steps --------------------------------------------------------------------------------- */

AF_INLINE void run_piece(const af_work *w, const piece *p) {
    const af_job *job = w->job;
    af_pass pass = {w->sources, w->destinations, list_sources(w, p), list_destinations(w, p),
                    .count = p->count};
    const bool delivers = writes_output(p->step);
    if (delivers && job->call->residual && (p->step->verb == AF_FOLD || !owner_finishes(w))) {
        pass.residual = residual_at(job, out_index(w, p));
        pass.raw_count = owner_finishes(w) ? 0 : p->step->destination_count - 1;
    }
    if (p->step->verb != AF_MOVE)
        af_fold_run(p->step->verb == AF_FOLD ? &job->fold : &job->prefold, &pass);
    else if (pass.residual)
        af_fold_run(&job->add, &pass);
    else if (delivers && job->stream && pass.sources[0] != pass.destinations[0])
        job->stream(pass.destinations[0], pass.sources[0], p->count * job->out.size);
    else
        af_move(pass.sources[0], pass.destinations, pass.destination_count,
                p->count * (delivers ? job->out.size : job->wire_size));
    if (delivers && job->norm)
        norm_if_row_ends(w, p);
}

static bool reads_input(const af_step *step, int rank) {
    return step->slots[step->source_count > 1 ? rank : 0].space == AF_INPUT;
}

static void run_in_pieces(const af_work *w, piece p) {
    const af_job *job = w->job;
    const size_t columns = job->call->columns, end = p.at + p.count;
    const bool reads = reads_input(p.step, w->plan->rank), writes = writes_output(p.step);
    alignas(AF_LINE) char packed[2][PACK_BYTES];
    p.packed_in = reads && job->in.packed ? packed[0] : nullptr;
    p.packed_out = writes && job->out.packed ? packed[1] : nullptr;
    for (; p.at < end; p.at += p.count, p.in_tile += p.count) {
        p.count = end - p.at;
        if (p.packed_in || p.packed_out)
            p.count = af_min(p.count, PACK_BYTES / job->in.size);
        if (reads && !p.packed_in && job->in.strides.row)
            p.count = af_min(p.count, columns - in_index(w, &p) % columns);
        if (writes && !p.packed_out)
            p.count = af_min(p.count, columns - out_index(w, &p) % columns);
        p.left = end - p.at - p.count;
        if (p.packed_in)
            af_pack(p.packed_in, &job->in, columns, in_index(w, &p), p.count);
        run_piece(w, &p);
        if (p.packed_out)
            af_unpack(p.packed_out, &job->out, columns, out_index(w, &p), p.count);
    }
}

void af_run_stage(const af_work *w, af_stage stage, size_t first, size_t length,
                  af_position position) {
    const af_step *steps = w->plan->steps;
    for (int i = w->plan->starts[stage]; i < w->plan->starts[stage + 1]; i++) {
        size_t total =
            af_part_length(steps[i].measure == AF_INPUT ? &w->in : &w->out, steps[i].part);
        if (total <= first)
            continue;
        piece p = {&steps[i], position, .at = first, .count = af_min(length, total - first)};
        if (AF_UNLIKELY(w->job->by_rows))
            run_in_pieces(w, p);
        else
            run_piece(w, &p);
    }
}

void af_run_staged(const af_work *w, bool is_input, int part, size_t first, size_t length) {
    const af_slot slots[] = {{AF_INPUT, 0}, {AF_STAGED, 0}, {AF_OUTPUT, 0}};
    const af_step step = {is_input && w->job->recipe.prefolds ? AF_PREFOLD : AF_MOVE, part,
                          .source_count = 1, .destination_count = 1, .slots = slots + !is_input};
    const piece p = {&step, .at = first, .count = length};
    if (w->job->by_rows)
        run_in_pieces(w, p);
    else
        run_piece(w, &p);
}
