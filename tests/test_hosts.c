/* Jobs on hosts that exist only in the seam: algorithms, connections, and who gets in. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "exec/comm.h"
#include "scenario.h"

static void run_on(const char *hosts, rank_body *body) {
    job j = job_on_hosts(hosts);
    job_launch(&j, body);
    job_finish(&j, -1);
}

static void one_sum(allfold_comm *comm, size_t count) {
    scenario_run(comm,
                 (scenario){1, ALLFOLD_ALLREDUCE, ALLFOLD_F32, .op = ALLFOLD_SUM, .count = count});
}

/* ---- Algorithms ---------------------------------------------------------------------------- */

static uint64_t first_seed;

/* At the prices of a real wire, tiles overlap. */
static void each_algorithm(allfold_comm *comm) {
    uint64_t seed = first_seed;
    comm->relay->prices = &af_tcp_prices;
    for (af_algorithm algorithm = AF_DIRECT; algorithm < AF_ALGORITHMS; algorithm++) {
        comm->relay->forced = algorithm;
        for (uint64_t i = 0; i < scale_count(40); i++)
            scenario_run(comm, scenario_random(comm, seed++, i % 10 ? 30 << 10 : 5 << 20, nullptr));
        scenario_run(comm, (scenario){seed, ALLFOLD_ALLREDUCE, ALLFOLD_BF16, .op = ALLFOLD_AVG,
                                      .count = 3000001, .in_place = true});
        CHECK(comm->relay->trip.route->itinerary.algorithm == algorithm);
    }
}

TEST(every_algorithm_gives_the_references_bits) {
    const char *const layouts[] = {"ab", "abc", "abcdefg", "aaabbcc", "abcabca", "aaaaaabbbbbb"};
    for (size_t i = 0; i < AF_LENGTH(layouts); i++) {
        first_seed = 1000 * i;
        run_on(layouts[i], each_algorithm);
    }
}

static void forced_apart(allfold_comm *comm) {
    float values[64] = {};
    comm->relay->forced = allfold_rank(comm) < 3 ? AF_HALVING : AF_DIRECT;
    FAILS(MISMATCH, "ALLFOLD_ALGORITHM",
          allfold_allreduce(comm, values, values, 64, ALLFOLD_F32, ALLFOLD_SUM));
}

TEST(ranks_with_different_algorithms) {
    run_on("abcde", forced_apart);
}

static af_algorithm choice(int hosts, size_t bytes) {
    int labels[AF_MOST_RANKS];
    for (int rank = 0; rank < hosts; rank++)
        labels[rank] = rank;
    af_layout *layout = af_layout_make(hosts, labels);
    const af_estimate e =
        af_model_choose(layout, &af_tcp_prices,
                        (af_demand){ALLFOLD_ALLREDUCE, 0, false, bytes / 4, 4, 4}, AF_AUTOMATIC);
    free(layout);
    return e.itinerary.algorithm;
}

TEST(the_model_follows_size_and_rank_count) {
    assert_int_equal(choice(1024, 8), AF_DOUBLING);
    assert_int_equal(choice(1024, 1 << 20), AF_HALVING);
    assert_int_equal(choice(7, 64 << 20), AF_DIRECT);
}

/* ---- Sockets ------------------------------------------------------------------------------- */

static int option_of(int fd, int name) {
    int value = -1;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

/* Sets `listener` if there is one. */
static int count_tcp_sockets(af_socket_address *listener) {
    int count = 0;
    for (int fd = 3; fd < 1024; fd++) {
        if (option_of(fd, SO_PROTOCOL) != IPPROTO_TCP)
            continue;
        count++;
        if (option_of(fd, SO_ACCEPTCONN)) {
            listener->length = sizeof listener->v6;
            CHECK(getsockname(fd, &listener->any, &listener->length) == 0);
        }
    }
    return count;
}

static void opens_no_port(allfold_comm *comm) {
    one_sum(comm, 100000);
    CHECK(count_tcp_sockets(&(af_socket_address){}) == 0);
}

TEST(a_job_on_one_host_opens_no_port) {
    run_on("aaa", opens_no_port);
    on_processes(3, opens_no_port);
}

static void has_few_connections(allfold_comm *comm) {
    af_socket_address listener = {};
    one_sum(comm, 8);
    one_sum(comm, 100000);
    for (int peer = 0; peer < allfold_size(comm); peer++)
        CHECK(!af_line_connection(comm->roster.line, AF_FOR_CALLS, peer) ==
              (__builtin_popcount(peer ^ allfold_rank(comm)) != 1));
    CHECK(count_tcp_sockets(&listener) && listener.v4.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
    OK(allfold_barrier(comm));
}

TEST(only_the_pairs_of_a_route_connect) {
    run_on("abcdefghijklmnop", has_few_connections);
}

static void split_by_host(allfold_comm *comm) {
    allfold_comm *part;
    OK(allfold_split(comm, af_seam.host, 0, &part));
    CHECK(comm->relay && !part->relay);
    one_sum(part, 100000);
    OK(allfold_destroy(part));
}

TEST(a_part_on_one_host_uses_only_memory) {
    run_on("ababa", split_by_host);
}

static void make_and_destroy(allfold_comm *comm) {
    int descriptors = 0;
    for (int i = 0; i <= 1000; i++) {
        allfold_comm *copy;
        OK(allfold_duplicate(comm, &copy));
        one_sum(copy, 10);
        OK(allfold_destroy(copy));
        descriptors = i ? descriptors : count_entries("/proc/self/fd");
    }
    CHECK(count_entries("/proc/self/fd") <= descriptors + 2); /* a peer may be watching */
    OK(allfold_barrier(comm));
}

TEST(a_thousand_communicators_leave_no_connection) {
    run_on("aab", make_and_destroy);
}

static void forks(allfold_comm *comm) {
    int status;
    one_sum(comm, 100000);
    const pid_t child = fork();
    if (child == 0) {
        FAILS(ARGUMENT, "forked child", allfold_barrier(comm));
        FAILS(ARGUMENT, "forked child", allfold_abort(comm));
        OK(allfold_destroy(comm));
        _exit(count_tcp_sockets(&(af_socket_address){}));
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    one_sum(comm, 100000);
}

TEST(a_forked_child_keeps_no_connection) {
    run_on("aab", forks);
}

/* The ranks that are left have lost all that lay between them in the tree of news. */
static void outlive_the_others(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    allfold_comm *part;
    OK(allfold_split(comm, rank < 5 ? ALLFOLD_NO_COLOR : 0, 0, &part));
    if (!part)
        _exit(0);
    while (af_peek(&comm->relay->mesh.line.porter->news.departures[1 + (rank - 5) / 4]) == AF_STAYS)
        sleep_ms(1);
    int32_t word = 0;
    one_sum(part, 10);
    if (rank == 10)
        OK(allfold_set_timeout(part, 0.2));
    FAILS(TIMEOUT, "rank 10 timed out",
          allfold_receive(part, &word, 1, ALLFOLD_I32, allfold_rank(part) ^ 1, 0, nullptr));
    OK(allfold_destroy(part));
}

TEST(news_finds_a_way_around_ranks_that_have_gone) {
    run_on("abcdefghijk", outlive_the_others);
}

static bool dawdle(void) {
    sleep_ms(30);
    return false;
}

static bool has_petitioned_the_root(af_porter *porter) {
    bool has = false;
    pthread_mutex_lock(&porter->lock);
    for (const af_connection *c = TAILQ_FIRST(&porter->known); c; c = TAILQ_NEXT(c, link))
        has |= c->petition.purpose == AF_FOR_NEWS && c->petition.to == 0 && c->handshake.greeted;
    pthread_mutex_unlock(&porter->lock);
    return has;
}

/* Rank 5 loses its parent, rank 1, and leaves before the slow rank 0 has answered it. */
static void leave_between_parents(allfold_comm *comm) {
    af_porter *porter = comm->porter;
    if (allfold_rank(comm) == 0) {
        pthread_mutex_lock(&porter->lock);
        af_seam.fails = dawdle;
        pthread_mutex_unlock(&porter->lock);
    }
    OK(allfold_barrier(comm));
    while (allfold_rank(comm) == 5 && !has_petitioned_the_root(porter))
        sleep_ms(1);
    while (allfold_rank(comm) == 0 && af_peek(&porter->news.departures[5]) == AF_STAYS)
        sleep_ms(1);
    CHECK(af_peek(&porter->news.departures[5]) != AF_DIES);
}

TEST(a_rank_that_leaves_between_two_parents_is_not_taken_for_dead) {
    run_on("abcdef", leave_between_parents);
}

/* ---- Strangers ----------------------------------------------------------------------------- */

static int dial(const af_socket_address *listener) {
    const int fd = socket(listener->any.sa_family, SOCK_STREAM, 0);
    CHECK(fd >= 0 && connect(fd, &listener->any, listener->length) == 0);
    return fd;
}

static void say(int fd, af_bytes bytes) {
    CHECK(send(fd, bytes.data, bytes.count, MSG_NOSIGNAL) == (ssize_t)bytes.count);
}

/* The listener says hello, and then closes without another word. */
static void check_dropped(int fd) {
    char heard[sizeof(af_hello) + 1];
    const ssize_t got = recv(fd, heard, sizeof heard, MSG_WAITALL);
    CHECK(got == sizeof(af_hello) || (got < 0 && errno == ECONNRESET));
    close(fd);
}

enum { SILENT = 300 };
static int strays[2 + SILENT];
static allfold_exchange *plain_exchange;

/* They are in the listener's queue before any rank of the job. */
static int exchange_with_strays(const void *own, void *all, size_t bytes, void *context) {
    af_socket_address listener = {};
    af_handshake handshake;
    af_bytes hello;
    if (count_tcp_sockets(&listener)) {
        close(dial(&listener));
        for (size_t i = 0; i < AF_LENGTH(strays); i++)
            strays[i] = dial(&listener);
        char junk[3000];
        memset(junk, 0xff, sizeof junk);
        say(strays[SILENT], (af_bytes){junk, sizeof junk});
        OK(af_handshake_begin(&handshake, nullptr, true, &hello));
        ((af_hello *)hello.data)->protocol++;
        say(strays[SILENT + 1], hello);
    }
    return plain_exchange(own, all, bytes, context);
}

/* Returns what was made of the answer, or AF_HEARD_PART if none came. */
static af_heard petition_with(const af_assembly *assembly, const uint8_t *key, af_petition petition,
                              af_handshake *h) {
    const af_socket_address listener = af_socket_address_of(&assembly->addresses[assembly->rank]);
    const int fd = dial(&listener);
    af_bytes hello;
    af_heard heard = AF_HEARD_PART;
    OK(af_handshake_begin(h, key, true, &hello));
    say(fd, hello);
    for (ssize_t got;
         (got = recv(fd, af_handshake_room(h).data, af_handshake_room(h).count, 0)) > 0;) {
        heard = af_handshake_received(h, got);
        if (heard == AF_HEARD_HELLO)
            say(fd, af_handshake_petition(h, &petition));
        if (heard == AF_HEARD_PROOF)
            break;
    }
    close(fd);
    return heard == AF_HEARD_HELLO ? AF_HEARD_PART : heard;
}

static void try_keys(const af_assembly *assembly) {
    const uint32_t self = assembly->rank, other = !self;
    const af_petition report = {AF_FIRST_LINE, AF_FOR_REPORT, other, self, .rank = other};
    af_handshake h;
    uint8_t key[AF_KEY_BYTES];
    memcpy(key, assembly->key, sizeof key);
    CHECK(petition_with(assembly, key,
                        (af_petition){AF_FIRST_LINE, AF_FOR_CALLS, other, self, .rank = 1 << 30},
                        &h) == AF_HEARD_PROOF &&
          !h.said.answer.report.granted);
    CHECK(petition_with(assembly, key, report, &h) == AF_HEARD_PROOF &&
          h.said.answer.report.granted);

    const af_socket_address listener = af_socket_address_of(&assembly->addresses[self]);
    const int replay = dial(&listener);
    say(replay, (af_bytes){&h.said.hellos[0], sizeof(af_hello)});
    say(replay, af_handshake_petition(&h, &report));
    check_dropped(replay);

    key[7] ^= 1;
    CHECK(petition_with(assembly, key, report, &h) == AF_HEARD_PART);
}

static void join_among_strays(const job *j, int rank) {
    allfold_config config = job_config(j, rank);
    allfold_comm *comm;
    plain_exchange = config.exchange;
    config.exchange = exchange_with_strays;
    OK(allfold_init(&comm, &config));
    /* Start-up has not waited for the last silent one to be dropped. */
    CHECK(poll(&(struct pollfd){strays[SILENT - 1], POLLRDHUP, 0}, 1, 0) == 0);
    check_dropped(strays[0]);
    check_dropped(strays[SILENT]);
    check_dropped(strays[SILENT + 1]);
    try_keys(comm->relay->mesh.line.porter->job);
    one_sum(comm, 100000);
    check_dropped(strays[SILENT - 1]);
    OK(allfold_destroy(comm));
}

TEST(strays_are_dropped_and_delay_nobody) {
    job j = job_on_hosts("ab");
    for (int rank = 0; rank < j.size; rank++)
        job_fork(&j, rank, join_among_strays);
    job_finish(&j, -1);
}

TEST(a_caller_refuses_other_protocols_and_keys) {
    const uint8_t keys[2][AF_KEY_BYTES] = {{1}, {2}};
    af_handshake caller, listener;
    af_bytes hello;
    OK(af_handshake_load());
    for (int trial = 0; trial < 3; trial++) {
        OK(af_handshake_begin(&caller, keys[0], true, &hello));
        OK(af_handshake_begin(&listener, keys[trial == 1], false, &hello));
        ((af_hello *)hello.data)->protocol += trial == 2;
        memcpy(af_handshake_room(&caller).data, hello.data, hello.count);
        assert_int_equal(af_handshake_received(&caller, hello.count),
                         trial == 2 ? AF_HEARD_OTHER_PROTOCOL : AF_HEARD_HELLO);
        af_handshake_petition(&caller, &(af_petition){});
        listener.said = caller.said;
        const af_bytes answer = af_handshake_answer(&listener, &(af_answer){.report.granted = 1});
        memcpy(af_handshake_room(&caller).data, answer.data, answer.count);
        assert_int_equal(af_handshake_received(&caller, answer.count),
                         trial == 1 ? AF_HEARD_STRANGER : AF_HEARD_PROOF);
    }
}

typedef union padded {
    char first;
    char whole[64];
} padded;

[[gnu::noinline]] static void write_first(padded *to, char first) {
    *to = (padded){.first = first};
}

/* Such unions go to other processes, so their old bytes would be a leak. */
TEST(an_initializer_clears_a_whole_union) {
    padded sent;
    memset(&sent, 0xff, sizeof sent);
    write_first(&sent, 1);
    assert_memory_equal(sent.whole, (char[sizeof sent]){1}, sizeof sent);
}

/* ---- Lengths from the wire ----------------------------------------------------------------- */

static af_envelope forged;

static void send_forgery(allfold_comm *comm) {
    char byte = 0;
    if (allfold_rank(comm) == 0) {
        OK(allfold_send(comm, &byte, 1, ALLFOLD_U8, 1, 0));
        const int fd = af_line_connection(comm->roster.line, AF_FOR_MAIL_OUT, 1)->socket.fd;
        say(fd, (af_bytes){&forged, sizeof forged});
        say(fd, (af_bytes){&(uint64_t){}, sizeof(uint64_t)});
    }
    FAILS(MISMATCH, "no message",
          allfold_receive(comm, &byte, 1, ALLFOLD_U8, !allfold_rank(comm), 1, nullptr));
}

TEST(envelopes_are_checked) {
    const af_envelope envelopes[] = {{AF_WHOLE, ALLFOLD_U8, .bytes = AF_CELL_BYTES + 1},
                                     {AF_PIECE, ALLFOLD_U8, .bytes = UINT64_MAX},
                                     {AF_PIECE, ALLFOLD_U8, .bytes = 8, .id = 4096},
                                     {AF_GO, ALLFOLD_U8, .id = 4096},
                                     {AF_TAKEN, ALLFOLD_U8, .id = 4096},
                                     {AF_WHOLE, 200, .bytes = 8}};
    for (size_t i = 0; i < AF_LENGTH(envelopes); i++) {
        forged = envelopes[i];
        run_on("ab", send_forgery);
    }
}

TEST(bulletins_are_checked) {
    const size_t heading = offsetof(af_bulletin, message);
    const af_bulletin good = {AF_FAILURE, ALLFOLD_ERROR_PEER, .length = 9};
    const af_bulletin bad[] = {{AF_FAILURE, ALLFOLD_ERROR_PEER, .length = AF_MESSAGE_BYTES},
                               {AF_FAILURE, .detail = ALLFOLD_OK},
                               {AF_DEPARTURE, AF_DIES, .member = 4},
                               {AF_TOPICS, .detail = 1}};
    assert_int_equal(af_bulletin_bytes(&good, heading, 4), heading + 9);
    for (size_t i = 0; i < AF_LENGTH(bad); i++)
        assert_int_equal(af_bulletin_bytes(&bad[i], heading, 4), 0);
}

RUN_TESTS(T(every_algorithm_gives_the_references_bits), T(ranks_with_different_algorithms),
          T(the_model_follows_size_and_rank_count), T(a_job_on_one_host_opens_no_port),
          T(only_the_pairs_of_a_route_connect), T(a_part_on_one_host_uses_only_memory),
          T(a_thousand_communicators_leave_no_connection),
          T(news_finds_a_way_around_ranks_that_have_gone),
          T(a_rank_that_leaves_between_two_parents_is_not_taken_for_dead),
          T(strays_are_dropped_and_delay_nobody), T(a_caller_refuses_other_protocols_and_keys),
          T(an_initializer_clears_a_whole_union), T(envelopes_are_checked),
          T(a_forked_child_keeps_no_connection), T(bulletins_are_checked))
