#include "link/channel.h"

#include "fold/fold.h"

static_assert(+AF_MESSAGE_BYTES <= +AF_SHORT_BYTES, "a notice can carry a refusal");

/* A position is small enough for the second-level cache, and a slot large enough that flags cost
 * little beside it. The ring stays within 2 MiB for up to 1,536 ranks. */
constexpr size_t position_budget = 384 * AF_KIB;
constexpr size_t largest_slot = 128 * AF_KIB;

af_geometry af_geometry_for(int size) {
    const size_t page = af_page_size();
    af_geometry shape = {.slot_bytes = largest_slot, .post_bytes = largest_slot};
    while (shape.slot_bytes * size > position_budget && shape.slot_bytes > AF_LARGEST_ELEMENT)
        shape.slot_bytes /= 2;
    shape.station_bytes = af_round_up(sizeof(af_station), page);
    shape.carry_bytes = af_round_up(af_max(AF_CARRY_BYTES, (size + 2) * sizeof(af_flow)), page);
    shape.position_bytes = af_round_up(size * shape.slot_bytes + shape.post_bytes, page);
    shape.depot_bytes = 2 * shape.carry_bytes + AF_RING * shape.position_bytes;
    return shape;
}

void af_channel_open(af_channel *channel, af_roster *roster, char *memory) {
    *channel = (af_channel){.roster = roster,
                            .stations = memory,
                            .shape = af_geometry_for(roster->size),
                            .rank = roster->rank,
                            .size = roster->size};
    channel->depots = memory + channel->size * channel->shape.station_bytes;
    /* The first touch puts a page on this rank's NUMA node. Slots wait for their first writer. */
    af_publish(&af_counters_of(channel, channel->rank)->finished, 0);
}

static bool all_reached(const af_channel *channel, size_t counter, uint64_t tiles, uint64_t *bound,
                        int *awaited) {
    if (*bound >= tiles)
        return true;
    uint64_t least = UINT64_MAX;
    for (int rank = 0; rank < channel->size; rank++) {
        if (rank == channel->rank) /* a peer's polling has likely taken that cache line */
            continue;
        uint64_t reached =
            af_observe((_Atomic uint64_t *)((char *)af_counters_of(channel, rank) + counter));
        if (reached < tiles) {
            *awaited = rank;
            return false;
        }
        least = af_min(least, reached);
    }
    *bound = least;
    return true;
}

bool af_all_offered(af_channel *channel, uint64_t tiles, int *awaited) {
    return all_reached(channel, offsetof(af_counters, offered), tiles, &channel->all_offered,
                       awaited);
}

bool af_all_taken(af_channel *channel, uint64_t tiles, int *awaited) {
    return all_reached(channel, offsetof(af_counters, taken), tiles, &channel->all_taken, awaited);
}

int af_latecomer(const af_channel *channel, int first) {
    const unsigned left = channel->size - first;
    int rank = first + (int)((channel->rank + first + 1) * 2654435761U / 256 % left);
    for (; rank < channel->size; rank++)
        if (!af_has_arrived(channel, af_notice_of(channel, rank)))
            return rank;
    return first;
}

void af_channel_end_tiles(af_channel *channel, uint64_t tiles, bool swaps) {
    if (swaps) /* whole pairs of laps cancel */
        for (uint64_t tile = 0; tile < tiles % (AF_RING + AF_RING); tile++)
            channel->swapped ^= 1U << (channel->tiles + tile) % AF_RING;
    channel->tiles += tiles;
}

allfold_status af_channel_check_peers(const af_channel *channel, const char *doing) {
    for (int rank = 0; rank < channel->size; rank++)
        if (!af_roster_is_active(channel->roster, rank) &&
            af_observe(&af_counters_of(channel, rank)->finished) < channel->sequence)
            return af_roster_blame(channel->roster, rank, doing);
    return ALLFOLD_OK;
}
