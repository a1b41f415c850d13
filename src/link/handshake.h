/* How every TCP connection starts. Nothing here does I/O.
 *
 *     both ends      hello: the protocol's name and version, and a nonce
 *     the caller     a petition, which says who wants whom for what, and its proof
 *     the listener   an answer, and its proof
 *
 * A proof is an HMAC under the job's key of both nonces and all that was said. Each message has a
 * fixed length, and no field of a petition or an answer is looked at before its proof has held.
 */
#pragma once

#include "join/assembly.h"
#include "join/vigil.h"

enum { AF_PROTOCOL = 2, AF_PROOF_BYTES = 32 };

/* Every version of the protocol starts with this. */
typedef struct af_hello {
    [[gnu::nonstring]] char name[12];
    uint32_t protocol;
    uint8_t nonce[32];
} af_hello;

typedef struct af_petition {
    uint64_t line;
    uint32_t purpose;
    uint32_t from, to; /* members of the job */
    union {
        uint32_t rank;        /* the caller's, in the line */
        uint32_t first_death; /* for a branch: see news.h */
    };
    uint64_t ballot; /* these two: see succession.h */
    af_rank_set heirs;
} af_petition;

/* What the listener's rank is doing on that line. */
typedef struct af_report {
    uint64_t started; /* its last call; or in a succession, the ballot that it has promised */
    uint8_t granted, kind, waiting, shrinks, decided;
    uint8_t heard, unused[2]; /* the caller's own note that it has an outcome */
    uint64_t call_number;     /* of its last numbered call, which `kind` describes */
} af_report;

typedef struct af_answer {
    af_report report;
    union {
        af_rank_set heirs;
        af_stall_report stall;
    };
} af_answer;

typedef struct af_handshake {
    struct {
        af_hello hellos[2]; /* the caller's, and the listener's */
        af_petition petition;
        uint8_t petition_proof[AF_PROOF_BYTES];
        af_answer answer;
        uint8_t answer_proof[AF_PROOF_BYTES];
    } said;
    const uint8_t *key;
    bool calls, greeted;
    size_t got; /* of the message that is awaited */
} af_handshake;

typedef struct af_bytes {
    void *data;
    size_t count;
} af_bytes;

typedef enum af_heard {
    AF_HEARD_PART,
    AF_HEARD_HELLO,
    AF_HEARD_PROOF, /* of the petition, or of the answer */
    AF_HEARD_STRANGER,
    AF_HEARD_OTHER_PROTOCOL
} af_heard;

/* Loads libsodium, which the rest needs. */
allfold_status af_handshake_load(void);

/* Gives the hello to send. */
allfold_status af_handshake_begin(af_handshake *handshake, const uint8_t *key, bool calls,
                                  af_bytes *hello);

/* Where the next bytes go, and how many may come. */
af_bytes af_handshake_room(af_handshake *handshake);
af_heard af_handshake_received(af_handshake *handshake, size_t count);

/* Each gives the bytes to send. */
af_bytes af_handshake_petition(af_handshake *handshake, const af_petition *petition);
af_bytes af_handshake_answer(af_handshake *handshake, const af_answer *answer);
