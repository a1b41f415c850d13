/* Tagged sends and receives. */
#include "base/hash.h"
#include "harness.h"

enum { LONGEST = 700001 };
static const size_t lengths[] = {0, 1, 32, 33, 16384, 16385, 100000, LONGEST};

static void write_text(uint8_t *text, size_t length, int key) {
    for (size_t i = 0; i < length; i++)
        text[i] = (uint8_t)(i % 251 + key);
}

static void check_text(const uint8_t *text, size_t length, int key) {
    for (size_t i = 0; i < length; i++)
        CHECK(text[i] == (uint8_t)(i % 251 + key));
}

static allfold_request *start(allfold_comm *comm, allfold_kind kind, uint8_t *text, size_t length,
                              int peer, int tag) {
    allfold_request *request;
    OK(allfold_start(comm,
                     CALL(.kind = kind, .type = ALLFOLD_U8, .in = text, .out = text,
                          .count = length, .peer = peer, .tag = tag),
                     &request));
    return request;
}

static void around_a_ring(allfold_comm *comm) {
    const int rank = allfold_rank(comm), size = allfold_size(comm), left = (rank + size - 1) % size;
    uint8_t *plain = allocate(LONGEST), *got = allocate(LONGEST + 1), *lent;
    OK(allfold_alloc(comm, LONGEST, (void **)&lent));
    for (int i = 0; i < 2 * (int)AF_LENGTH(lengths); i++) {
        const size_t length = lengths[i / 2];
        uint8_t *text = i % 2 ? lent : plain;
        allfold_receipt receipt;
        write_text(text, length, rank + i);
        allfold_request *send = start(comm, ALLFOLD_SEND, text, length, (rank + 1) % size, i);
        OK(allfold_receive(comm, got, LONGEST + 1, ALLFOLD_U8, left, ALLFOLD_ANY, &receipt));
        OK(allfold_wait(&send));
        CHECK(receipt.source == left && receipt.tag == i && receipt.count == length &&
              !got[length]);
        check_text(got, length, left + i);
    }
    free(plain), free(got);
}

TEST(every_length_from_any_memory_and_to_oneself) {
    for (int size = 1; size <= 3; size++)
        on_ranks(size, around_a_ring);
}

static void reversed_tags(allfold_comm *comm) {
    uint8_t *texts = allocate(3 * (size_t)LONGEST);
    for (size_t i = 0; i < AF_LENGTH(lengths); i++) {
        allfold_request *sends[3] = {};
        for (int tag = 0; tag < 3 && allfold_rank(comm) == 0; tag++) {
            write_text(texts + tag * lengths[i], lengths[i], tag);
            sends[tag] = start(comm, ALLFOLD_SEND, texts + tag * lengths[i], lengths[i], 1, tag);
        }
        for (int tag = 2; tag >= 0 && allfold_rank(comm) == 1; tag--) {
            allfold_request *receive = start(comm, ALLFOLD_RECEIVE, texts, lengths[i], 0, tag);
            for (int ended = 0; !ended;)
                OK(allfold_test(&receive, &ended));
            check_text(texts, lengths[i], tag);
        }
        for (int tag = 0; tag < 3; tag++)
            OK(allfold_wait(&sends[tag]));
    }
    free(texts);
}

TEST(three_tags_received_in_reverse_by_polling) {
    on_ranks(2, reversed_tags);
}

/* The senders leave as soon as they are done, and long messages do not overtake short ones. */
static void from_anyone(allfold_comm *comm) {
    enum { EACH = 150 };
    const int rank = allfold_rank(comm), size = allfold_size(comm);
    uint8_t *text = allocate(LONGEST);
    int seen[8] = {};
    for (int i = 0; rank > 0 && i < EACH; i++) {
        write_text(text, lengths[i % 7], rank + i);
        OK(allfold_send(comm, text, lengths[i % 7], ALLFOLD_U8, 0, 7));
    }
    for (int i = 0; rank == 0 && i < EACH * (size - 1); i++) {
        allfold_receipt receipt;
        OK(allfold_receive(comm, text, LONGEST, ALLFOLD_U8, ALLFOLD_ANY, 7, &receipt));
        CHECK(receipt.count == lengths[seen[receipt.source] % 7]);
        check_text(text, receipt.count, receipt.source + seen[receipt.source]++);
    }
    /* Over a network, a farewell is lost if the rank that was to pass it on leaves too. The sender
     * is then known only to have exited. */
    if (rank == 0)
        FAILS(PEER, spans_hosts() ? "receive: rank 5 has " : "receive: rank 5 has destroyed",
              allfold_receive(comm, text, 1, ALLFOLD_U8, ALLFOLD_ANY, 7, nullptr));
    free(text);
}

TEST(from_any_source_in_each_senders_order) {
    on_ranks(6, from_anyone);
}

static void before_a_barrier(allfold_comm *comm) {
    const int peer = 1 - allfold_rank(comm);
    for (int32_t i = 0; i < 500 + 500 * peer; i++)
        OK(allfold_send(comm, &i, 1, ALLFOLD_I32, peer, 0));
    OK(allfold_barrier(comm));
    for (int32_t i = 0, got; i < 1000 - 500 * peer; i++) {
        OK(allfold_receive(comm, &got, 1, ALLFOLD_I32, peer, 0, nullptr));
        CHECK(got == i);
    }
}

TEST(more_short_messages_than_an_inbox_holds) {
    on_ranks(2, before_a_barrier);
}

/* Rank 0's receives name a source, a tag, both or neither, and the first half of them is posted
 * before the messages come. The senders take turns, so that the order of arrival is known. */
enum { CROWD = 1200, TAGS = 7 };

static int source_of(int message) {
    return 1 + message / (CROWD / 2);
}

static int tag_of(int message) {
    return (int)(af_scramble(message) % TAGS);
}

typedef struct wish {
    int source, tag, message;
} wish;

/* By the rule itself: in the order of the receives, each gets the first message that is left. */
static void make_wishes(wish *wishes) {
    bool is_taken[CROWD] = {};
    for (int i = 0; i < CROWD; i++) {
        const uint64_t dice = af_scramble(CROWD + i);
        int like = (int)(dice / 4 % CROWD), first = 0;
        while (is_taken[like])
            like = (like + 1) % CROWD;
        while (is_taken[first] || (dice & 1 && source_of(first) != source_of(like)) ||
               (dice & 2 && tag_of(first) != tag_of(like)))
            first++;
        is_taken[first] = true;
        wishes[i] = (wish){dice & 1 ? source_of(like) : ALLFOLD_ANY,
                           dice & 2 ? tag_of(like) : ALLFOLD_ANY, first};
    }
}

static void crowd_of_messages(allfold_comm *comm) {
    const int rank = allfold_rank(comm);
    wish wishes[CROWD];
    int got[CROWD];
    allfold_request *receives[CROWD];
    allfold_comm *turns;
    OK(allfold_duplicate(comm, &turns));
    make_wishes(wishes);
    for (int i = 0; rank == 0 && i < CROWD; i++) {
        for (int sender = 1; i == CROWD / 2 && sender <= 2; sender++) {
            OK(allfold_send(turns, nullptr, 0, ALLFOLD_U8, sender, 0));
            OK(allfold_receive(comm, nullptr, 0, ALLFOLD_U8, sender, TAGS, nullptr));
        }
        receives[i] = start(comm, ALLFOLD_RECEIVE, (uint8_t *)&got[i], sizeof(int),
                            wishes[i].source, wishes[i].tag);
    }
    if (rank > 0) {
        OK(allfold_receive(turns, nullptr, 0, ALLFOLD_U8, 0, 0, nullptr));
        for (int i = 0; i < CROWD; i++)
            if (source_of(i) == rank)
                OK(allfold_send(comm, &i, sizeof i, ALLFOLD_U8, 0, tag_of(i)));
        OK(allfold_send(comm, nullptr, 0, ALLFOLD_U8, 0, TAGS));
    }
    for (int i = 0; rank == 0 && i < CROWD; i++) {
        OK(allfold_wait(&receives[i]));
        CHECK(got[i] == wishes[i].message);
    }
    OK(allfold_barrier(turns));
    OK(allfold_destroy(turns));
}

TEST(many_receives_of_every_pattern_get_the_oldest_message_that_fits) {
    on_ranks(3, crowd_of_messages);
}

static allfold_type sent_type;

static void does_not_fit(allfold_comm *comm) {
    int32_t values[3] = {};
    const bool too_long = sent_type == ALLFOLD_I32;
    const char *text = too_long ? "rank 0 sent a count of 3 and type i32, but rank 1 takes up to 2"
                                : "type f32, but rank 1 takes up to 2 of type i32";
    if (allfold_rank(comm) == 0)
        OK(allfold_send(comm, values, too_long ? 3 : 2, sent_type, 1, 4));
    if (allfold_rank(comm) == 1)
        FAILS(MISMATCH, text, allfold_receive(comm, values, 2, ALLFOLD_I32, 0, 4, nullptr));
    FAILS(MISMATCH, text, allfold_barrier(comm));
}

TEST(a_message_that_is_too_long_or_of_another_type) {
    sent_type = ALLFOLD_I32;
    on_ranks(3, does_not_fit);
    sent_type = ALLFOLD_F32;
    on_ranks(3, does_not_fit);
}

static void nothing_comes(allfold_comm *comm) {
    uint8_t byte;
    allfold_comm *copy;
    OK(allfold_duplicate(comm, &copy));
    OK(allfold_set_timeout(copy, 0.1));
    start(comm, ALLFOLD_RECEIVE, &byte, 1, ALLFOLD_ANY, 9); /* never matched, and harmless */
    if (allfold_rank(comm) == 0)
        FAILS(TIMEOUT, "receive with tag 5: rank 0 timed out after 0.1 s waiting for rank 1",
              allfold_receive(copy, &byte, 1, ALLFOLD_U8, 1, 5, nullptr));
    OK(allfold_barrier(comm));
    OK(allfold_destroy(copy));
}

TEST(a_receive_times_out) {
    on_ranks(2, nothing_comes);
}

RUN_TESTS(T(every_length_from_any_memory_and_to_oneself),
          T(three_tags_received_in_reverse_by_polling), T(from_any_source_in_each_senders_order),
          T(more_short_messages_than_an_inbox_holds),
          T(many_receives_of_every_pattern_get_the_oldest_message_that_fits),
          T(a_message_that_is_too_long_or_of_another_type), T(a_receive_times_out))
