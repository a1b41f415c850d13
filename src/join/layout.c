#include "join/layout.h"

#include "base/sys.h"

/* Takes one off the partial results of each level at which the node's leaves lie in one block, and
 * returns the bits in which their hosts differ. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static int count_folds(af_layout *l, int first, int count) {
    if (count == 1)
        return 0;
    const int split = af_tree_split(count);
    const int differing = count_folds(l, first, split) |
                          count_folds(l, first + split, count - split) |
                          (l->host_of[first] ^ l->host_of[first + split]);
    for (int level = differing ? af_log2(differing) + 1 : 0; level < AF_MOST_LEVELS; level++)
        l->partials[level]--;
    if (!differing)
        l->singles -= (split == 1) + (count - split == 1);
    return differing;
}

static void number_hosts(af_layout *l, const int *labels) {
    int *lowest = l->ranks, *counts = l->starts + 1;
    for (int rank = 0; rank < l->size; rank++) {
        int host = l->hosts - 1;
        while (host >= 0 && labels[lowest[host]] != labels[rank])
            host--;
        if (host < 0)
            lowest[host = l->hosts++] = rank;
        l->host_of[rank] = host;
        l->seat_of[rank] = counts[host]++;
        l->widest = (int)af_max(l->widest, counts[host]);
    }
    for (int host = 0; host < l->hosts; host++)
        l->starts[host + 1] += l->starts[host];
    for (int rank = 0; rank < l->size; rank++)
        l->ranks[l->starts[l->host_of[rank]] + l->seat_of[rank]] = rank;
}

af_layout *af_layout_make(int size, const int *labels) {
    af_layout *l = af_allocate(1, sizeof *l + (4 * size + 1) * sizeof(int));
    if (!l)
        return nullptr;
    l->size = size;
    l->host_of = (int *)(l + 1);
    l->seat_of = l->host_of + size;
    l->ranks = l->seat_of + size;
    l->starts = l->ranks + size;
    number_hosts(l, labels);
    l->levels = af_log2(l->hosts);

    count_folds(l, 0, size);
    l->singles = (l->singles + size) / l->hosts;
    for (int level = 0; level < AF_MOST_LEVELS; level++)
        l->partials[level] =
            (l->partials[level] + size) / (double)af_divide_up(l->hosts, (size_t)1 << level);
    return l;
}
