/* Communicators made from others. */
#include "api/run.h"
#include "base/hash.h"

typedef struct wish {
    int color, key, rank;
} wish;

/* Room for an entry from each rank. */
typedef struct tables {
    af_place *places;
    wish *wishes;
    int *members;
} tables;

static int by_key(const void *left, const void *right) {
    const wish *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static allfold_status split(allfold_comm *comm, wish own, tables t, allfold_comm **part) {
    AF_TRY(af_gather_bytes(comm, AF_KIND_SPLIT, &own, t.wishes, sizeof own));
    int size = 0, rank = -1;
    for (int i = 0; own.color != ALLFOLD_NO_COLOR && i < comm->roster.size; i++)
        if (t.wishes[i].color == own.color)
            t.wishes[size++] = t.wishes[i];
    qsort(t.wishes, size, sizeof own, by_key);
    for (int i = 0; i < size; i++) {
        t.members[i] = comm->roster.members[t.wishes[i].rank];
        if (t.wishes[i].rank == own.rank)
            rank = i;
    }

    af_birth birth = {comm->roster.arena,    0, rank, size, t.members, .settings = &comm->settings,
                      .porter = comm->porter};
    if (comm->relay) {
        const af_mesh *mesh = &comm->relay->mesh;
        birth.id = af_scramble(af_scramble(af_scramble(mesh->line.id) + mesh->greeting.sequence) +
                               own.color) |
                   1;
    }
    const int first = size ? af_first_neighbour(&birth) : -2;
    af_error reserved;
    af_error_save(&reserved, rank == first ? af_comm_reserve(&birth, &birth.place) : ALLFOLD_OK);
    AF_TRY(af_gather_bytes(comm, AF_KIND_SPLIT, &birth.place, t.places, sizeof birth.place));
    allfold_status status = af_error_raise(&reserved);
    if (size && (birth.place = t.places[t.wishes[first].rank]))
        status = af_comm_open(part, &birth);
    return af_agree(comm, AF_KIND_SPLIT, status);
}

allfold_status allfold_split(allfold_comm *comm, int color, int key, allfold_comm **part) {
    if (part)
        *part = nullptr;
    AF_TRY(af_comm_check(comm));
    const int size = comm->roster.size;
    af_place *room = af_allocate(size, sizeof(af_place) + sizeof(wish) + sizeof(int));
    allfold_status status = room ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
    if (!part)
        status = af_bad_argument("the pointer for the new communicator is NULL");
    else if (color < 0 && color != ALLFOLD_NO_COLOR)
        status = af_bad_argument("color is %d, but must not be negative", color);

    allfold_comm *made = nullptr;
    status = af_agree(comm, AF_KIND_SPLIT, status);
    if (status == ALLFOLD_OK && room) {
        wish *wishes = (wish *)(room + size);
        status = split(comm, (wish){color, key, comm->roster.rank},
                       (tables){room, wishes, (int *)(wishes + size)}, &made);
    }
    free(room);
    if (status == ALLFOLD_OK && part)
        *part = made;
    else
        allfold_destroy(made);
    return status;
}

allfold_status allfold_duplicate(allfold_comm *comm, allfold_comm **copy) {
    return allfold_split(comm, 0, 0, copy);
}
