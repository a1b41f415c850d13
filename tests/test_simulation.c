/* Seeded runs of random calls, with delays, short transfers, mismatches, deadlocks and deaths. Each
 * must end with exact results or a right error. TEST_SEEDS multiplies their number, and
 * TEST_FIRST_SEED moves them. */
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "base/simulation.h"
#include "exec/comm.h"
#include "scenario.h"

typedef enum fault { NONE, DEATH, MISMATCH, DEADLOCK, ABORT, FAULTS } fault;

typedef struct story {
    uint64_t seed;
    int size, calls;
    fault fault;
    int culprit, second_culprit, faulty_call;
    size_t bytes;

    /* Only one rank runs at a time. */
    int deaths, finishers;
    uint64_t trace;
} story;

static allfold_status simulate(uint64_t seed, int size,
                               allfold_status (*body)(allfold_comm *, void *), void *context) {
    char text[32];
    snprintf(text, sizeof text, "%" PRIu64, seed);
    setenv("ALLFOLD_SEED", text, 1);
    return allfold_run_threads(size, nullptr, body, context);
}

static uint64_t roll(const story *s, uint64_t salt, uint64_t sides) {
    return ref_random(s->seed, salt) % sides;
}

/* ---- A story ------------------------------------------------------------------------------- */

static allfold_status pass_around(allfold_comm *comm, size_t count, uint8_t salt) {
    const int rank = allfold_rank(comm), size = allfold_size(comm), from = (rank + size - 1) % size;
    uint8_t *sent = allocate(2 * count), *got = sent + count;
    allfold_request *request;
    for (size_t i = 0; i < count; i++)
        sent[i] = (uint8_t)(i % 251 + rank + salt);
    allfold_status status = allfold_start(comm,
                                          CALL(.kind = ALLFOLD_SEND, .in = sent, .count = count,
                                               .type = ALLFOLD_U8, .peer = (rank + 1) % size),
                                          &request);
    if (status == ALLFOLD_OK) {
        status = allfold_receive(comm, got, count, ALLFOLD_U8, from, ALLFOLD_ANY, nullptr);
        const allfold_status send_status = allfold_wait(&request);
        status = status ? status : send_status;
    }
    for (size_t i = 0; status == ALLFOLD_OK && i < count; i++)
        CHECK(got[i] == (uint8_t)(i % 251 + from + salt));
    free(sent);
    return status;
}

static allfold_status misbehave(allfold_comm *comm, const story *s) {
    const bool is_culprit = allfold_rank(comm) == s->culprit;
    const size_t count = is_culprit ? 1 : 1 + (2 << roll(s, 9, 15));
    char *bytes = allocate(count);
    allfold_status status;
    if (s->fault == ABORT && is_culprit)
        OK(allfold_abort(comm));
    if (s->fault == DEADLOCK && is_culprit)
        status = allfold_receive(comm, bytes, 1, ALLFOLD_U8, ALLFOLD_ANY, 77, nullptr);
    else if (is_culprit && roll(s, 10, 2))
        status = allfold_broadcast(comm, bytes, count, ALLFOLD_U8, s->second_culprit);
    else
        status = allfold_allreduce(comm, bytes, bytes, count, ALLFOLD_U8, ALLFOLD_SUM);
    free(bytes);
    CHECK(status != ALLFOLD_OK);
    return status;
}

static allfold_status make_calls(allfold_comm *comm, story *s, uint64_t salt, fault f) {
    allfold_status status = ALLFOLD_OK;
    for (int call = 0; call < s->calls && status == ALLFOLD_OK; call++, salt++) {
        s->trace = ref_random(s->trace + allfold_rank(comm), af_now());
        if (f > DEATH && call == s->faulty_call)
            return misbehave(comm, s);
        if (roll(s, salt, 6) == 0) {
            status = pass_around(comm, roll(s, salt + 50, 2) ? 10 : 40000, call);
            continue;
        }
        scenario next = scenario_random(comm, roll(s, salt, UINT64_MAX), s->bytes, nullptr);
        next.status = &status;
        scenario_run(comm, next);
    }
    return status;
}

static bool has_died(void) {
    return af_own_actor->has_died;
}

static void check_error(const story *s, allfold_status status) {
    const char *message = allfold_last_error();
    char names[2][32];
    snprintf(names[0], sizeof names[0], "rank %d", s->culprit);
    snprintf(names[1], sizeof names[1], "rank %d", s->second_culprit);
    const allfold_status wanted[FAULTS] = {ALLFOLD_OK, ALLFOLD_ERROR_PEER, ALLFOLD_ERROR_MISMATCH,
                                           ALLFOLD_ERROR_DEADLOCK, ALLFOLD_ERROR_ABORTED};
    if (status != wanted[s->fault] || !(strstr(message, names[0]) || s->fault == DEADLOCK ||
                                        (s->fault == DEATH && strstr(message, names[1]))))
        rank_fails(__FILE__, __LINE__, "seed %" PRIu64 ", fault %d of rank %d: status %d: %s",
                   s->seed, s->fault, s->culprit, status, message);
}

/* Every rank that lives must be among the survivors. */
static allfold_status compare_survivors(allfold_comm *comm, story *s, int first_rank) {
    char names[MOST_PROCESSES + 1] = "";
    AF_TRY(allfold_allgather(comm, &(char){(char)('A' + first_rank)}, names, 1, ALLFOLD_U8));
    for (int rank = 0; rank < s->size && !has_died(); rank++)
        CHECK(strchr(names, 'A' + rank) || af_own_actor->simulation->actors[rank].has_died);
    return ALLFOLD_OK;
}

/* After a fault all shrink several times, and ranks may die in the first rounds of that too. */
static allfold_status tell(allfold_comm *world, void *context) {
    story *s = context;
    const int rank = allfold_rank(world);
    if (s->fault == DEATH && (rank == s->culprit || rank == s->second_culprit))
        af_own_actor->life = 1 + roll(s, 20 + rank, 4 << roll(s, 7, 7));
    allfold_status status = make_calls(world, s, 100, s->fault);
    if (status == ALLFOLD_OK && s->fault != NONE)
        status = allfold_barrier(world);
    if (status != ALLFOLD_OK && !has_died() &&
        !(s->fault == DEATH && status == ALLFOLD_ERROR_ABORTED))
        check_error(s, status);

    allfold_comm *comm = world;
    for (int round = 0; s->fault != NONE && round < 4 && !has_died(); round++) {
        allfold_comm *survivors;
        status = allfold_shrink(comm, &survivors);
        if (comm != world)
            OK(allfold_destroy(comm));
        comm = survivors;
        if (has_died())
            break;
        OK(status);
        af_own_actor->life = round < 1 ? af_own_actor->life : 0;
        if (round == 3) {
            OK(make_calls(comm, s, 200, NONE));
            OK(compare_survivors(comm, s, rank));
        }
    }
    af_own_actor->life = 0;
    s->deaths += has_died();
    s->finishers += !has_died();
    if (comm != world)
        OK(allfold_destroy(comm));
    return ALLFOLD_OK;
}

static story told(uint64_t seed) {
    story s = {.seed = seed};
    s.size = 2 + (int)roll(&s, 1, roll(&s, 2, 20) ? 5 : 20);
    s.calls = 1 + (int)roll(&s, 3, 3);
    s
        .fault = (fault[]){NONE,  NONE,     NONE,     DEATH, DEATH,
                           DEATH, MISMATCH, MISMATCH, ABORT, DEADLOCK}[roll(&s, 4, 10)];
    s.culprit = (int)roll(&s, 5, s.size);
    s.second_culprit = (int)roll(&s, 6, s.size);
    s.faulty_call = (int)roll(&s, 8, s.calls);
    s.bytes = roll(&s, 11, 40) ? 64 << roll(&s, 12, 8) : 1 << 20;
    OK(simulate(seed, s.size, tell, &s));
    CHECK(s.finishers + s.deaths == s.size);
    return s;
}

TEST(random_stories) {
    const char *first_seed = getenv("TEST_FIRST_SEED");
    const uint64_t first = first_seed ? strtoull(first_seed, nullptr, 10) : 0,
                   runs = scale_count(1000);
    int faults[FAULTS] = {}, deaths = 0;
    for (uint64_t seed = first; seed < first + runs; seed++) {
        const story s = told(seed);
        faults[s.fault]++;
        deaths += s.deaths;
    }
    printf("%" PRIu64 " runs: %d deaths, %d mismatches, %d deadlocks, %d aborts\n", runs, deaths,
           faults[MISMATCH], faults[DEADLOCK], faults[ABORT]);
    assert_true(deaths > faults[DEATH] / 2);
}

TEST(a_seed_repeats_its_run) {
    uint64_t last = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        const uint64_t trace = told(seed).trace;
        assert_true(told(seed).trace == trace && trace != last);
        last = trace;
    }
}

/* ---- Many ranks ---------------------------------------------------------------------------- */

static allfold_status sum_among_many(allfold_comm *comm, void *context) {
    enum { COUNT = 300 };
    const story *s = context;
    const int rank = allfold_rank(comm);
    float values[COUNT];
    uint64_t *column = allocate(s->size * sizeof *column);
    for (int r = 0; r < s->size; r++)
        column[r] = ref_sample(ALLFOLD_F32, ALLFOLD_SUM, roll(s, r, UINT64_MAX));
    for (int i = 0; i < COUNT; i++)
        ref_set(ALLFOLD_F32, values, i, column[rank]);
    const uint64_t sum = ref_fold(ALLFOLD_F32, ALLFOLD_SUM, ALLFOLD_F32, column, s->size, 1);
    free(column);
    OK(allfold_allreduce(comm, values, values, COUNT, ALLFOLD_F32, ALLFOLD_SUM));
    for (int i = 0; i < COUNT; i++)
        CHECK(ref_get(ALLFOLD_F32, values, i) == sum);
    af_own_actor->life = rank == s->culprit;
    allfold_status status = allfold_barrier(comm);
    status = status ? status : allfold_barrier(comm);
    if (!has_died())
        check_error(s, status);
    return ALLFOLD_OK;
}

TEST(a_thousand_and_twenty_four_ranks) {
    const char *const links[] = {"shm,tcp", "tcp", "shm"};
    for (uint64_t seed = 0; seed < 1 + scale_count(1) / 10; seed++) {
        story s = {seed, 1024, .fault = DEATH};
        s.culprit = s.second_culprit = (int)roll(&s, 5, s.size);
        setenv("ALLFOLD_LINK", links[seed % 3], 1);
        OK(simulate(seed, s.size, sum_among_many, &s));
    }
    unsetenv("ALLFOLD_LINK");
}

/* ---- Planted faults ------------------------------------------------------------------------ */

static bool planted, wrong;

/* With the fault, the root believes that its peers have taken every tile, and refills the slots. */
static allfold_status reuse_slots(allfold_comm *comm, void *) {
    enum { COUNT = 200000 };
    int32_t *values = allocate(2 * sizeof *values * COUNT);
    if (planted && allfold_rank(comm) == 0)
        comm->lanes[0]->channel.all_taken = UINT64_MAX;
    for (size_t i = 0; allfold_rank(comm) == 0 && i < COUNT; i++)
        values[2 * i] = (int32_t)i;
    OK(allfold_run(comm, CALL(.kind = ALLFOLD_BROADCAST, .in = values, .out = values,
                              .count = COUNT, .type = ALLFOLD_I32, .columns = 1,
                              .in_strides = {2, 0}, .out_strides = {2, 0})));
    for (size_t i = 0; i < COUNT; i++)
        wrong |= values[2 * i] != (int32_t)i;
    free(values);
    return ALLFOLD_OK;
}

/* With the fault, the route lets a fold overwrite what may not have been sent yet. */
static allfold_status reuse_sent(allfold_comm *comm, void *) {
    enum { COUNT = 100 };
    int32_t values[COUNT];
    comm->relay->forced = AF_DOUBLING;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < COUNT; i++)
            values[i] = i;
        OK(allfold_allreduce(comm, values, values, COUNT, ALLFOLD_I32, ALLFOLD_SUM));
        for (int i = 0; i < COUNT; i++)
            wrong |= values[i] != i * allfold_size(comm);
        af_route *route = comm->relay->routes[0];
        for (int i = 0; planted && i < route->starts[1]; i++)
            if (route->legs[i].action == AF_SEND)
                route->legs[i].due = route->phases;
    }
    return ALLFOLD_OK;
}

static int count_wrong_runs(const char *link, allfold_status (*body)(allfold_comm *, void *)) {
    int count = 0;
    setenv("ALLFOLD_LINK", link, 1);
    for (uint64_t seed = 0; seed < 50; seed++, count += wrong) {
        wrong = false;
        OK(simulate(seed, 2, body, nullptr));
    }
    unsetenv("ALLFOLD_LINK");
    return count;
}

TEST(an_early_reuse_of_a_buffer_is_found) {
    planted = false;
    assert_int_equal(count_wrong_runs("shm", reuse_slots) + count_wrong_runs("tcp", reuse_sent), 0);
    planted = true;
    const int slots = count_wrong_runs("shm", reuse_slots),
              sent = count_wrong_runs("tcp", reuse_sent);
    printf("of 50 seeds, %d find the early reuse of a slot and %d that of a send buffer\n", slots,
           sent);
    assert_true(slots > 0 && sent > 0);
}

/* ---- Users' programs ----------------------------------------------------------------------- */

static allfold_status poll_and_time_out(allfold_comm *comm, void *) {
    allfold_request *request;
    OK(allfold_set_threads(comm, 4, ALLFOLD_OWN_THREADS));
    FAILS(UNSUPPORTED, "ALLFOLD_SEED", allfold_set_threads(comm, 4, ALLFOLD_CALLER_THREADS));
    OK(allfold_start(comm, CALL(.kind = ALLFOLD_BARRIER), &request));
    for (int ended = 0; !ended;)
        OK(allfold_test(&request, &ended));
    if (allfold_rank(comm) == 1)
        af_pause(3600 * AF_SECOND);
    else
        FAILS(TIMEOUT, "after 1800 s waiting for rank 1 to make the call", allfold_barrier(comm));
    return ALLFOLD_OK;
}

TEST(polling_passes_the_turn_and_time_is_virtual) {
    allfold_comm *comms[2];
    for (uint64_t seed = 0; seed < 4; seed++)
        OK(simulate(seed, 2, poll_and_time_out, nullptr));
    FAILS(UNSUPPORTED, "only the ranks of allfold_run_threads",
          allfold_init_threads(comms, 2, nullptr));
    setenv("ALLFOLD_SEED", "-1", 1);
    FAILS(ARGUMENT, "ALLFOLD_SEED is \"-1\"",
          allfold_run_threads(2, nullptr, poll_and_time_out, nullptr));
}

/* Passing the turn is several times faster within one core. */
static int stay_on_one_core(void **) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        T(random_stories), T(a_seed_repeats_its_run), T(a_thousand_and_twenty_four_ranks),
        T(an_early_reuse_of_a_buffer_is_found), T(polling_passes_the_turn_and_time_is_virtual)};
    return cmocka_run_group_tests(tests, stay_on_one_core, nullptr);
}
