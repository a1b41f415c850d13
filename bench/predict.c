/* Prints what the cost model expects of an f32 all-reduce between hosts. Nothing is timed. */
#include <err.h>
#include <stdio.h>

#include "join/arena.h"
#include "plan/model.h"

static void print_row(const af_prices *prices, int ranks, int width) {
    static int labels[AF_MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        labels[rank] = rank / width;
    af_layout *layout = af_layout_make(ranks, labels);
    if (!layout)
        errx(1, "%s", allfold_last_error());
    printf("| %d × %d |", layout->hosts, width);
    for (size_t bytes = 8; bytes <= 128 << 20; bytes = bytes == 8 ? 32 << 10 : bytes * 64) {
        const af_demand demand = {ALLFOLD_ALLREDUCE, 0, false, bytes / 4, 4, 4};
        const af_estimate e = af_model_choose(layout, prices, demand, AF_AUTOMATIC);
        printf(" %.0f %s |", e.nanoseconds / 1e3, af_algorithm_names[e.itinerary.algorithm]);
    }
    puts("");
    free(layout);
}

int main(void) {
    const int shapes[][2] = {{2, 1}, {7, 1}, {64, 1}, {4096, 1}, {64, 8}, {1000, 8}, {4096, 8}};
    for (int ucx = 0; ucx < 2; ucx++) {
        printf("\nPredicted microseconds over %s\n", ucx ? "UCX" : "TCP");
        puts("| Hosts × ranks | 8 B | 32 KiB | 2 MiB | 128 MiB |");
        for (size_t i = 0; i < AF_LENGTH(shapes); i++)
            print_row(ucx ? &af_ucx_prices : &af_tcp_prices, shapes[i][0], shapes[i][1]);
    }
    return 0;
}
