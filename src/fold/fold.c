#include "fold/fold.h"

#include "fold/average.h"

/* Trees that do not fit in registers are folded a block at a time, with the partial results in the
 * first-level cache. Aligned runs of 4^k sources are subtrees, so kernels that take four compose
 * into the contract's tree. */
enum { BLOCK_BYTES = 2048, DESTINATIONS_AT_ONCE = 64 };

typedef struct scratch {
    alignas(AF_LINE) char bytes[BLOCK_BYTES];
} scratch;

typedef struct walk {
    const af_fold *fold;
    af_fold_kernel *leaf, *inner, *root; /* in to accumulator, between accumulators, and to out */
    size_t offset, count;                /* of the block: bytes into each source, and elements */
} walk;

static const void *at(const void *base, size_t offset) {
    return (const char *)base + offset;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the number of sources */
static const void *custom_tree(const walk *w, const void *const *sources, int count,
                               scratch *result) {
    if (count == 1)
        return at(sources[0], w->offset);
    int split = af_tree_split(count);
    scratch left, right;
    w->fold->combine(custom_tree(w, sources, split, &left),
                     custom_tree(w, sources + split, count - split, &right), result, w->count,
                     w->fold->context);
    return result;
}

static void subtree(const walk *w, const void *const *sources, int count, scratch *result);

/* Folds `count` sources down to the operands of one last kernel, and returns their number. They are
 * in the accumulator type if that number is less than `count`. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static int children(const walk *w, const void *const *sources, int count, scratch *partial,
                    const void **operands) {
    if (w->fold->chain && count > 2) { /* its sources are in the accumulator type already */
        void *destination = partial;
        operands[1] = at(sources[count - 1], w->offset);
        for (int i = count - 2; i > 0; i--) {
            operands[0] = at(sources[i], w->offset);
            w->inner(&(af_pass){operands, &destination, 2, 1, .count = w->count});
            operands[1] = partial;
        }
        operands[0] = at(sources[0], w->offset);
        return 2;
    }
    int run = 1, made = 0;
    while (run * AF_RADIX < count)
        run *= AF_RADIX;
    for (int first = 0; first < count; first += run, made++) {
        operands[made] = run == 1 ? at(sources[first], w->offset) : &partial[made];
        if (run > 1)
            subtree(w, sources + first, (int)af_min(run, count - first), &partial[made]);
    }
    return made;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void subtree(const walk *w, const void *const *sources, int count, scratch *result) {
    scratch partial[AF_RADIX];
    const void *operands[AF_RADIX];
    void *destination = result;
    int made = children(w, sources, count, partial, operands);
    (made < count ? w->inner
                  : w->leaf)(&(af_pass){operands, &destination, made, 1, .count = w->count});
}

static void spread(const void *result, const af_pass *pass, size_t offset, size_t bytes) {
    for (int i = 0; i < pass->destination_count; i++) {
        void *destination = (char *)pass->destinations[i] + offset;
        af_move(result, &destination, 1, bytes);
    }
}

/* The last kernel of a block writes to the destinations itself, unless they are too many to list on
 * the stack. */
static void finish_block(const walk *w, const af_pass *pass, size_t offset, size_t bytes) {
    scratch partial[AF_RADIX], raw, added;
    const void *operands[AF_RADIX];
    void *destinations[DESTINATIONS_AT_ONCE];
    af_pass last = *pass;
    last.sources = operands;
    last.source_count = children(w, pass->sources, pass->source_count, partial, operands);
    last.destinations = destinations;
    last.count = w->count;
    last.residual = pass->residual ? at(pass->residual, offset) : nullptr;
    if (pass->destination_count <= DESTINATIONS_AT_ONCE) {
        for (int i = 0; i < pass->destination_count; i++)
            destinations[i] = (char *)pass->destinations[i] + offset;
        w->root(&last);
        return;
    }
    destinations[0] = &raw;
    destinations[1] = &added;
    last.raw_count = 1;
    last.destination_count = pass->residual ? 2 : 1;
    w->root(&last);
    for (int i = 0; i < pass->destination_count; i++)
        memcpy((char *)pass->destinations[i] + offset,
               pass->residual && i >= pass->raw_count ? &added : &raw, bytes);
}

void af_fold_in_blocks(const af_fold *fold, const af_pass *pass) {
    if (!fold->combine && !fold->kernel) {
        af_average_integers(fold, pass);
        return;
    }
    size_t in_size = fold->combine ? fold->element_size : 0, out_size = in_size, widest = in_size;
    walk w = {.fold = fold};
    if (!fold->combine) {
        const allfold_type accumulator = fold->accumulator;
        in_size = af_types[fold->in].size;
        out_size = af_types[fold->out].size;
        widest = af_types[accumulator].size;
        w.leaf = fold->isa->fold(fold->in, fold->op, accumulator);
        w.inner = fold->isa->fold(accumulator, fold->op, accumulator);
        w.root = fold->isa->fold(accumulator, fold->op, fold->out);
    }
    const size_t length = BLOCK_BYTES / widest;
    for (size_t first = 0; first < pass->count; first += length) {
        w.offset = first * in_size;
        w.count = af_min(length, pass->count - first);
        size_t offset = first * out_size, bytes = w.count * out_size;
        scratch result;
        if (fold->combine)
            spread(custom_tree(&w, pass->sources, pass->source_count, &result), pass, offset,
                   bytes);
        else
            finish_block(&w, pass, offset, bytes);
    }
}
