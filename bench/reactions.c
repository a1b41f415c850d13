/* Times what is no collective: start-up, noticing a fault, and the cost of waiting. */
#include <err.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/sys.h"

enum { MOST_RANKS = 1000, TRIES = 5 };

static struct board {
    _Atomic int64_t event; /* when the fault happened */
    double figures[MOST_RANKS];
} *board;

typedef double trial(allfold_comm *comm, int64_t started);

static void expect(allfold_status status, allfold_status wanted) {
    if (status != wanted)
        errx(1, "wanted status %d, got %d: %s", wanted, status, allfold_last_error());
}

static double milliseconds_since(int64_t time) {
    return af_seconds(af_now() - time) * 1e3;
}

static double start_up(allfold_comm *comm, int64_t started) {
    expect(allfold_barrier(comm), ALLFOLD_OK);
    return milliseconds_since(started);
}

/* The others have been asleep for a while by then, which is the slowest case. */
static double death(allfold_comm *comm, int64_t started) {
    if (allfold_rank(comm) == 1) {
        usleep(300000 + started % 50000);
        atomic_store(&board->event, af_now());
        raise(SIGKILL);
    }
    expect(allfold_barrier(comm), ALLFOLD_ERROR_PEER);
    return milliseconds_since(atomic_load(&board->event));
}

static double mismatch(allfold_comm *comm, int64_t started) {
    float x[2] = {};
    if (allfold_rank(comm) == 1) {
        usleep(300000 + started % 50000);
        atomic_store(&board->event, af_now());
    }
    expect(allfold_allreduce(comm, x, x, 1 + (allfold_rank(comm) == 1), ALLFOLD_F32, ALLFOLD_SUM),
           ALLFOLD_ERROR_MISMATCH);
    return milliseconds_since(atomic_load(&board->event));
}

static double idling(allfold_comm *comm, int64_t started) {
    const clock_t before = clock();
    if (allfold_rank(comm) == 1)
        sleep(5);
    expect(allfold_barrier(comm), ALLFOLD_OK);
    return 100.0 * (double)(clock() - before) / CLOCKS_PER_SEC / af_seconds(af_now() - started);
}

/* The worst figure of any rank in any try. */
static double worst(int ranks, int tries, trial *body) {
    char job[32];
    double most = 0;
    snprintf(job, sizeof job, "reactions-%d", getpid());
    fflush(stdout);
    while (tries--) {
        const int64_t started = af_now();
        for (int rank = 0; rank < ranks; rank++) {
            board->figures[rank] = 0;
            if (fork() != 0)
                continue;
            allfold_comm *comm;
            expect(allfold_init(&comm, &(allfold_config){sizeof(allfold_config), 60, job, rank,
                                                         .size = ranks}),
                   ALLFOLD_OK);
            board->figures[rank] = body(comm, started);
            _exit(0);
        }
        for (int status; wait(&status) > 0;)
            if (WIFEXITED(status) && WEXITSTATUS(status) != 0)
                errx(1, "a rank failed");
        for (int rank = 0; rank < ranks; rank++)
            most = board->figures[rank] > most ? board->figures[rank] : most;
    }
    return most;
}

static void report(const char *link) {
    setenv("ALLFOLD_LINK", link, 1);
    printf("The worst of any rank and try, over %s:\n", link);
    printf("  fork to first barrier, 8 ranks     %8.1f ms\n", worst(8, TRIES, start_up));
    printf("  fork to first barrier, 100 ranks   %8.1f ms\n", worst(100, TRIES, start_up));
    printf("  fork to first barrier, 1000 ranks  %8.1f ms\n", worst(MOST_RANKS, 1, start_up));
    printf("  kill -9 to error, 8 ranks          %8.1f ms\n", worst(8, TRIES, death));
    printf("  kill -9 to error, 100 ranks        %8.1f ms\n", worst(100, 1, death));
    printf("  mismatch to error, 8 ranks         %8.1f ms\n", worst(8, TRIES, mismatch));
    printf("  waiting 5 s for a rank, 5 ranks    %8.2f %% of a core\n", worst(5, 1, idling));
}

int main(void) {
    board = mmap(nullptr, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        err(1, "mmap");
    report("shm");
    report("tcp");
    return 0;
}
