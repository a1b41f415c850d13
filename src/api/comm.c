/* The life of one rank's end of a communicator. */
#include "api/comm.h"

#include "exec/request.h"
#include "exec/service.h"
#include "ferry/harbour.h"
#include "join/heap.h"
#include "stream_ordered/watchdog.h"

/* Ranks with the same label share a segment. */
static int host_label(const af_birth *b, int rank) {
    const int member = b->members ? b->members[rank] : rank;
    if (!b->porter)
        return 0;
    return af_shuns_memory(b->porter->job->links) ? member : b->porter->job->leaders[member];
}

int af_first_neighbour(const af_birth *b) {
    int first = 0;
    while (host_label(b, first) != host_label(b, b->rank))
        first++;
    return first;
}

typedef struct floor_plan {
    int seats;
    size_t inboxes, link, bytes;
} floor_plan;

static floor_plan floor_plan_for(const af_birth *b) {
    floor_plan f = {.inboxes = af_round_up(af_roster_bytes(b->size), af_page_size())};
    for (int rank = 0; rank < b->size; rank++)
        f.seats += host_label(b, rank) == host_label(b, b->rank);
    f.link = af_round_up(f.inboxes + f.seats * sizeof(af_inbox), af_page_size());
    f.bytes = f.link + (f.seats == b->size ? af_channel_bytes(b->size) : af_pipes_bytes(f.seats));
    return f;
}

allfold_status af_comm_reserve(const af_birth *birth, af_place *place) {
    return af_segment_reserve(birth->arena, floor_plan_for(birth).bytes, place);
}

void af_comm_unreserve(const af_birth *birth) {
    af_segment_unreserve(birth->arena, floor_plan_for(birth).bytes, birth->place);
}

/* Afterwards every call sees a failed communicator, at no cost to those on a living one. */
static void depart(allfold_comm *comm) {
    static af_entry gone = {.standing = AF_LEFT};
    af_service_remove(comm);
    af_request_abandon(comm);
    af_destroy_workspace(comm->workspace);
    comm->workspace = nullptr;
    af_roster_leave(&comm->roster);
    af_team_destroy(comm->team);
    af_harbour_close(comm);
    for (int i = 0; i < comm->lane_count; i++)
        af_lane_destroy(comm->lanes[i]);
    af_mail_close(&comm->mail);
    af_relay_destroy(comm->relay);
    af_porter_release(comm->porter);
    af_segment_leave(&comm->segment);
    atomic_fetch_sub(&comm->roster.arena->communicators, 1);
    comm->team = nullptr;
    comm->roster.self = &gone;
    comm->has_left = true;
}

static allfold_status open_lane(allfold_comm *comm, char *memory) {
    comm->lanes[0] = af_lane_allocate(comm->roster.size);
    if (!comm->lanes[0])
        return ALLFOLD_ERROR_MEMORY;
    comm->lane_count = 1;
    af_channel_open(&comm->lanes[0]->channel, &comm->roster, memory);
    return ALLFOLD_OK;
}

static allfold_status open_relay(allfold_comm *comm, const af_birth *b, char *pipes,
                                 af_inbox *inboxes) {
    int *labels = af_allocate(b->size, sizeof *labels);
    for (int rank = 0; labels && rank < b->size; rank++)
        labels[rank] = host_label(b, rank);
    af_layout *layout = labels ? af_layout_make(b->size, labels) : nullptr;
    free(labels);
    if (!layout)
        return ALLFOLD_ERROR_MEMORY;
    return af_relay_create(
        &comm->relay, &comm->roster,
        (af_relay_setup){b->porter, b->id, layout, pipes, &inboxes[layout->seat_of[b->rank]].mail,
                         b->settings->algorithm_between_hosts, b->settings->log});
}

static allfold_status open_links(allfold_comm *comm, const af_birth *b, floor_plan f) {
    af_inbox *inboxes = (af_inbox *)(comm->segment.memory + f.inboxes);
    char *memory = comm->segment.memory + f.link;
    AF_TRY(f.seats == b->size ? open_lane(comm, memory) : open_relay(comm, b, memory, inboxes));
    AF_TRY(af_mail_open(&comm->mail, &comm->roster, inboxes));
    af_inbox *own = af_own_inbox(&comm->mail);
    af_bell *const bells[] = {&comm->roster.self->bell, &own->mail, &own->room};
    for (size_t i = 0; comm->settings.simulated && i < AF_LENGTH(bells); i++)
        atomic_fetch_or(bells[i], 1); /* so that every ring can pass the turn */
    return ALLFOLD_OK;
}

allfold_status af_comm_open(allfold_comm **comm, const af_birth *b) {
    const floor_plan f = floor_plan_for(b);
    af_segment segment;
    AF_TRY(af_segment_attach(&segment, b->arena, b->place, f.bytes, f.seats));
    allfold_comm *made = af_allocate_lines(sizeof *made + b->size * sizeof *b->members);
    if (!made) {
        af_segment_leave(&segment);
        return ALLFOLD_ERROR_MEMORY;
    }
    af_roster_memory *shared = (af_roster_memory *)segment.memory;
    *made = (allfold_comm){
        .roster = {af_arena_retain(b->arena), shared, &shared->entries[b->rank], b->rank, b->size,
                   .members = (int *)(made + 1)},
        .settings = *b->settings,
        .porter = af_porter_retain(b->porter),
        .segment = segment,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    for (int r = 0; r < b->size; r++)
        made->roster.members[r] = b->members ? b->members[r] : r;
    TAILQ_INIT(&made->collectives);
    TAILQ_INIT(&made->others);
    TAILQ_INIT(&made->staged_messages);
    atomic_fetch_add(&b->arena->communicators, 1);

    allfold_status status = open_links(made, b, f);
    if (status == ALLFOLD_OK)
        *comm = made;
    else
        allfold_destroy(made);
    return status;
}

/* In a forked child the locks may be held and the threads are gone, so it touches nothing. */
allfold_status allfold_leave(allfold_comm *comm) {
    if (af_comm_is_present(comm))
        depart(comm);
    return ALLFOLD_OK;
}

allfold_status allfold_destroy(allfold_comm *comm) {
    if (af_comm_is_own(comm)) {
        af_arena *arena = comm->roster.arena;
        allfold_leave(comm);
        af_heap_free_owned(arena, comm);
        pthread_mutex_destroy(&comm->lock);
        free(comm);
        af_arena_release(arena);
    }
    return ALLFOLD_OK;
}

allfold_status af_comm_unusable(allfold_comm *comm) {
    if (!comm)
        return af_bad_argument("comm is NULL");
    if (af_arena_inherited(comm->roster.arena))
        return af_bad_argument("this process is a forked child of rank %d, and cannot use its "
                               "communicator",
                               af_get_own_global_rank(&comm->roster));
    if (comm->has_left)
        return af_bad_argument("rank %d has left this communicator",
                               af_get_own_global_rank(&comm->roster));
    return af_roster_failure(&comm->roster);
}

allfold_status allfold_get_status(allfold_comm *comm) {
    AF_TRY(af_comm_check(comm));
    return af_check_kernel_failure(comm->workspace);
}

allfold_status allfold_synchronize(allfold_comm *comm) {
    AF_TRY(af_comm_check(comm));
    if (af_observe(&comm->queued))
        af_request_drain(comm);
    const allfold_status status = af_wait_for_launches(comm->workspace);
    return status == ALLFOLD_OK ? allfold_get_status(comm) : af_roster_fail(&comm->roster, status);
}

int allfold_rank(const allfold_comm *comm) {
    return comm ? comm->roster.rank : -1;
}

int allfold_size(const allfold_comm *comm) {
    return comm ? comm->roster.size : -1;
}

const char *allfold_version(void) {
    return ALLFOLD_VERSION;
}
