/* What a communicator keeps for its calls on device buffers. */
#pragma once

#include "device/device.h"
#include "exec/comm.h"

/* The size of a slot on the device. Only tests change it, before their first call. */
extern size_t af_slot_bytes;

/* The size of one in pinned memory, and of the yard. */
static inline size_t af_pinned_bytes(void) {
    return af_slot_bytes / 4;
}

typedef enum af_way { AF_OUTBOUND, AF_INBOUND } af_way;

/* Streams and scratch memory on one device. A dock outlives its communicator and serves the next,
 * since freeing would wait for all work on the device, and peers may still have it open. */
typedef struct af_dock {
    allfold_stream streams[2]; /* by way */
    char *memory;              /* a slot for each way, then a yard for other devices' buffers */
    char *pinned;              /* two slots for each way, then one between devices */
    uint64_t generation;
    af_ticket ticket;
    bool is_exported, is_spoilt; /* the second: a peer of a failed call may still write to it */
    struct af_dock *next;
} af_dock;

/* What a rank tells a peer before a call. Between hosts only the first two travel. */
typedef struct af_card {
    uint64_t sends, longest; /* elements: to that peer, and to any */
    bool is_willing, needs_slots;
    uint8_t lends;
    char *in, *out, *normed; /* where it lends them, from the start of the peer's part */
    char *memory;            /* of its dock, as the reader sees that */
    union {
        allfold_device *device; /* between threads */
        af_ticket ticket;
    };
} af_card;

typedef struct af_import {
    allfold_device *device; /* or nullptr if there is none */
    uint64_t generation;
    af_ticket ticket;
    void *memory; /* or nullptr if it could not be opened */
} af_import;

typedef struct af_harbour {
    af_dock *docks;

    /* One for each rank: */
    af_card *given, *taken;
    af_import *imports;
    size_t *counts[2], *offsets; /* of a tile's uneven parts, the first by way */
    size_t *starts;              /* two, for af_cut_parts */
} af_harbour;

static inline bool af_is_dock_valid(const af_dock *dock) {
    return dock->generation == af_get_generation(dock->streams->device);
}

/* These make what is missing. */
allfold_status af_harbour_open(allfold_comm *comm);
allfold_status af_dock_on(af_harbour *harbour, allfold_device *device, af_dock **dock);
allfold_status af_dock_need_memory(af_dock *dock);
allfold_status af_dock_need_pinned(af_dock *dock);

/* Whether the dock's memory has a ticket by now. */
bool af_dock_export(af_dock *dock);

/* The peer's dock as `device` sees it, or nullptr. */
char *af_harbour_import(af_harbour *harbour, int peer, allfold_device *device,
                        const af_ticket *ticket);

void af_harbour_close(allfold_comm *comm);

static inline char *af_slot_at(char *memory, af_way way) {
    return memory + way * af_slot_bytes;
}

static inline char *af_yard_of(const af_dock *dock) {
    return dock->memory + 2 * af_slot_bytes;
}

static inline char *af_pinned_slot(const af_dock *dock, af_way way, uint64_t tile) {
    return dock->pinned + (2 * way + tile % 2) * af_pinned_bytes();
}

static inline char *af_pinned_between(const af_dock *dock) {
    return dock->pinned + 4 * af_pinned_bytes();
}
