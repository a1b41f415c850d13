#include "link/handshake.h"

#include <string.h>

#include "base/library.h"
#include "base/sys.h"

/* These have been the same since libsodium 1.0, so building needs no header. */
static struct {
    int (*init)(void);
    int (*auth)(uint8_t *proof, const void *text, unsigned long long bytes, const uint8_t *key);
    int (*verify)(const uint8_t *proof, const void *text, unsigned long long bytes,
                  const uint8_t *key);
} sodium;

static af_library library = {"the network links need libsodium",
                             (const char *const[]){"libsodium.so.26", "libsodium.so.23", nullptr},
                             (const af_symbol[]){{"sodium_init", &sodium.init},
                                                 {"crypto_auth", &sodium.auth},
                                                 {"crypto_auth_verify", &sodium.verify},
                                                 {}},
                             .loaded = false};

static const af_hello blank_hello = {"allfold link", AF_PROTOCOL, {}};

allfold_status af_handshake_load(void) {
    AF_TRY(af_library_load(&library));
    return sodium.init() < 0 ? af_fail(ALLFOLD_ERROR_SYSTEM, "cannot start libsodium") : ALLFOLD_OK;
}

allfold_status af_handshake_begin(af_handshake *h, const uint8_t *key, bool calls,
                                  af_bytes *hello) {
    *h = (af_handshake){.key = key, .calls = calls};
    af_hello *own = &h->said.hellos[!calls];
    *own = blank_hello;
    *hello = (af_bytes){own, sizeof *own};
    return af_random(own->nonce, sizeof own->nonce);
}

static af_bytes petition_of(af_handshake *h) {
    return (af_bytes){&h->said.petition, sizeof h->said.petition + AF_PROOF_BYTES};
}

static af_bytes answer_of(af_handshake *h) {
    return (af_bytes){&h->said.answer, sizeof h->said.answer + AF_PROOF_BYTES};
}

/* A proof covers all that lies before it. The two differ in length, so neither can pass for the
 * other. */
static size_t covered_by(const af_handshake *h, const uint8_t *proof) {
    return proof - (const uint8_t *)&h->said;
}

af_bytes af_handshake_room(af_handshake *h) {
    const af_bytes whole = !h->greeted ? (af_bytes){&h->said.hellos[h->calls], sizeof(af_hello)}
                           : h->calls  ? answer_of(h)
                                       : petition_of(h);
    return (af_bytes){(char *)whole.data + h->got, whole.count - h->got};
}

af_heard af_handshake_received(af_handshake *h, size_t count) {
    h->got += count;
    if (af_handshake_room(h).count)
        return AF_HEARD_PART;
    h->got = 0;
    if (h->greeted) {
        const uint8_t *proof = h->calls ? h->said.answer_proof : h->said.petition_proof;
        return sodium.verify(proof, &h->said, covered_by(h, proof), h->key) == 0
                   ? AF_HEARD_PROOF
                   : AF_HEARD_STRANGER;
    }
    const af_hello *theirs = &h->said.hellos[h->calls];
    h->greeted = true;
    if (memcmp(theirs->name, blank_hello.name, sizeof theirs->name) != 0)
        return AF_HEARD_STRANGER;
    return theirs->protocol == AF_PROTOCOL ? AF_HEARD_HELLO : AF_HEARD_OTHER_PROTOCOL;
}

af_bytes af_handshake_petition(af_handshake *h, const af_petition *petition) {
    h->said.petition = *petition;
    sodium.auth(h->said.petition_proof, &h->said, covered_by(h, h->said.petition_proof), h->key);
    return petition_of(h);
}

af_bytes af_handshake_answer(af_handshake *h, const af_answer *answer) {
    h->said.answer = *answer;
    sodium.auth(h->said.answer_proof, &h->said, covered_by(h, h->said.answer_proof), h->key);
    return answer_of(h);
}
