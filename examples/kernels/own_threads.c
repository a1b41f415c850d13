/* Runs layer.fold, compiled ahead of time, on this program's own threads and barrier. Nothing of
 * Allfold's is linked. It is C11, like the generated code, to suit a chip's compiler. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "layer.h"

enum { ROWS = 37, INPUTS = 16, OUTPUTS = 300, THREADS = 4 };
static float x[ROWS * INPUTS], w[OUTPUTS * INPUTS], y[ROWS * OUTPUTS], norms[OUTPUTS], result;

void project(const float *x_, const float *w_, float *y_, int64_t n_, int64_t k_) {
    for (int64_t i = 0; i < k_; i++) {
        y_[i] = 0;
        for (int64_t j = 0; j < n_; j++)
            y_[i] += x_[j] * w_[i * n_ + j];
    }
}

static void meet(void *barrier) {
    pthread_barrier_wait(barrier);
}

static void *take_part(void *host) {
    const int code = layer_part(host, x, w, y, norms, ROWS, INPUTS, OUTPUTS, &result);
    return code ? (void *)layer_error(code) : NULL;
}

int main(void) {
    for (int i = 0; i < OUTPUTS * INPUTS; i++)
        w[i] = x[i % (ROWS * INPUTS)] = (float)(i * i % 23 - 11) / 16;
    if (layer(x, w, y, norms, ROWS, INPUTS, OUTPUTS, &result) != 0)
        return 1;
    printf("%a on one thread\n", result);

    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    allfold_host hosts[THREADS] = {{.threads = THREADS, .barrier = meet, .context = &barrier}};
    hosts[0].workspace = aligned_alloc(64, layer_workspace(hosts, ROWS, INPUTS, OUTPUTS));
    pthread_t threads[THREADS];
    result = 0;
    for (int i = 1; i < THREADS; i++) {
        hosts[i] = hosts[0];
        hosts[i].thread = i;
        pthread_create(&threads[i], NULL, take_part, &hosts[i]);
    }
    const char *error = take_part(hosts);
    for (int i = 1; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    free(hosts[0].workspace);
    printf("%a on %d threads%s\n", result, THREADS, error ? error : "");
    return error != NULL;
}
