/* Shared by the test cases of an MPI program that does not use Allfold's API. */
#pragma once

#include <mpi.h>

#define CHECK(condition) ((condition) ? (void)0 : fail_check(__FILE__, __LINE__, #condition))
#define ARRAY_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct test_case {
    const char *name; /* nullptr ends an array */
    void (*run)(void);
    bool initializes_mpi; /* otherwise main() calls MPI_Init_thread and MPI_Finalize */
} test_case;

extern const test_case reduction_cases[], lifetime_cases[], process_cases[], error_cases[];

extern int world_rank, world_size;
extern char *program_path;

[[noreturn]] void fail_check(const char *file, int line, const char *condition);

int get_error_class(int error_code);
int count_open_descriptors(void);

/* All-reduces rank + 1 as a double, and checks the sum against the size of `comm`. */
void check_rank_sum(MPI_Comm comm);
