#include "join/assembly.h"

#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/sys.h"
#include "join/door.h"

const char *const af_link_names[AF_LINK_CHOICES] = {"auto", "shm",     "tcp",
                                                    "ucx",  "shm,tcp", "shm,ucx"};

/* What a rank puts into each gather. The version's place and the card's size must never change, so
 * that any two versions can tell each other apart. */
typedef union card {
    struct {
        char version[32];
        int32_t rank, size, links, status;
        union {
            char message[400]; /* if the status is an error */
            struct {
                uint64_t machine, beacon;
                uint8_t key[AF_KEY_BYTES]; /* rank 0's counts */
                af_interfaces interfaces;
            };
            struct {
                int32_t leader;
                af_address address;
            };
        };
    };
    char bytes[512];
} card;

static_assert(sizeof(card) == 512, "see above");

typedef struct assembler {
    af_assembly *made;
    af_exchange *exchange;
    card own, *cards;
} assembler;

static allfold_status check_card(const assembler *a, card *theirs, int rank) {
    const card *own = &a->own;
    const int *global_ranks = a->exchange->identity->global_ranks;
    const int peer = af_map_rank(global_ranks, rank), self = af_map_rank(global_ranks, own->rank);
    theirs->version[sizeof theirs->version - 1] = '\0';
    if (strcmp(theirs->version, own->version) != 0)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "rank %d runs \"%s\", but rank %d runs \"%s\"", peer,
                       theirs->version, self, own->version);
    if (theirs->size != own->size)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "size is %d on rank %d but %d on rank %d",
                       theirs->size, peer, own->size, self);
    if (theirs->rank != rank)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "the exchange put rank %d in the place of rank %d",
                       theirs->rank, rank);
    if (theirs->links != own->links)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "ALLFOLD_LINK is %s on rank %d but %s on rank %d",
                       af_link_names[(unsigned)theirs->links % AF_LINK_CHOICES], peer,
                       af_link_names[own->links], self);
    if (theirs->status != ALLFOLD_OK)
        return af_fail(theirs->status, "rank %d: %.*s", peer, (int)sizeof theirs->message,
                       theirs->message);
    return ALLFOLD_OK;
}

/* A rank in trouble takes part all the same, so that the others get its error and do not wait. */
static allfold_status swap_cards(assembler *a, allfold_status status) {
    a->own.status = status;
    if (status != ALLFOLD_OK)
        snprintf(a->own.message, sizeof a->own.message, "%s", allfold_last_error());
    AF_TRY(a->exchange->gather(a->exchange, &a->own, a->cards, sizeof a->own));
    for (int rank = 0; rank < a->made->size; rank++)
        AF_TRY(check_card(a, &a->cards[rank], rank));
    return ALLFOLD_OK;
}

/* Equal for all processes under one kernel. It only spares looking for far beacons. */
static uint64_t machine_mark(void) {
    char id[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file) {
        (void)!fgets(id, sizeof id, file);
        fclose(file);
    }
    return af_hash_text(0, id);
}

static allfold_status introduce(assembler *a) {
    card *own = &a->own;
    own->machine = machine_mark();
    AF_TRY(af_random(&own->beacon, sizeof own->beacon));
    AF_TRY(af_beacon_light(&a->made->beacon, own->beacon));
    if (own->rank == 0)
        AF_TRY(af_random(own->key, sizeof own->key));
    return af_interfaces_list(&own->interfaces);
}

/* Sets the leader, and `apart` if any rank is no neighbour. It looks at no more than that takes. */
static allfold_status find_neighbours(assembler *a, int *leader, bool *apart) {
    *leader = a->own.rank;
    for (int rank = 0; rank < a->made->size && !(*apart && rank >= *leader); rank++) {
        bool near = a->cards[rank].machine == a->own.machine;
        if (near)
            AF_TRY(af_beacon_look(a->cards[rank].beacon, &near));
        if (near && rank < *leader)
            *leader = rank;
        *apart |= !near;
    }
    return ALLFOLD_OK;
}

static bool same_addresses(const card *a, const card *b) {
    return a->machine == b->machine && a->interfaces.count == b->interfaces.count &&
           memcmp(a->interfaces.addresses, b->interfaces.addresses,
                  sizeof a->interfaces.addresses) == 0;
}

static allfold_status choose_address(const assembler *a, af_address *address) {
    const af_interfaces **others = af_allocate(a->made->size, sizeof(af_interfaces *));
    if (!others)
        return ALLFOLD_ERROR_MEMORY;
    int count = 0;
    for (card *c = a->cards; c < a->cards + a->made->size; c++) {
        c->interfaces.count = af_min(c->interfaces.count, AF_LENGTH(c->interfaces.addresses));
        if (!same_addresses(c, &a->own) && (c == a->cards || !same_addresses(c, c - 1)))
            others[count++] = &c->interfaces;
    }
    allfold_status status = af_address_choose(&a->own.interfaces, others, count, address);
    free(others);
    return status;
}

static allfold_status settle(assembler *a, allfold_status (*prepare)(af_links links)) {
    af_assembly *made = a->made;
    af_address address = {};
    int leader;
    memcpy(made->key, a->cards[0].key, sizeof made->key);
    for (int rank = 0; rank < made->size; rank++)
        made->beacons[rank] = a->cards[rank].beacon;
    made->networked = af_shuns_memory(made->links);
    AF_TRY(find_neighbours(a, &leader, &made->networked));
    if (made->networked && made->links == AF_SHM_ONLY)
        return af_bad_argument("ALLFOLD_LINK is shm, but the ranks are on several hosts");
    if (made->networked) {
        AF_TRY(prepare(made->links));
        AF_TRY(choose_address(a, &address));
        AF_TRY(af_listen(&made->listener, &address));
    }
    memset(a->own.message, 0, sizeof a->own.message);
    a->own.leader = leader;
    a->own.address = address;
    return ALLFOLD_OK;
}

static allfold_status assemble(assembler *a, allfold_status (*prepare)(af_links links)) {
    af_assembly *made = a->made;
    AF_TRY(swap_cards(a, introduce(a)));
    AF_TRY(swap_cards(a, settle(a, prepare)));
    for (int rank = 0; rank < made->size; rank++) {
        const int leader = made->leaders[rank] = a->cards[rank].leader;
        if (leader < 0 || leader > rank || made->leaders[leader] != leader)
            return af_fail(ALLFOLD_ERROR_PEER, "rank %d exited before all ranks had joined",
                           leader);
        made->addresses[rank] = a->cards[rank].address;
    }
    return ALLFOLD_OK;
}

allfold_status af_assemble_job(af_assembly **assembly, af_exchange *exchange, af_links links,
                               allfold_status (*prepare)(af_links links)) {
    const int rank = exchange->identity->rank, size = exchange->identity->size;
    af_fork_watch();
    af_assembly *made = af_allocate(
        1, sizeof *made + size * (sizeof *made->beacons + sizeof(int) + sizeof(af_address)));
    assembler a = {made, exchange, .cards = af_allocate(size, sizeof(card))};
    allfold_status status = ALLFOLD_ERROR_MEMORY;
    if (made && a.cards) {
        *made = (af_assembly){rank, size, links, .beacons = (uint64_t *)(made + 1)};
        made->leaders = (int *)(made->beacons + size);
        made->addresses = (af_address *)(made->leaders + size);
        strcpy(a.own.version, "allfold " ALLFOLD_VERSION); /* NOLINT(*insecureAPI.strcpy) */
        a.own.rank = rank;
        a.own.size = size;
        a.own.links = links;
        status = assemble(&a, prepare);
    }
    free(a.cards);
    if (status == ALLFOLD_OK)
        *assembly = made;
    else
        af_assembly_free(made);
    return status;
}

void af_assembly_free(af_assembly *assembly) {
    if (!assembly)
        return;
    af_descriptor_close(&assembly->listener);
    af_descriptor_close(&assembly->beacon);
    free(assembly);
}
