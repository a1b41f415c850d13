#include "join/meet.h"

#include <poll.h>
#include <unistd.h>

#include "base/hash.h"
#include "join/door.h"

/* The stage leaves GATHERING once, so all ranks see one outcome. */
enum { GATHERING, COMPLETE, FAILING, FAILED };

constexpr int64_t look_interval = 50 * AF_MILLISECOND;

/* A hash of the job that this process is joining. Two ranks in one process would share one record
 * lock (see arena.c), so that the end of either would look like the death of both. */
static _Atomic uint64_t joining;

static bool is_leader(const af_meeting *m) {
    return m->identity.rank == af_meeting_leader(m);
}

static int get_global_rank(const af_meeting *m, int rank) {
    return af_map_rank(m->identity.global_ranks, rank);
}

static bool is_expected(const af_meeting *m, int rank) {
    return !m->leaders || m->leaders[rank] == af_meeting_leader(m);
}

static bool has_exited(const af_meeting *m, int rank) {
    bool lit = true;
    if (!m->beacons)
        return af_exit_mark_exists(m->identity.job, rank);
    return af_beacon_look(m->beacons[rank], &lit) == ALLFOLD_OK && !lit;
}

static bool is_absent(const af_meeting *m, int rank) {
    if (!is_expected(m, rank))
        return false;
    if (!m->arena)
        return rank != m->identity.rank;
    return af_observe(&m->arena->head->presence[rank]) == AF_ABSENT;
}

static allfold_status look_for_trouble(af_meeting *m) {
    int64_t now = af_now();
    if (now - m->looked < look_interval)
        return ALLFOLD_OK;
    m->looked = now;
    AF_TRY(af_check_interrupt(get_global_rank(m, m->identity.rank)));
    if (m->arena)
        AF_TRY(af_arena_patrol(m->arena));

    /* The leader looks for exits for all. Others do so seldom, and only while it is not there. */
    const int leader = af_meeting_leader(m);
    const bool is_late = now - m->began >= m->timeout;
    if (!is_leader(m) && m->arena && !af_arena_gone(m->arena, leader) && !is_late)
        return ALLFOLD_OK;
    const bool reads_marks =
        is_leader(m) ||
        (!m->arena && (++m->looks % m->identity.size == 0 || has_exited(m, leader)));
    af_rank_list exited = {}, absent = {};
    for (int rank = 0; rank < m->identity.size; rank++) {
        if (is_absent(m, rank) ? reads_marks && has_exited(m, rank)
                               : m->arena && af_arena_gone(m->arena, rank))
            af_rank_list_add(&exited, get_global_rank(m, rank));
        else if (m->arena ? is_absent(m, rank) : rank == leader)
            af_rank_list_add(&absent, get_global_rank(m, rank));
    }
    if (exited.count)
        return af_fail(ALLFOLD_ERROR_PEER, "%s exited before all ranks had joined",
                       af_rank_list_text(&exited));
    if (!is_late)
        return ALLFOLD_OK;
    if (!absent.count)
        af_rank_list_add(&absent, get_global_rank(m, leader));
    return af_fail(ALLFOLD_ERROR_TIMEOUT, "timed out after %g s waiting for %s to join",
                   af_seconds(m->timeout), af_rank_list_text(&absent));
}

static void wait_for_input(const af_descriptor *socket) {
    poll(&(struct pollfd){.fd = socket->fd, .events = POLLIN}, 1,
         (int)(look_interval / AF_MILLISECOND));
}

static allfold_status fetch_arena(af_meeting *m) {
    af_bell unrung = 0;
    af_waiter waiter = af_waiter_make(true);
    for (;;) {
        int fd;
        AF_TRY(af_door_knock(&m->door, m->identity.job, &fd));
        if (fd >= 0)
            return af_arena_open(&m->arena, fd);
        AF_TRY(look_for_trouble(m));
        if (m->door.open) {
            wait_for_input(&m->door);
        } else { /* nothing tells when the door opens, so the pauses grow with the wait */
            int64_t pause = (af_now() - m->began) / 8;
            waiter.longest_slice = (int64_t)af_min(af_max(pause, AF_MILLISECOND), look_interval);
            af_doze(&waiter, &unrung);
        }
    }
}

allfold_status af_meet_begin(af_meeting *m) {
    const af_identity *self = &m->identity;
    m->began = m->looked = af_now();
    af_fork_watch();
    const uint64_t fingerprint = af_hash_text(getpid(), self->job);
    if (atomic_exchange(&joining, fingerprint) == fingerprint)
        return af_bad_argument("another thread of this process is joining the same job: ranks "
                               "that are threads come from allfold_init_threads");
    AF_TRY(is_leader(m) ? af_arena_create(&m->arena, self->size, false) : fetch_arena(m));
    if (m->arena->head->members != self->size)
        return af_fail(ALLFOLD_ERROR_MISMATCH, "size is %d on rank 0 but %d on rank %d",
                       m->arena->head->members, self->size, self->rank);
    return af_arena_set_names(m->arena, self->name, self->global_ranks);
}

static bool leave_gathering(af_arena_head *head, int stage) {
    int gathering = GATHERING;
    return atomic_compare_exchange_strong(&head->stage, &gathering, stage);
}

/* The door closes before anyone goes on, so that a later start-up of the job cannot reach it. */
static allfold_status gather(af_meeting *m) {
    af_arena_head *head = m->arena->head;
    af_waiter waiter = af_waiter_make(true);
    int guests = -1;
    for (int rank = 0; rank < m->identity.size; rank++)
        guests += is_expected(m, rank);
    AF_TRY(af_door_open(&m->door, m->identity.job));
    for (int served = 0, present = 1; af_observe(&head->stage) == GATHERING;) {
        AF_TRY(af_door_serve(&m->door, af_get_fd(&m->arena->file), &served));
        while (present < m->identity.size && !is_absent(m, present))
            present++;
        if (present == m->identity.size) {
            af_descriptor_close(&m->door);
            leave_gathering(head, COMPLETE);
            af_bell_ring(&head->outcome);
            break;
        }
        AF_TRY(look_for_trouble(m));
        if (served < guests)
            wait_for_input(&m->door);
        else
            af_wait(&waiter, &head->arrival);
    }
    return ALLFOLD_OK;
}

static allfold_status attend(af_meeting *m) {
    af_arena_head *head = m->arena->head;
    AF_TRY(af_arena_enter(m->arena, m->identity.rank));
    af_bell_ring(&head->arrival);
    if (is_leader(m))
        AF_TRY(gather(m));
    af_waiter waiter = af_waiter_make(true);
    for (int stage; (stage = af_observe(&head->stage)) != COMPLETE;) {
        if (stage == FAILED)
            return af_error_raise(&head->failure);
        if (af_doze(&waiter, &head->outcome))
            AF_TRY(look_for_trouble(m));
    }
    return ALLFOLD_OK;
}

static void share_failure(af_meeting *m, allfold_status status) {
    af_arena_head *head = m->arena->head;
    if (!leave_gathering(head, FAILING))
        return;
    if (status == ALLFOLD_ERROR_SYSTEM || status == ALLFOLD_ERROR_MEMORY)
        af_name_rank(get_global_rank(m, m->identity.rank));
    af_error_save(&head->failure, status);
    af_publish(&head->stage, FAILED);
    af_bell_ring(&head->arrival);
    af_bell_ring(&head->outcome);
}

allfold_status af_meet_end(af_meeting *m, allfold_status prepared) {
    allfold_status status = prepared == ALLFOLD_OK ? attend(m) : prepared;
    if (status != ALLFOLD_OK && m->arena) {
        share_failure(m, status);
        /* A peer may have exited because start-up had ended already, with either outcome. */
        const int stage = af_observe(&m->arena->head->stage);
        if (status == ALLFOLD_ERROR_PEER && stage == COMPLETE)
            status = ALLFOLD_OK;
        else if (status == ALLFOLD_ERROR_PEER && stage == FAILED)
            status = af_error_raise(&m->arena->head->failure);
    }
    af_descriptor_close(&m->door);
    atomic_store(&joining, 0);
    return status;
}
