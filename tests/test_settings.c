/* The environment, the config, and the count of usable cores. */
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "exec/comm.h"
#include "harness.h"

static allfold_status init_with(const char *name, const char *value, af_settings *settings) {
    allfold_comm *comm;
    setenv(name, value, 1);
    allfold_status status = allfold_init(&comm, nullptr);
    unsetenv(name);
    if (status == ALLFOLD_OK && settings)
        *settings = comm->settings;
    CHECK(status != ALLFOLD_OK || (allfold_rank(comm) == 0 && allfold_size(comm) == 1));
    allfold_destroy(comm);
    return status;
}

static af_settings settings_with(const char *name, const char *value) {
    af_settings settings = {};
    OK(init_with(name, value, &settings));
    return settings;
}

TEST(values_as_people_type_them) {
    assert_int_equal(settings_with("ALLFOLD_ALGORITHM", " Sharded\r\n").algorithm, AF_SHARDED);
    assert_int_equal(settings_with("ALLFOLD_ALGORITHM", "").algorithm, AF_AUTOMATIC);
    assert_int_equal(settings_with("ALLFOLD_LINK", "SHM").timeout, 1800 * AF_SECOND);
    assert_int_equal(settings_with("ALLFOLD_TIMEOUT", "\t0.5 ").timeout, AF_SECOND / 2);
    assert_int_equal(settings_with("ALLFOLD_TIMEOUT", "None").timeout, AF_FOREVER);
    assert_int_equal(settings_with("ALLFOLD_TIMEOUT", "0").timeout, AF_FOREVER);
    assert_int_equal(settings_with("ALLFOLD_TIMEOUT", "1e30").timeout, AF_FOREVER);
    assert_true(settings_with("ALLFOLD_LOG", "TRUE").log);
    assert_false(settings_with("ALLFOLD_LOG", "off").log);

    const af_isa *sets[AF_MOST_ISAS];
    const int count = af_isa_list(sets);
    for (int i = 0; i < count; i++)
        assert_ptr_equal(settings_with("ALLFOLD_ISA", sets[i]->name).isa, sets[i]);
    assert_ptr_equal(settings_with("ALLFOLD_ISA", "auto").isa, sets[count - 1]);
    FAILS(UNSUPPORTED, "this CPU's best is",
          init_with("ALLFOLD_ISA", strcmp(sets[0]->name, "neon") == 0 ? "avx2" : "NEON", nullptr));
}

TEST(bad_values_are_named) {
    FAILS(ARGUMENT, "\"ring\", but must be one of: auto, full, sharded",
          init_with("ALLFOLD_ALGORITHM", "ring", nullptr));
    FAILS(ARGUMENT, "ALLFOLD_TIMEOUT is \"5m\"", init_with("ALLFOLD_TIMEOUT", "5m", nullptr));
    FAILS(ARGUMENT, "ALLFOLD_TIMEOUT is \"1,5\"", init_with("ALLFOLD_TIMEOUT", "1,5", nullptr));
    FAILS(ARGUMENT, "ALLFOLD_TIMEOUT", init_with("ALLFOLD_TIMEOUT", "-3", nullptr));
    FAILS(ARGUMENT, "ALLFOLD_TIMEOUT", init_with("ALLFOLD_TIMEOUT", "nan", nullptr));
    FAILS(ARGUMENT, "ucx, \"shm,tcp\"", init_with("ALLFOLD_LINK", "udp", nullptr));
    FAILS(ARGUMENT, "set all of", init_with("ALLFOLD_RANK", "0", nullptr));
    FAILS(ARGUMENT, "as under mpirun, but OMPI_COMM_WORLD_RANK is not",
          init_with("OMPI_COMM_WORLD_SIZE", "4", nullptr));
    OK(init_with("WORLD_SIZE", "1", nullptr));
}

TEST(bad_configs_are_named) {
    allfold_comm *comm;
    const size_t size = sizeof(allfold_config);
    char name[100] = {};
    memset(name, 'x', 65);
    FAILS(ARGUMENT, "struct_size", allfold_init(&comm, &(allfold_config){}));
    FAILS(ARGUMENT, "no job", allfold_init(&comm, &(allfold_config){size, .size = 2}));
    FAILS(ARGUMENT, "rank is 2",
          allfold_init(&comm, &(allfold_config){size, 0, "a", 2, .size = 2}));
    FAILS(ARGUMENT, "1 to 4096",
          allfold_init(&comm, &(allfold_config){size, 0, "a", 0, .size = 4097}));
    FAILS(ARGUMENT, "64 bytes",
          allfold_init(&comm, &(allfold_config){size, 0, name, 0, .size = 2}));
    FAILS(ARGUMENT, "timeout is -2", allfold_init(&comm, &(allfold_config){size, .timeout = -2}));
}

static void on_one_core(const job *, int) {
    cpu_set_t one;
    allfold_comm *comms[2];
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    for (int size = 1; size <= 2; size++) {
        OK(allfold_init_threads(comms, size, nullptr));
        CHECK(comms[0]->settings.crowded == (size == 2));
        for (int i = 0; i < size; i++)
            OK(allfold_destroy(comms[i]));
    }
}

TEST(ranks_that_outnumber_cores_do_not_spin) {
    job j = job_named(1);
    job_fork(&j, 0, on_one_core);
    job_finish(&j, -1);
}

TEST(cgroup_limits) {
    const char *const folders[] = {"job", "job/step", "cpu", "memory"};
    const char *const files[][2] = {
        {"job/cpu.max", "250000 100000\n"},
        {"job/step/cpu.max", "max 100000\n"},
        {"cpu/cpu.cfs_quota_us", "400000\n"},
        {"cpu/cpu.cfs_period_us", "50000\n"},
        {"job/memory.max", "9000\n"},
        {"job/memory.current", "5000\n"},
        {"job/memory.stat", "file 999\nactive_file 200\ninactive_file 30\n"},
        {"job/step/memory.max", "max\n"},
        {"memory/memory.limit_in_bytes", "8000\n"},
        {"memory/memory.usage_in_bytes", "7000\n"},
        {"memory/memory.stat", "active_file 1\ntotal_active_file 50\ntotal_inactive_file 6\n"},
        {"unified", "0::/job/step\n"},
        {"container", "4:memory:/x\n3:cpuacct,cpu:/docker/x\n"},
        {"unlimited", "5:cpuset:/job\n0::/\n"}};
    char root[] = "/tmp/allfold-test-XXXXXX";
    assert_true(mkdtemp(root) && chdir(root) == 0);
    for (size_t i = 0; i < AF_LENGTH(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    for (size_t i = 0; i < AF_LENGTH(files); i++) {
        FILE *file = fopen(files[i][0], "w");
        assert_true(file && fputs(files[i][1], file) >= 0 && fclose(file) == 0);
    }
    assert_int_equal(af_cgroup_quota("unified", root), 3);
    assert_int_equal(af_cgroup_quota("container", root), 8);
    assert_int_equal(af_cgroup_quota("unlimited", root), 0);
    assert_int_equal(af_cgroup_quota("missing", root), 0);
    assert_int_equal(af_get_cgroup_free_memory("unified", root), 9000 - 5000 + 230);
    assert_int_equal(af_get_cgroup_free_memory("container", root), 8000 - 7000 + 56);
    assert_int_equal(af_get_cgroup_free_memory("unlimited", root), SIZE_MAX);
    for (size_t i = 0; i < AF_LENGTH(files); i++)
        unlink(files[i][0]);
    for (size_t i = AF_LENGTH(folders); i > 0; i--)
        rmdir(folders[i - 1]);
    assert_true(chdir("/") == 0 && rmdir(root) == 0);
}

RUN_TESTS(T(values_as_people_type_them), T(bad_values_are_named), T(bad_configs_are_named),
          T(ranks_that_outnumber_cores_do_not_spin), T(cgroup_limits))
