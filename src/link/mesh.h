/* A rank's streams to the others of a communicator that spans hosts, with a queue of transfers for
 * each direction. A stream is opened by its first transfer. */
#pragma once

#include "link/line.h"
#include "link/roster.h"
#include "link/signature.h"

/* What a route's greeting carries. */
typedef struct af_greeting {
    uint64_t sequence;
    af_signature signature;
    char refusal[AF_MESSAGE_BYTES]; /* travels only with AF_KIND_REFUSED */
} af_greeting;

/* The mesh takes one off `pending` when it is done. With no data it is the greeting: one that comes
 * is compared with this rank's before anything after it is looked at. */
typedef struct af_transfer {
    char *data;
    size_t bytes;
    int *pending;
    struct af_transfer *next;
} af_transfer;

typedef struct af_mesh {
    af_line line;
    af_roster *roster;
    char *pipes;
    af_ucx *ucx;
    af_greeting greeting;
    struct af_peer *peers;
    int *busy, busy_count; /* the peers that have something queued, or not yet drained */
} af_mesh;

/* The line is ready to be opened. */
allfold_status af_mesh_open(af_mesh *mesh, af_porter *porter, af_roster *roster, char *pipes);

/* Does nothing to one that is zeroed, and can follow a failed af_mesh_open. */
void af_mesh_close(af_mesh *mesh);

void af_mesh_post(af_mesh *mesh, int peer, bool sends, af_transfer *transfer);

/* Never waits. After an error the mesh must not be advanced again. */
allfold_status af_mesh_advance(af_mesh *mesh, bool *moved);

/* When it is blocked, before each wait. */
void af_mesh_watch(af_mesh *mesh);

/* After a sleep: an error if a transfer waits for a peer that is gone. */
allfold_status af_mesh_patrol(af_mesh *mesh);

static inline uint64_t af_mesh_call_number(const af_mesh *mesh) {
    return af_get_call_number(mesh->roster, mesh->greeting.signature.headline.kind);
}

static inline af_call_name af_mesh_call_name(const af_mesh *mesh) {
    return af_name_call(mesh->greeting.signature.headline.kind, af_mesh_call_number(mesh));
}
