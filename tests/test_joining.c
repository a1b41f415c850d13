/* Start-up through a directory and through the caller's own all-gather. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys.h"
#include "scenario.h"

static char folder[] = "/tmp/allfold test-XXXXXX";

static void run_job(job *j, void (*body)(const job *, int)) {
    for (int rank = j->size - 1; rank >= 0; rank--, sleep_ms(5))
        job_fork(j, rank, body);
    job_finish(j, -1);
}

static void sum_and_leave(allfold_comm *comm) {
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = 999});
    OK(allfold_destroy(comm));
}

/* ---- A directory --------------------------------------------------------------------------- */

static allfold_config through_folder(const job *j, int rank) {
    char padded[64];
    snprintf(padded, sizeof padded, " %s\r", folder);
    setenv("ALLFOLD_JOIN", padded, 1);
    umask(0);
    af_seam.host = rank / 2;
    return job_config(j, rank);
}

static void join_three_times(const job *j, int rank) {
    const allfold_config config = through_folder(j, rank);
    for (int i = 0; i < 3; i++) {
        allfold_comm *comm;
        OK(allfold_init(&comm, &config));
        sum_and_leave(comm);
    }
}

static void join_or_die(const job *j, int rank) {
    const allfold_config config = through_folder(j, rank);
    allfold_comm *comm;
    af_seam.fails = rank == 0 ? die_at_last : nullptr;
    if (allfold_init(&comm, &config) == ALLFOLD_OK && rank == 0)
        _exit(0);
    pause();
}

static int count_private_files(void) {
    DIR *entries = opendir(folder);
    int count = 0;
    assert_non_null(entries);
    for (struct dirent *entry; entries && (entry = readdir(entries));) {
        struct stat facts;
        /* NOLINTNEXTLINE(*StdCLibraryFunctions): an open folder has a descriptor */
        assert_int_equal(fstatat(dirfd(entries), entry->d_name, &facts, 0), 0);
        if (S_ISREG(facts.st_mode)) {
            assert_int_equal(facts.st_mode & 0777, 0600);
            count++;
        }
    }
    if (entries)
        closedir(entries);
    return count;
}

/* The second job has the same name, and more ranks. */
TEST(a_job_follows_one_that_was_killed_at_any_stage) {
    int status = SIGKILL, stale = 0;
    for (int stage = 0; status == SIGKILL; stage += 3) {
        job j = job_named(3);
        operations_to_live = stage;
        for (int rank = 2; rank >= 0; rank--)
            job_fork(&j, rank, join_or_die);
        waitpid(j.pids[0], &status, 0);
        for (int rank = 1; rank < 3; rank++) {
            kill(j.pids[rank], SIGKILL);
            waitpid(j.pids[rank], nullptr, 0);
        }
        stale += count_private_files();
        j.size += stage % 2;
        run_job(&j, join_three_times);
        assert_int_equal(count_private_files(), 0);
    }
    assert_true(status == 0 && stale > 10);
}

TEST(two_jobs_share_a_directory) {
    job a = job_named(3), b = job_named(3);
    for (int rank = 0; rank < 3; rank++)
        job_fork(&a, rank, join_three_times);
    run_job(&b, join_three_times);
    job_finish(&a, -1);
}

static void waits_in_vain(const job *j, int rank) {
    allfold_config config = through_folder(j, rank);
    allfold_comm *comm;
    config.timeout = 0.2;
    FAILS(TIMEOUT, rank ? "waiting for rank 0 to join" : "waiting for ranks 1, 2 to join",
          allfold_init(&comm, &config));
    setenv("ALLFOLD_JOIN", "/dev/null/folder", 1);
    FAILS(SYSTEM, "\"/dev/null/folder\" (ALLFOLD_JOIN): Not a directory",
          allfold_init(&comm, &config));
}

static void sizes_differ(const job *j, int rank) {
    allfold_config config = through_folder(j, rank);
    allfold_comm *comm;
    config.size += rank;
    FAILS(MISMATCH, "3 on rank 1", allfold_init(&comm, &config));
}

TEST(trouble_in_a_directory_is_named) {
    for (int rank = 0; rank < 2; rank++) {
        job j = job_named(3);
        job_fork(&j, rank, waits_in_vain);
        job_finish(&j, -1);
    }
    job two = job_named(2);
    run_job(&two, sizes_differ);
}

/* ---- The caller's all-gather --------------------------------------------------------------- */

static allfold_exchange *plain_exchange;

static int refusing(const void *, void *, size_t, void *) {
    return 17;
}

static int from_the_future(const void *own, void *all, size_t bytes, void *context) {
    const int result = plain_exchange(own, all, bytes, context);
    memcpy((char *)all + bytes, "allfold 9.0.0", sizeof "allfold 9.0.0");
    return result;
}

static void exchanges_that_fail(const job *j, int rank) {
    allfold_config config = job_config(j, rank), odd = config;
    allfold_comm *comm;
    plain_exchange = config.exchange;
    odd.exchange = refusing;
    FAILS(PEER, "the config's exchange returned 17", allfold_init(&comm, &odd));
    odd.exchange = from_the_future;
    FAILS(MISMATCH, "rank 1 runs \"allfold 9.0.0\", but rank", allfold_init(&comm, &odd));
    setenv("ALLFOLD_LINK", rank ? "TCP" : "", 1);
    FAILS(MISMATCH, "ALLFOLD_LINK is", allfold_init(&comm, &config));
    unsetenv("ALLFOLD_LINK");
    setenv("ALLFOLD_INTERFACE", rank ? "absent0" : "", 1);
    FAILS(ARGUMENT, "rank 1: ALLFOLD_INTERFACE is \"absent0\"", allfold_init(&comm, &config));
    setenv("ALLFOLD_INTERFACE", "127.0.0.1", 1);
    OK(allfold_init(&comm, &config));
    sum_and_leave(comm);
}

TEST(all_ranks_get_an_error_of_start_up) {
    job j = job_on_hosts("ab");
    run_job(&j, exchanges_that_fail);
}

static int make_folder(void **) {
    return !mkdtemp(folder);
}

static int remove_folder(void **) {
    DIR *entries = opendir(folder);
    for (struct dirent *entry; entries && (entry = readdir(entries));)
        unlinkat(dirfd(entries), entry->d_name, 0); /* NOLINT(*StdCLibraryFunctions) */
    return !entries || closedir(entries) || rmdir(folder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        T(a_job_follows_one_that_was_killed_at_any_stage), T(two_jobs_share_a_directory),
        T(trouble_in_a_directory_is_named), T(all_ranks_get_an_error_of_start_up)};
    return cmocka_run_group_tests(tests, make_folder, remove_folder);
}
