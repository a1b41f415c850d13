#include "exec/request.h"

#include "base/simulation.h"
#include "exec/staged_message.h"
#include "exec/stall.h"

/* A wait that more than one bell can end sleeps no longer than this. */
constexpr int64_t short_slice = AF_MILLISECOND;

/* Counts change only under the lock, so they need no atomic addition. */
static void count_up(_Atomic int *count, int change) {
    af_publish(count, af_peek(count) + change);
}

static void release_staged_message(allfold_request *request) {
    if (AF_UNLIKELY(request->is_message && request->staged)) {
        af_release_staged_message(request->comm, request->staged);
        request->staged = nullptr;
    }
}

static void end(allfold_request *request, allfold_status status) {
    allfold_comm *comm = request->comm;
    request->status = status;
    release_staged_message(request);
    if (status == ALLFOLD_OK && request->on_success)
        request->on_success(request->success_context);
    count_up(&comm->pending, -1);
    if (!request->is_message) {
        af_course_close(&request->course);
        af_count_call(&comm->roster, request->course.kind);
        TAILQ_REMOVE(&comm->collectives, request, link);
        count_up(&comm->queued, -1);
        if (request->detached) {
            free(request);
            return;
        }
        TAILQ_INSERT_TAIL(&comm->others, request, link);
    }
    af_publish(&request->ended, true);
}

static void end_all(allfold_comm *comm) {
    allfold_status status = af_roster_failure(&comm->roster);
    for (allfold_request *each = TAILQ_FIRST(&comm->collectives), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        end(each, status);
    }
    for (allfold_request *each = TAILQ_FIRST(&comm->others); each; each = TAILQ_NEXT(each, link))
        if (!af_peek(&each->ended))
            end(each, status);
}

static bool advance_first_collective(allfold_comm *comm, bool slept) {
    allfold_request *first = TAILQ_FIRST(&comm->collectives);
    af_progress progress = af_course_advance(&first->course);
    if (progress == AF_BLOCKED && slept) {
        int64_t now = af_now();
        if (!first->stalled_since)
            first->stalled_since = now;
        progress = af_course_patrol(&first->course, now - first->stalled_since);
    }
    if (progress == AF_MOVED)
        first->stalled_since = 0;
    if (progress == AF_ENDED)
        end(first, first->course.status);
    return progress != AF_BLOCKED;
}

static bool advance(allfold_comm *comm, bool slept) {
    bool moved = af_mail_advance(&comm->mail);
    if (AF_UNLIKELY(!TAILQ_EMPTY(&comm->staged_messages)) && !af_roster_failed(&comm->roster))
        moved |= af_advance_staged_messages(comm);
    if (!TAILQ_EMPTY(&comm->collectives) && !af_roster_failed(&comm->roster))
        moved |= advance_first_collective(comm, slept);
    if (af_roster_failed(&comm->roster) && af_peek(&comm->pending)) {
        end_all(comm);
        moved = true;
    }
    return moved;
}

static bool awaits_device(const allfold_comm *comm) {
    const allfold_request *first = TAILQ_FIRST(&comm->collectives);
    return (first && af_course_awaits_device(&first->course)) ||
           !TAILQ_EMPTY(&comm->staged_messages);
}

static af_bell *bell_for(allfold_comm *comm, bool messages) {
    allfold_request *first = TAILQ_FIRST(&comm->collectives);
    return first && !messages ? af_course_bell(&first->course) : af_mail_bell(&comm->mail);
}

bool af_request_serve(allfold_comm *comm, bool slept, af_bell **bell) {
    bool moved = advance(comm, slept);
    *bell = bell_for(comm, false);
    return moved;
}

/* ---- Starting ------------------------------------------------------------------------------ */

static void enter(allfold_request *request, allfold_comm *comm, bool is_message, bool detached) {
    request->comm = comm;
    atomic_init(&request->ended, false);
    request->is_message = is_message;
    request->detached = detached;
    request->blocking = false;
    request->polled = 0;
    request->on_success = nullptr;
    TAILQ_INSERT_TAIL(is_message ? &comm->others : &comm->collectives, request, link);
    count_up(&comm->pending, 1);
    if (!is_message)
        count_up(&comm->queued, 1);
}

void af_request_collective(allfold_request *request, allfold_comm *comm, const af_job *job,
                           bool detached) {
    af_course_begin(&request->course, comm, job, 0, 1);
    request->stalled_since = 0;
    pthread_mutex_lock(&comm->lock);
    enter(request, comm, false, detached);
    advance(comm, false);
    pthread_mutex_unlock(&comm->lock);
}

static allfold_request *get_request(af_letter *letter) {
    return (void *)((char *)letter - offsetof(allfold_request, letter));
}

static void delivered(af_letter *letter) {
    allfold_request *request = get_request(letter);
    if (request->receipt)
        *request->receipt = (allfold_receipt){letter->peer, letter->tag,
                                              letter->bytes / af_types[letter->type].size};
    end(request, ALLFOLD_OK);
}

static void queue_copy_to_device(af_letter *letter) {
    af_queue_staged_message(get_request(letter)->comm, get_request(letter)->staged);
}

static allfold_status begin_staged_message(allfold_request *request, const allfold_call *call) {
    if (!(request->staged = af_allocate(1, sizeof *request->staged)))
        return ALLFOLD_ERROR_MEMORY;
    request->staged->delivered = delivered;
    if (!request->letter.is_send)
        request->letter.delivered = queue_copy_to_device;
    return af_begin_staged_message(request->comm, request->staged, &request->letter, call->streams);
}

/* Returns with the lock held. */
static void begin_message(allfold_request *request, allfold_comm *comm, const allfold_call *call) {
    const bool is_send = call->kind == ALLFOLD_SEND;
    request->letter = (af_letter){.is_send = is_send,
                                  .type = call->type,
                                  .peer = call->peer,
                                  .tag = call->tag,
                                  .buffer = is_send ? (char *)call->in : call->out,
                                  .bytes = call->count * af_types[call->type].size,
                                  .delivered = delivered};
    request->receipt = is_send ? nullptr : call->receipt;
    request->staged = nullptr;
    pthread_mutex_lock(&comm->lock);
    enter(request, comm, true, false);
    if (AF_UNLIKELY(call->streams || (is_send && !TAILQ_EMPTY(&comm->staged_messages))))
        af_mail_fail_on(&comm->mail, begin_staged_message(request, call));
    else
        af_mail_begin(&comm->mail, &request->letter);
}

void af_request_message(allfold_request *request, allfold_comm *comm, const allfold_call *call) {
    begin_message(request, comm, call);
    pthread_mutex_unlock(&comm->lock);
}

/* ---- Waiting ------------------------------------------------------------------------------- */

/* A message is looked after only while a caller asks for it: a receive may stay posted for days. */
static void patrol_message(allfold_request *request, int64_t stalled) {
    allfold_comm *comm = request->comm;
    if (!request->is_message || af_peek(&request->ended))
        return;
    if (request->staged && request->staged->is_queued)
        af_mail_fail_on(&comm->mail,
                        af_check_stream_wait(&comm->roster, stalled, comm->settings.timeout));
    else
        af_mail_patrol(&comm->mail, &request->letter, stalled, comm->settings.timeout);
}

/* Without this mark, the service thread would take turns with the caller for nothing. */
static void drive(allfold_request *const *requests, int count, int change) {
    const allfold_comm *last = nullptr;
    for (int i = 0; i < count; i++) {
        if (requests[i] && requests[i]->comm != last) {
            last = requests[i]->comm;
            atomic_fetch_add(&requests[i]->comm->drivers, change);
        }
    }
}

static int find_ended(allfold_request *const *requests, int count) {
    for (int i = 0; i < count; i++)
        if (requests[i] && af_observe(&requests[i]->ended))
            return i;
    return -1;
}

/* One round over the requests' communicators. Returns nullptr if anything happened, else a bell. */
static af_bell *round_of(allfold_request *const *requests, int count, af_waiter *waiter,
                         bool slept) {
    const allfold_comm *last = nullptr;
    af_bell *bell = nullptr;
    bool moved = false;
    for (int i = 0; i < count; i++) {
        if (!requests[i] || (last && requests[i]->comm == last && !slept))
            continue;
        allfold_comm *comm = requests[i]->comm;
        pthread_mutex_lock(&comm->lock);
        moved |= advance(comm, slept);
        if (slept && !moved)
            patrol_message(requests[i], af_waited(waiter));
        moved |= af_roster_failed(&comm->roster);
        if (bell || af_peek(&comm->pending) > 1)
            waiter->longest_slice = short_slice;
        if (awaits_device(comm))
            waiter->longest_slice = AF_DEVICE_SLICE;
        bell = bell_for(comm, requests[i]->is_message);
        pthread_mutex_unlock(&comm->lock);
        last = comm;
    }
    return moved ? nullptr : bell;
}

/* A wait that a rank of another job could end is no part of a deadlock. */
static void note_stall(af_vigil *vigil, allfold_request *const *requests, int count,
                       int64_t stalled) {
    const allfold_request *first = requests[0];
    allfold_comm *comm = first->comm;
    for (int i = 1; i < count; i++)
        if (requests[i] && requests[i]->comm->roster.arena != comm->roster.arena)
            return;
    pthread_mutex_lock(&comm->lock);
    const allfold_status status =
        af_peek(&first->ended) || awaits_device(comm)
            ? ALLFOLD_OK
            : af_note_stall(vigil, comm, first->is_message ? &first->letter : nullptr,
                            first->blocking, stalled);
    if (status != ALLFOLD_OK)
        af_roster_fail(&comm->roster, status);
    pthread_mutex_unlock(&comm->lock);
}

static void heed_interrupt(af_roster *roster) {
    const allfold_status status = af_check_interrupt(af_get_own_global_rank(roster));
    if (status != ALLFOLD_OK)
        af_roster_fail(roster, status);
}

/* Until a request has ended or, if `queued` is given, until that is zero. */
static void wait_for(allfold_request *const *requests, int count, const _Atomic int *queued,
                     bool has_spun) {
    int first = 0;
    while (!requests[first])
        first++;
    const bool crowded = requests[first]->comm->settings.crowded;
    af_waiter waiter = af_waiter_make(crowded);
    waiter.spins = has_spun ? 0 : waiter.spins;
    af_vigil vigil;
    vigil.arena = nullptr;
    drive(requests, count, 1);
    for (bool slept = false; queued ? af_observe(queued) : find_ended(requests, count) < 0;) {
        af_bell *bell = round_of(requests, count, &waiter, slept);
        if (!bell) {
            af_vigil_end(&vigil);
            waiter = af_waiter_make(crowded);
        } else if (slept) {
            heed_interrupt(&requests[first]->comm->roster);
            note_stall(&vigil, requests + first, count - first, af_waited(&waiter));
        }
        slept = bell && af_wait(&waiter, bell);
    }
    af_vigil_end(&vigil);
    drive(requests, count, -1);
}

int af_request_wait(allfold_request *const *requests, int count) {
    if (find_ended(requests, count) < 0)
        wait_for(requests, count, nullptr, false);
    return find_ended(requests, count);
}

void af_request_drain(allfold_comm *comm) {
    allfold_request stand_in = {.comm = comm, .blocking = true};
    wait_for(&(allfold_request *){&stand_in}, 1, &comm->queued, false);
}

/* Keeps the lock while it spins: taking it in each round would double a short message's time. */
static allfold_status finish_and_unlock(allfold_request *request) {
    allfold_comm *comm = request->comm;
    af_waiter waiter = af_waiter_make(comm->settings.crowded);
    while (!af_peek(&request->ended)) {
        if (advance(comm, false)) {
            waiter = af_waiter_make(comm->settings.crowded);
        } else if (!af_spin(&waiter)) {
            pthread_mutex_unlock(&comm->lock);
            wait_for(&request, 1, nullptr, true);
            pthread_mutex_lock(&comm->lock);
        }
    }
    TAILQ_REMOVE(&comm->others, request, link);
    pthread_mutex_unlock(&comm->lock);
    return request->status == ALLFOLD_OK ? ALLFOLD_OK : af_roster_failure(&comm->roster);
}

allfold_status af_request_finish(allfold_request *request) {
    pthread_mutex_lock(&request->comm->lock);
    return finish_and_unlock(request);
}

allfold_status af_request_run_message(allfold_comm *comm, const allfold_call *call) {
    allfold_request request;
    begin_message(&request, comm, call);
    request.blocking = true;
    return finish_and_unlock(&request);
}

void af_request_poll(allfold_request *request) {
    allfold_comm *comm = request->comm;
    if (af_observe(&request->ended))
        return;
    pthread_mutex_lock(&comm->lock);
    int rounds = 2 * AF_CELLS;
    while (rounds-- && !af_peek(&request->ended) && advance(comm, false)) {
    }
    int64_t now = af_now();
    if (now - request->polled > short_slice && !advance(comm, true)) {
        patrol_message(request, 0);
        request->polled = now;
    }
    pthread_mutex_unlock(&comm->lock);
    if (af_own_actor && !af_peek(&request->ended) && !af_idle_hook()) /* or no time would pass */
        af_pause(100 * AF_MICROSECOND);
}

void af_request_abandon(allfold_comm *comm) {
    bool depended_on = false;
    for (allfold_request *each = TAILQ_FIRST(&comm->collectives); each;
         each = TAILQ_NEXT(each, link)) {
        depended_on |= !each->detached;
        af_course_close(&each->course);
    }
    for (allfold_request *each = TAILQ_FIRST(&comm->others); each; each = TAILQ_NEXT(each, link))
        depended_on |= !af_peek(&each->ended) && each->letter.next != 0;
    if (depended_on)
        af_roster_fail(&comm->roster,
                       af_fail(ALLFOLD_ERROR_PEER,
                               "rank %d destroyed its communicator with a call in flight",
                               af_get_own_global_rank(&comm->roster)));
    TAILQ_CONCAT(&comm->others, &comm->collectives, link);
    for (allfold_request *each = TAILQ_FIRST(&comm->others), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        release_staged_message(each);
        free(each);
    }
}
