/* Runs a function as the ranks of a job. cmocka's assertions are for the test's own process; a rank
 * uses CHECK, OK and FAILS, which end it with a message. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <cmocka.h>

#include "base/common.h"
#include "reference.h"

[[noreturn]] AF_PRINTF(3) void rank_fails(const char *file, int line, const char *format, ...);
void check_status(const char *file, int line, allfold_status got, allfold_status wanted,
                  const char *text);

#define CHECK(condition) ((condition) ? (void)0 : rank_fails(__FILE__, __LINE__, "%s", #condition))
#define OK(call) check_status(__FILE__, __LINE__, call, ALLFOLD_OK, "")

/* The call gives ALLFOLD_ERROR_`kind`, with `text` in the message. */
#define FAILS(kind, text, call) check_status(__FILE__, __LINE__, call, ALLFOLD_ERROR_##kind, text)

#define CALL(...) (&(allfold_call){.struct_size = sizeof(allfold_call), __VA_ARGS__})
#define TEST(name) static void name(void **)
#define RUN_TESTS(...)                                                                             \
    int main(void) {                                                                               \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        cmocka_set_test_filter(getenv("TEST_ONLY"));                                               \
        return cmocka_run_group_tests(tests, nullptr, nullptr);                                    \
    }
#define T(name) cmocka_unit_test(name)

typedef void rank_body(allfold_comm *comm);

/* With TEST_HOSTS set, processes are dealt to hosts that exist only in the seam, and talk over
 * loopback. ALLFOLD_LINK has much the same effect. */
bool spans_hosts(void);

void on_processes(int size, rank_body *body);
void on_threads(int size, rank_body *body);

/* Both of those, but only processes if they span hosts. Otherwise a process has no thread for
 * ThreadSanitizer to watch, so under it there are only threads. */
void on_ranks(int size, rank_body *body);

/* For tests that handle start-up or death themselves. */
enum { MOST_PROCESSES = 64 };

typedef struct job {
    char name[48];
    int size;
    pid_t pids[MOST_PROCESSES];
    int hosts[MOST_PROCESSES];
    struct noticeboard *board; /* for the config's exchange, if there are several hosts */
} job;

job job_named(int size);

/* With a letter for each rank's host, such as "aab". */
job job_on_hosts(const char *letters);

allfold_config job_config(const job *j, int rank);

/* Forks a process that calls `body` and exits. */
void job_fork(job *j, int rank, void (*body)(const job *j, int rank));

/* Forks them all, each with a communicator. */
void job_launch(job *j, rank_body *body);
job job_start(int size, rank_body *body);

/* Asserts that the ranks succeed, but for `victim` (or -1), which is killed when they have. */
void job_finish(job *j, int victim);

/* For af_seam.fails: kills the process once it has made `operations_to_live` operations. */
extern int operations_to_live;
bool die_at_last(void);

/* A CHECKed calloc. */
void *allocate(size_t bytes);

/* The number of random cases to run: `count` times TEST_SEEDS, rounded up. */
uint64_t scale_count(uint64_t count);

void sleep_ms(int milliseconds);

/* Zeroed memory that the test and the ranks that it forks later all see. */
void *shared_memory(size_t bytes);

int count_entries(const char *folder);
int count_lines(const char *file, const char *containing);
