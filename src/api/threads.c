#include "api/threads.h"

/* ---- Simulations --------------------------------------------------------------------------- */

static void on_death(void *context, int actor) {
    const af_stagecraft *craft = context;
    af_publish(&craft->arena->head->presence[actor], AF_GONE);
    if (craft->network)
        af_network_kill(craft->network, actor);
}

/* Unless ALLFOLD_LINK decides, a third of the seeds give one host, and the others runs of
 * neighbours, some of which come back to an earlier host. Returns whether there are several. */
static bool deal_hosts(af_simulation *s, af_links links, int *leaders) {
    const bool together = links == AF_SHM_ONLY || (links == AF_ANY_LINK && af_roll(s, 3) == 0);
    const uint64_t run = af_shuns_memory(links) ? 1 : 1 + af_roll(s, 4);
    bool several = false;
    for (int rank = 1; !together && rank < s->size; rank++) {
        leaders[rank] = af_roll(s, run)                 ? leaders[rank - 1]
                        : run > 1 && af_roll(s, 4) == 0 ? leaders[af_roll(s, rank)]
                                                        : rank;
        several |= leaders[rank] != 0;
    }
    return several;
}

static allfold_status set_the_stage(af_stagecraft *craft, af_arena *arena, uint64_t seed,
                                    af_links links) {
    af_simulation *s = craft->simulation = af_simulation_make(arena->head->members, seed);
    int *leaders = s ? af_allocate(s->size, sizeof *leaders) : nullptr;
    if (!leaders)
        return ALLFOLD_ERROR_MEMORY;
    craft->arena = af_arena_retain(arena);
    s->on_death = on_death;
    s->context = craft;
    const bool several = deal_hosts(s, links, leaders);
    craft->network = several ? af_network_make(s, leaders) : nullptr;
    free(leaders);
    return several && !craft->network ? ALLFOLD_ERROR_MEMORY : ALLFOLD_OK;
}

void af_stagecraft_close(af_stagecraft *craft) {
    af_arena_release(craft->arena);
    free(craft->network);
    free(craft->simulation);
}

/* ---- Communicators ------------------------------------------------------------------------- */

/* `places` holds the segment of each host, at its first rank. */
static allfold_status open_rank(allfold_comm **comm, af_birth birth, af_network *network,
                                af_place *places) {
    if (network)
        AF_TRY(af_network_join(network, birth.rank, &birth.porter));
    af_place *place = &places[af_first_neighbour(&birth)];
    allfold_status status = *place ? ALLFOLD_OK : af_comm_reserve(&birth, place);
    birth.place = *place;
    if (birth.porter)
        birth.porter->arena = af_arena_retain(birth.arena);
    if (status == ALLFOLD_OK)
        status = af_comm_open(comm, &birth);
    af_porter_release(birth.porter);
    return status;
}

static allfold_status open_ranks(allfold_comm **comms, af_arena *arena, const af_settings *settings,
                                 af_network *network) {
    af_birth birth = {arena, .size = arena->head->members, .settings = settings,
                      .id = AF_FIRST_LINE + 2};
    af_place *places = af_allocate(birth.size, sizeof *places);
    allfold_status status = places ? ALLFOLD_OK : ALLFOLD_ERROR_MEMORY;
    for (; places && birth.rank < birth.size;
         birth.rank++) { /* each must attach, for the last to discard */
        allfold_status opened = open_rank(&comms[birth.rank], birth, network, places);
        status = status ? status : opened;
    }
    free(places);
    for (int rank = 0; status != ALLFOLD_OK && rank < birth.size; rank++) {
        allfold_destroy(comms[rank]);
        comms[rank] = nullptr;
    }
    return status;
}

static allfold_status init(allfold_comm **comms, int size, af_setup setup, af_stagecraft *craft) {
    af_arena *arena;
    AF_TRY(af_arena_create(&arena, size, true));
    af_cores_add_self(&arena->head->cores);
    allfold_status status = af_arena_set_names(arena, setup.config.name, setup.config.global_ranks);
    if (status == ALLFOLD_OK && craft)
        status = set_the_stage(craft, arena, setup.seed, setup.links);
    if (status == ALLFOLD_OK) { /* a simulation must not depend on the machine */
        setup.settings.simulated = craft;
        setup.settings.crowded =
            craft ? af_roll(craft->simulation, 2) : af_arena_is_crowded(arena, 0);
        status = open_ranks(comms, arena, &setup.settings, craft ? craft->network : nullptr);
    }
    af_arena_release(arena);
    return status;
}

allfold_status af_init_alone(allfold_comm **comm, const af_setup *setup) {
    return init(comm, 1, *setup, nullptr);
}

allfold_status af_init_threads(allfold_comm **comms, int size, const allfold_config *config,
                               af_stagecraft *craft) {
    if (!comms)
        return af_bad_argument("comms is NULL");
    AF_TRY(af_check_size(size));
    for (int rank = 0; rank < size; rank++)
        comms[rank] = nullptr;
    af_setup setup;
    AF_TRY(af_read_setup(&setup, config));
    if (setup.config.job || setup.config.rank || setup.config.size || setup.config.exchange)
        return af_bad_argument(
            "ranks that are threads take no job, rank, size or exchange in the config");
    if (!craft && size > 1)
        AF_TRY(af_refuse_seed(&setup));
    return init(comms, size, setup, setup.has_seed ? craft : nullptr);
}

allfold_status allfold_init_threads(allfold_comm **comms, int size, const allfold_config *config) {
    return af_init_threads(comms, size, config, nullptr);
}
