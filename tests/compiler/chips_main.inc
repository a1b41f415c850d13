/* Prints a hash of all that chips.fold gives. */
#include <math.h>
#include <stdio.h>

#include "chips.h"

enum { M = 19, N = 777 };
static struct {
    double z[N];
    float y[M * N], result;
    int32_t counts[8];
} out;

int main(void) {
    static float x[M * N];
    static uint16_t h[M * N];
    static double wide[N];
    uint64_t state = 1;
    for (int i = 0; i < M * N; i++) {
        state = state * 6364136223846793005U + 1;
        x[i] = (float)(int16_t)(state >> 48) / 4099;
        h[i] = (uint16_t)(state >> 30 & 0xbfff);
        wide[i % N] = ldexp((double)(state >> 11), i % 1150 - 1130);
    }
    const int code = all(x, h, wide, out.y, out.z, out.counts, M, N, &out.result);
    for (size_t i = 0; i < sizeof out; i++)
        state = (state ^ ((unsigned char *)&out)[i]) * 1099511628211U;
    printf("%d %a %llx\n", code, out.result, (unsigned long long)state);
    return all(out.y, h, wide, out.y, out.z, out.counts, M, N, &out.result) != ALLFOLD_KERNEL_OVERLAP;
}
