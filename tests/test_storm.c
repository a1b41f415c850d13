/* Real processes that are killed or stopped at random moments, and a long run of mixed calls.
 * TEST_SEEDS multiplies the number of each. */
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec/comm.h"
#include "scenario.h"

typedef enum blow { KILL, STOP, STOP_BRIEFLY, BLOWS } blow;

static struct storm {
    uint64_t seed;
    int victim;
    blow blow;
    _Atomic int ready;
    _Atomic bool over;
} *storm;

static job random_job(uint64_t seed) {
    char hosts[8] = "";
    const int size = 2 + (int)(ref_random(seed, 1) % 5),
              spread = 1 + (int)(ref_random(seed, 2) % 4);
    for (int rank = 0; rank < size; rank++)
        hosts[rank] = (char)('a' + ref_random(seed, 10 + rank) % spread);
    return job_on_hosts(hosts);
}

static void check_error(allfold_status status) {
    char name[32];
    snprintf(name, sizeof name, storm->blow == KILL ? "rank %d has died" : "for rank %d to",
             storm->victim);
    if (status != (storm->blow == KILL ? ALLFOLD_ERROR_PEER : ALLFOLD_ERROR_TIMEOUT) ||
        storm->blow == STOP_BRIEFLY || !strstr(allfold_last_error(), name))
        rank_fails(__FILE__, __LINE__, "seed %" PRIu64 ", victim %d: status %d: %s", storm->seed,
                   storm->victim, status, allfold_last_error());
}

/* Every call that succeeds is checked against the reference. After a kill the rest go on. */
static void call_until_struck(allfold_comm *comm) {
    allfold_status status = ALLFOLD_OK;
    void *lent;
    OK(allfold_alloc(comm, SCENARIO_BYTES / 8, &lent));
    OK(allfold_barrier(comm));
    if (storm->blow == STOP)
        OK(allfold_set_timeout(comm, 0.7));
    storm->ready++;
    for (uint8_t over = 0, call = 0; status == ALLFOLD_OK && !over; call++) {
        scenario s = scenario_random(comm, ref_random(storm->seed, call), 100 << 10, lent);
        s.status = &status;
        scenario_run(comm, s);
        over = storm->over;
        if (status == ALLFOLD_OK)
            status = allfold_allreduce(comm, &over, &over, 1, ALLFOLD_BOOL, ALLFOLD_OR);
    }
    if (status != ALLFOLD_OK || storm->blow != STOP_BRIEFLY)
        check_error(status);
    if (storm->blow != KILL)
        return;
    allfold_comm *survivors;
    for (storm->ready++; storm->ready < 2 * allfold_size(comm) - 1;) /* all see the death itself */
        sleep_ms(1);
    OK(allfold_shrink(comm, &survivors));
    CHECK(allfold_size(survivors) == allfold_size(comm) - 1);
    scenario_run(survivors, scenario_random(survivors, storm->seed, 100 << 10, nullptr));
    OK(allfold_destroy(survivors));
}

static void strike(uint64_t seed, blow how) {
    job j = random_job(seed);
    *storm = (struct storm){seed, (int)(ref_random(seed, 3) % j.size), .blow = how};
    job_launch(&j, call_until_struck);
    while (storm->ready < j.size)
        sleep_ms(1);
    af_pause((int64_t)(ref_random(seed, 4) % (10 * AF_MILLISECOND)));
    kill(j.pids[storm->victim], how == KILL ? SIGKILL : SIGSTOP);
    if (how == STOP_BRIEFLY) {
        af_pause((int64_t)(ref_random(seed, 5) % (100 * AF_MILLISECOND)));
        kill(j.pids[storm->victim], SIGCONT);
        storm->over = true;
    }
    job_finish(&j, how == STOP_BRIEFLY ? -1 : storm->victim);
}

TEST(kills_and_stops_at_random_moments) {
    const int files = count_entries("/dev/shm"), names = count_lines("/proc/net/unix", "@allfold/");
    int counts[BLOWS] = {};
    storm = shared_memory(sizeof *storm);
    for (uint64_t seed = 0; seed < scale_count(20); seed++) {
        const blow how = seed % 20 == 0 ? STOP : seed % 3 == 0 ? STOP_BRIEFLY : KILL;
        strike(seed, how);
        counts[how]++;
    }
    printf("%d kills, %d stops for good and %d for a while\n", counts[KILL], counts[STOP],
           counts[STOP_BRIEFLY]);
    assert_int_equal(waitpid(-1, nullptr, WNOHANG), -1);
    assert_int_equal(count_entries("/dev/shm"), files);
    assert_true(count_lines("/proc/net/unix", "@allfold/") <= names);
}

static size_t memory_in_use(const allfold_comm *comm) {
    struct stat file;
    const struct mallinfo2 heap = mallinfo2();
    CHECK(fstat(comm->roster.arena->file.fd, &file) == 0);
    return heap.uordblks + heap.hblkhd + (size_t)file.st_blocks * 512;
}

/* The first tenth brings in the plans, the connections and the scratch memory. */
static void mixed_calls(allfold_comm *comm) {
    const uint64_t calls = af_max(scale_count(10000), 10000);
    size_t before = 0;
    for (uint64_t call = 0; call < calls; call++) {
        scenario_run(
            comm,
            scenario_random(comm, call, call < 500 || call % 50 == 0 ? 256 << 10 : 256, nullptr));
        before = call == calls / 10 ? memory_in_use(comm) : before;
    }
    const size_t after = memory_in_use(comm);
    if (allfold_rank(comm) == 0)
        printf("%" PRIu64 " calls: %zu KiB after a tenth, %zu KiB at the end\n", calls,
               before / 1024, after / 1024);
    CHECK(after < before + (3 << 20));
    OK(allfold_barrier(comm));
}

TEST(mixed_calls_are_exact_and_memory_stays_flat) {
    const char *const layouts[] = {"aa", "aba"};
    for (size_t i = 0; i < AF_LENGTH(layouts); i++) {
        job j = job_on_hosts(layouts[i]);
        job_launch(&j, mixed_calls);
        job_finish(&j, -1);
    }
}

RUN_TESTS(T(kills_and_stops_at_random_moments), T(mixed_calls_are_exact_and_memory_stays_flat))
