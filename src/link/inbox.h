/* The shared-memory link for messages: a queue of cells for each rank, which any rank fills and
 * only the owner empties. Its size does not depend on the number of ranks. */
#pragma once

#include "join/arena.h"

enum { AF_CELLS = 32, AF_CELL_BYTES = 16 * 1024 };

/* An envelope's purposes: see exec/mail.c. */
enum { AF_WHOLE = 1, AF_ASK, AF_GO, AF_PIECE, AF_TAKEN };

typedef struct af_envelope {
    uint8_t purpose, type;
    uint16_t source;
    int32_t tag;
    uint64_t bytes;
    uint64_t id;
} af_envelope;

static inline size_t af_envelope_data_bytes(const af_envelope *envelope) {
    return envelope->purpose == AF_WHOLE || envelope->purpose == AF_PIECE ? envelope->bytes
                                                                          : sizeof(uint64_t);
}

typedef struct af_cell {
    alignas(AF_APART) _Atomic uint64_t filled; /* its ticket + 1 */
    af_envelope envelope;
    char tiny[32];
    alignas(AF_LINE) char payload[AF_CELL_BYTES];
} af_cell;

typedef struct af_inbox {
    alignas(AF_APART) _Atomic uint64_t claimed; /* tickets that senders have drawn */
    _Atomic uint64_t seen_emptied;              /* the senders' copy of `emptied` */
    alignas(AF_APART) _Atomic uint64_t emptied;
    alignas(AF_APART) af_bell mail, room;
    af_cell cells[AF_CELLS];
} af_inbox;

static inline char *af_cell_data(af_cell *cell, size_t bytes) {
    return bytes <= sizeof cell->tiny ? cell->tiny : cell->payload;
}

/* A sender claims a cell, or gets nullptr if all are full; fills it; and posts it. */
static inline af_cell *af_inbox_claim(af_inbox *inbox, uint64_t *ticket) {
    *ticket = af_peek(&inbox->claimed);
    do {
        if (*ticket >= af_observe(&inbox->seen_emptied) + AF_CELLS) {
            uint64_t emptied = af_observe(&inbox->emptied);
            if (*ticket >= emptied + AF_CELLS)
                return nullptr;
            af_publish(&inbox->seen_emptied, emptied);
        }
    } while (!atomic_compare_exchange_weak(&inbox->claimed, ticket, *ticket + 1));
    return &inbox->cells[*ticket % AF_CELLS];
}

static inline void af_inbox_post(af_inbox *inbox, af_cell *cell, uint64_t ticket) {
    af_publish(&cell->filled, ticket + 1);
    af_bell_ring(&inbox->mail);
}

/* The owner looks at the oldest cell, or gets nullptr if there is none; reads it; and releases it.
 */
static inline af_cell *af_inbox_oldest(af_inbox *inbox) {
    uint64_t ticket = af_peek(&inbox->emptied);
    af_cell *cell = &inbox->cells[ticket % AF_CELLS];
    return af_observe(&cell->filled) == ticket + 1 ? cell : nullptr;
}

static inline void af_inbox_release(af_inbox *inbox) {
    af_publish(&inbox->emptied, af_peek(&inbox->emptied) + 1);
    af_bell_ring(&inbox->room);
}
