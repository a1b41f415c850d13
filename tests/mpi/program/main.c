/* Runs the test case that argv[1] names, and prints "done" if it passes. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support.h"

int world_rank, world_size;
char *program_path;

void fail_check(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d on rank %d: %s\n", file, line, world_rank, condition);
    _exit(1);
}

int get_error_class(int error_code) {
    int error_class;
    MPI_Error_class(error_code, &error_class);
    return error_class;
}

int count_open_descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

void check_rank_sum(MPI_Comm comm) {
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    double sum = rank + 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comm) == MPI_SUCCESS);
    CHECK(2 * sum == size * (size + 1));
}

static const test_case *find_test_case(const char *name) {
    const test_case *const groups[] = {reduction_cases, lifetime_cases, process_cases, error_cases};
    for (int group = 0; group < ARRAY_LENGTH(groups); group++)
        for (const test_case *test = groups[group]; test->name; test++)
            if (strcmp(test->name, name) == 0)
                return test;
    return nullptr;
}

int main(int argc, char **argv) {
    const test_case *test = argc == 2 ? find_test_case(argv[1]) : nullptr;
    CHECK(test);
    program_path = argv[0];
    if (!test->initializes_mpi) {
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){});
        MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
        MPI_Comm_size(MPI_COMM_WORLD, &world_size);
    }
    test->run();
    if (!test->initializes_mpi)
        CHECK(MPI_Finalize() == MPI_SUCCESS);
    puts("done");
    return 0;
}
