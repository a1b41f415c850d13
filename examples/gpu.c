/* An all-reduce of buffers on a GPU. The argument is the device, such as cuda:1 or opencl.
 *
 *     allfold run -n 2 -- build/examples/gpu cuda
 */
#include "check.h"

enum { COUNT = 1 << 20 };
static float values[COUNT];

int main(int argc, char **argv) {
    allfold_comm *comm;
    allfold_stream stream = {}; /* or with a cudaStream_t as its handle */
    void *buffer;
    check(allfold_init(&comm, nullptr));
    check(allfold_device_open(&stream.device, argc > 1 ? argv[1] : "cuda"));
    check(allfold_device_alloc(stream.device, sizeof values, &buffer));
    for (int i = 0; i < COUNT; i++)
        values[i] = (float)(i * (allfold_rank(comm) + 1));
    check(allfold_device_copy(stream, buffer, values, sizeof values));

    const allfold_call call = {.struct_size = sizeof call,
                               .kind = ALLFOLD_ALLREDUCE,
                               .type = ALLFOLD_F32,
                               .op = ALLFOLD_SUM,
                               .in = buffer,
                               .out = buffer,
                               .count = COUNT,
                               .streams = &stream,
                               .stream_count = 1};
    check(allfold_run(comm, &call));

    check(allfold_device_copy(stream, values, buffer, sizeof values));
    if (allfold_rank(comm) == 0)
        printf("element 1000 is %g\n", values[1000]);
    check(allfold_device_free(stream.device, buffer));
    return allfold_destroy(comm);
}
