#include "harness.h"

#include <dirent.h>
#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/sys.h"
#include "join/door.h"

/* Only a test that has gone wrong waits this long. */
enum { TIMEOUT_SECONDS = 120, ALARM_SECONDS = 900 };

static thread_local int own_rank = -1;
static rank_body *current_body;

void rank_fails(const char *file, int line, const char *format, ...) {
    char message[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: on rank %d: %s\n", file, line, own_rank, message);
    if (getenv("ALLFOLD_SEED"))
        fprintf(stderr, "with ALLFOLD_SEED=%s\n", getenv("ALLFOLD_SEED"));
    _exit(1);
}

void check_status(const char *file, int line, allfold_status got, allfold_status wanted,
                  const char *text) {
    if (got != wanted || (got && !strstr(allfold_last_error(), text)))
        rank_fails(file, line, "wanted status %d with \"%s\", got %d: %s", wanted, text, got,
                   got ? allfold_last_error() : "");
}

typedef struct noticeboard {
    _Atomic int posted[MOST_PROCESSES];
    char notes[2][MOST_PROCESSES][512];
} noticeboard;

bool spans_hosts(void) {
    return getenv("TEST_HOSTS") || getenv("ALLFOLD_LINK");
}

/* Jobs take turns: a rank on each host, neighbours in runs of 2 or 3, and two hosts in turn. */
static void deal_hosts(job *j, int turn) {
    j->board = shared_memory(sizeof *j->board);
    for (int rank = 0; rank < j->size; rank++)
        j->hosts[rank] = turn % 4 == 0 || j->size <= 2 ? rank
                         : turn % 4 == 1               ? rank / 2
                         : turn % 4 == 2               ? (rank + 2) / 3
                                                       : rank % 2;
}

job job_named(int size) {
    static int jobs;
    job j = {.size = size};
    snprintf(j.name, sizeof j.name, "test-%d-%d", getpid(), jobs++);
    if (getenv("TEST_HOSTS"))
        deal_hosts(&j, jobs);
    return j;
}

job job_on_hosts(const char *letters) {
    job j = job_named((int)strlen(letters));
    j.board = shared_memory(sizeof *j.board);
    for (int rank = 0; rank < j.size; rank++)
        j.hosts[rank] = letters[rank] - 'a';
    return j;
}

static int own_gathers;

static int gather_on_board(const void *own, void *all, size_t bytes, void *context) {
    const job *j = context;
    const int round = own_gathers++;
    CHECK(bytes <= sizeof j->board->notes[0][0]);
    memcpy(j->board->notes[round % 2][own_rank], own, bytes);
    atomic_store(&j->board->posted[own_rank], round + 1);
    for (int rank = 0; rank < j->size; rank++) {
        for (; atomic_load(&j->board->posted[rank]) <= round; af_pause(100 * AF_MICROSECOND))
            if (af_exit_mark_exists(j->name, rank))
                return 1;
        memcpy((char *)all + rank * bytes, j->board->notes[round % 2][rank], bytes);
    }
    return 0;
}

allfold_config job_config(const job *j, int rank) {
    allfold_config config = {sizeof config, TIMEOUT_SECONDS, j->name, rank, .size = j->size};
    if (j->board) {
        config.job = nullptr;
        config.exchange = gather_on_board;
        config.context = (void *)j;
    }
    return config;
}

void job_fork(job *j, int rank, void (*body)(const job *j, int rank)) {
    fflush(nullptr);
    j->pids[rank] = fork();
    assert_true(j->pids[rank] >= 0);
    if (j->pids[rank] > 0)
        return;
    const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGSYS}; /* cmocka would carry on */
    for (size_t i = 0; i < AF_LENGTH(crashes); i++)
        signal(crashes[i], SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(ALARM_SECONDS);
    own_rank = rank;
    af_seam.host = j->hosts[rank];
    body(j, rank);
    exit(0);
}

static void as_process(const job *j, int rank) {
    const allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    OK(allfold_init(&comm, &config));
    current_body(comm);
    OK(allfold_destroy(comm));
}

void job_launch(job *j, rank_body *body) {
    current_body = body;
    for (int rank = 0; rank < j->size; rank++)
        job_fork(j, rank, as_process);
}

job job_start(int size, rank_body *body) {
    job j = job_named(size);
    job_launch(&j, body);
    return j;
}

void job_finish(job *j, int victim) {
    int worst = 0;
    for (int rank = 0; rank < j->size; rank++) {
        int status = 0;
        if (j->pids[rank] && rank != victim)
            assert_int_equal(waitpid(j->pids[rank], &status, 0), j->pids[rank]);
        worst |= status;
    }
    if (victim >= 0) {
        kill(j->pids[victim], SIGKILL);
        waitpid(j->pids[victim], nullptr, 0);
    }
    assert_int_equal(worst, 0);
}

void on_processes(int size, rank_body *body) {
    job j = job_start(size, body);
    job_finish(&j, -1);
}

static allfold_status as_thread(allfold_comm *comm, void *) {
    own_rank = allfold_rank(comm);
    current_body(comm);
    return ALLFOLD_OK;
}

static void as_threads(const job *j, int) {
    const allfold_config config = {.struct_size = sizeof config, .timeout = TIMEOUT_SECONDS};
    OK(allfold_run_threads(j->size, &config, as_thread, nullptr));
}

void on_threads(int size, rank_body *body) {
    job j = job_named(size);
    current_body = body;
    job_fork(&j, 0, as_threads);
    job_finish(&j, -1);
}

void on_ranks(int size, rank_body *body) {
#ifdef __SANITIZE_THREAD__
    if (spans_hosts())
#endif
        on_processes(size, body);
    if (!spans_hosts())
        on_threads(size, body);
}

int operations_to_live;

bool die_at_last(void) {
    if (operations_to_live-- == 0)
        raise(SIGKILL);
    return false;
}

void *allocate(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    CHECK(memory);
    return memory;
}

uint64_t scale_count(uint64_t count) {
    const char *text = getenv("TEST_SEEDS");
    const double factor = text ? strtod(text, nullptr) : 1;
    if (!(factor > 0))
        rank_fails(__FILE__, __LINE__, "TEST_SEEDS is \"%s\", but must be a number above 0", text);
    return (uint64_t)ceil(factor * (double)count);
}

void sleep_ms(int milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, nullptr);
}

void *shared_memory(size_t bytes) {
    void *memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

int count_entries(const char *folder) {
    DIR *entries = opendir(folder);
    CHECK(entries);
    int count = 0;
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

int count_lines(const char *file, const char *containing) {
    FILE *lines = fopen(file, "r");
    CHECK(lines);
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, lines);)
        count += strstr(line, containing) != nullptr;
    fclose(lines);
    return count;
}
