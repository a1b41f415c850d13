#include "link/line.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

/* A rank that fails tells why through the porters, and then often exits. The end of its connections
 * can overtake that news. */
constexpr int64_t grace = 250 * AF_MILLISECOND;

/* With a margin for a busy machine. */
constexpr int64_t longest_sleep = 500 * AF_MILLISECOND;

allfold_status af_line_open(af_line *l, af_porter *porter) {
    const size_t size = l->layout->size;
    l->connections =
        af_allocate(size, AF_LINE_PURPOSES * sizeof(af_connection *) + sizeof *l->lost_since +
                              sizeof *l->reports + sizeof(int) + sizeof *l->called);
    if (!l->connections)
        return ALLFOLD_ERROR_MEMORY;
    l->lost_since = (_Atomic int64_t *)(l->connections + AF_LINE_PURPOSES * size);
    l->reports = (af_report *)(l->lost_since + size);
    l->mail_sources = (int *)(l->reports + size);
    l->called = (_Atomic uint8_t *)(l->mail_sources + size);
    atomic_init(&l->doomed, UINT64_MAX);
    l->porter = af_porter_retain(porter);
    pthread_mutex_lock(&porter->lock);
    LIST_INSERT_HEAD(&porter->lines, l, link);
    for (const af_bulletin *b = porter->news.recent;
         b < porter->news.recent + AF_LENGTH(porter->news.recent); b++)
        af_line_doom(b->line == l->id ? l : nullptr, b);
    af_porter_resume(porter);
    pthread_mutex_unlock(&porter->lock);
    return ALLFOLD_OK;
}

/* Nothing else travels against the messages, so a byte tells the sender that this is no death. */
void af_line_close(af_line *l) {
    if (!l->porter)
        return;
    pthread_mutex_lock(&l->porter->lock);
    LIST_REMOVE(l, link);
    af_porter_resume(l->porter);
    pthread_mutex_unlock(&l->porter->lock);
    for (int i = 0; i < l->mail_source_count; i++) {
        af_stream *stream = af_line_connection(l, AF_FOR_MAIL_IN, l->mail_sources[i])->stream;
        stream->kind->write(stream, &(struct iovec){"", 1}, 1);
    }
    af_porter_release(l->porter);
    for (int i = 0; i < AF_LINE_PURPOSES * l->layout->size; i++)
        af_connection_free(l->connections[i]);
    free(l->connections);
}

void af_line_set_chore(af_line *l, void (*chore)(void *context), void *context) {
    pthread_mutex_lock(&l->porter->lock);
    l->chore = chore;
    l->chore_context = context;
    pthread_mutex_unlock(&l->porter->lock);
}

allfold_status af_line_ask(af_line *l, af_petition question, int peer) {
    question.line = l->id;
    question.from = l->members[l->rank];
    question.to = l->members[peer];
    question.rank = l->rank;
    pthread_mutex_lock(&l->porter->lock);
    if (question.purpose >= AF_FOR_REPORT) {
        l->reports[peer] = (af_report){};
        l->asked_for = question.purpose;
        l->asked_ballot = question.ballot;
    }
    allfold_status status = af_porter_call(l->porter, &question, peer);
    pthread_mutex_unlock(&l->porter->lock);
    return status;
}

af_report af_line_report(af_line *l, int peer) {
    pthread_mutex_lock(&l->porter->lock);
    const af_report report = l->reports[peer];
    pthread_mutex_unlock(&l->porter->lock);
    return report;
}

allfold_status af_line_call(af_line *l, af_purpose purpose, int peer) {
    if (af_peek(&l->called[peer]) >> purpose & 1 ||
        atomic_fetch_or(&l->called[peer], 1 << purpose) >> purpose & 1)
        return ALLFOLD_OK;
    return af_line_ask(l, (af_petition){.purpose = purpose}, peer);
}

/* If this fails, the sleeper's slices still end. */
void af_line_watch(const af_line *l, const af_bell *bell, int fd, uint32_t events,
                   uint64_t *ticket) {
    const uint64_t wanted = (uint64_t)events << 32 | af_peek(bell);
    if (!(wanted & 1) || wanted == *ticket)
        return;
    struct epoll_event event = {events | EPOLLONESHOT, .data.u64 = l->id};
    epoll_ctl(af_get_fd(&l->porter->events), *ticket ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd, &event);
    *ticket = wanted;
}

/* ---- Trouble ------------------------------------------------------------------------------- */

static void announce(af_line *l, af_topic topic, uint64_t sequence, allfold_status status,
                     const char *message) {
    af_bulletin bulletin = {topic, status, .line = l->id, .sequence = sequence};
    bulletin.length = strnlen(message, sizeof bulletin.message - 1);
    memcpy(bulletin.message, message, bulletin.length);
    af_news_announce(l->porter, &bulletin);
}

void af_line_announce(af_line *l, const af_error *failure) {
    pthread_mutex_lock(&l->porter->lock);
    announce(l, AF_FAILURE, af_observe(&l->finished) + 1, failure->status, failure->message);
    pthread_mutex_unlock(&l->porter->lock);
}

static allfold_status raise_bulletin(af_line *l, const af_bulletin *b, const char *doing) {
    pthread_mutex_lock(&l->porter->lock);
    allfold_status status = b->topic == AF_FAILURE
                                ? af_fail(b->detail, "%s", b->message)
                                : af_fail(b->detail, "%s: %s", doing, b->message);
    pthread_mutex_unlock(&l->porter->lock);
    return status;
}

allfold_status af_line_doom_reason(af_line *l, const char *doing) {
    return raise_bulletin(l, &l->doom, doing);
}

allfold_status af_line_failure(af_line *l) {
    return raise_bulletin(l, &l->failure, "");
}

static af_address_text address_of(const af_line *l, int rank) {
    return af_address_name(&l->porter->job->addresses[l->members[rank]]);
}

static void describe_departure(const af_line *l, int peer, af_departure how) {
    const int global_rank = af_get_global_rank(l->roster, peer);
    if (how == AF_IS_CUT_OFF)
        af_set_message("rank %d at %s cannot be reached", global_rank, address_of(l, peer).text);
    else
        af_set_message("rank %d has %s", global_rank,
                       how == AF_LEAVES ? "destroyed its communicator" : "died or exited");
}

/* A peer may have gone because it heard of another's death, and its news may have been lost. */
static void name_first_death(const af_line *l, int peer) {
    const int first = af_observe(&l->first_death) - 1;
    if (first >= 0 && first != peer)
        af_set_message("%s; before that, rank %d has died or exited", allfold_last_error(),
                       af_get_global_rank(l->roster, first));
}

static allfold_status departed(const af_line *l, int peer, af_departure how, const char *doing) {
    describe_departure(l, peer, how);
    name_first_death(l, peer);
    return af_fail(ALLFOLD_ERROR_PEER, "%s: %s", doing, allfold_last_error());
}

static bool is_closed_by_peer(int error) {
    return error == 0 || error == ECONNRESET || error == EPIPE || error == ECONNREFUSED ||
           error == AF_DECLINED;
}

static allfold_status lost(const af_line *l, int peer, int error, const char *doing) {
    if (error == AF_DECLINED)
        return departed(l, peer, AF_LEAVES, doing);
    const char *reason = error == AF_STRANGER         ? "what answers there is not of this job"
                         : error == AF_OTHER_PROTOCOL ? "it speaks another version of the protocol"
                         : error                      ? af_get_error_text(error)
                                                      : "it was closed";
    const int global_rank = af_get_global_rank(l->roster, peer);
    char guess[64] = "";
    if (is_closed_by_peer(error))
        snprintf(guess, sizeof guess, "rank %d has died or exited: ", global_rank);
    af_set_message("%s: %sno connection between rank %d at %s and rank %d at %s: %s", doing, guess,
                   af_get_own_global_rank(l->roster), address_of(l, l->rank).text, global_rank,
                   address_of(l, peer).text, reason);
    name_first_death(l, peer);
    return error == AF_OTHER_PROTOCOL ? ALLFOLD_ERROR_MISMATCH : ALLFOLD_ERROR_PEER;
}

static allfold_status after_grace(af_line *l, int peer, int error, const char *doing) {
    const int64_t now = af_now();
    if (!af_peek(&l->lost_since[peer]))
        af_publish(&l->lost_since[peer], now);
    if (is_closed_by_peer(error) && now - af_peek(&l->lost_since[peer]) < grace)
        return ALLFOLD_OK;
    return lost(l, peer, error, doing);
}

allfold_status af_line_check_departure(const af_line *l, int peer, const char *doing) {
    const af_departure how = af_line_departure(l, peer);
    return how == AF_STAYS ? ALLFOLD_OK : departed(l, peer, how, doing);
}

allfold_status af_line_check_peer(af_line *l, int peer, const char *doing) {
    AF_TRY(af_line_check_departure(l, peer, doing));
    AF_TRY(af_line_call(l, AF_FOR_MAIL_OUT, peer));
    af_connection *c = af_line_connection(l, AF_FOR_MAIL_OUT, peer);
    if (!c)
        return ALLFOLD_OK;
    if (c->error)
        return after_grace(l, peer, c->error, doing);
    if (c->stream->kind->read(c->stream, &(struct iovec){&(char){}, 1}, 1))
        c->dismissed = true;
    if (!c->dismissed && !c->stream->ended)
        return ALLFOLD_OK;
    return after_grace(l, peer, c->dismissed ? AF_DECLINED : c->stream->error, doing);
}

allfold_status af_line_check_loss(af_line *l, int peer, int error, const char *doing) {
    if (is_closed_by_peer(error))
        AF_TRY(af_line_check_peer(l, peer, doing));
    return after_grace(l, peer, error, doing);
}

/* ---- For the porter ------------------------------------------------------------------------ */

af_line *af_line_find(af_porter *porter, uint64_t id) {
    af_line *l = LIST_FIRST(&porter->lines);
    while (l && l->id != id)
        l = LIST_NEXT(l, link);
    return l;
}

/* With a fence, unlike af_bell_ring alone: the next news may be long in coming. */
void af_line_ring(af_line *l) {
    for (size_t i = 0; l && i < AF_LENGTH(l->bells); i++)
        if (atomic_fetch_add(l->bells[i], 0) & 1)
            af_bell_wake(l->bells[i]);
}

void af_lines_ring(af_porter *porter) {
    for (af_line *l = LIST_FIRST(&porter->lines); l; l = LIST_NEXT(l, link))
        af_line_ring(l);
}

static af_purpose slot_of(af_purpose purpose, bool calls) {
    return purpose == AF_FOR_MAIL_OUT && !calls ? AF_FOR_MAIL_IN : purpose;
}

af_report af_line_answer(const af_line *l, const af_petition *petition) {
    const uint32_t peer = petition->rank, purpose = petition->purpose;
    if (!l || peer >= (uint32_t)l->layout->size || l->members[peer] != (int)petition->from)
        return (af_report){};
    const bool is_free =
        (purpose == AF_FOR_CALLS ? (int)peer < l->rank : purpose == AF_FOR_MAIL_OUT) &&
        !af_line_connection(l, slot_of(purpose, false), (int)peer);
    const uint64_t started = af_observe(&l->started);
    const bool is_in_call = started > af_peek(&l->finished);
    const bool is_in_numbered_call = is_in_call && af_is_numbered(af_peek(&l->kind));
    return (af_report){.started = started,
                       .granted = is_free || purpose == AF_FOR_REPORT,
                       .kind = af_peek(is_in_numbered_call ? &l->kind : &l->roster->last_kind),
                       .waiting = is_in_call && af_now() - af_peek(&l->patrolled) < longest_sleep,
                       .call_number = af_peek(&l->roster->completed_calls) + is_in_numbered_call};
}

static void take_answer(af_line *l, const af_connection *c) {
    const af_answer *answer = &c->handshake.said.answer;
    if (c->petition.purpose != l->asked_for || c->petition.ballot != l->asked_ballot)
        return;
    l->reports[c->peer] = c->error ? (af_report){} : answer->report;
    l->reports[c->peer].heard = true;
    l->report_count++;
    if (l->reports[c->peer].decided) {
        l->heirs = answer->heirs;
        l->has_heard_of_heirs = true;
    }
}

void af_line_deliver(af_line *l, af_connection *c) {
    const af_purpose slot = slot_of(c->petition.purpose, c->calls);
    if (l && slot >= AF_FOR_REPORT)
        take_answer(l, c);
    if (l && slot == AF_FOR_MAIL_IN && c->error)
        af_lines_fail(l->porter, af_fail(ALLFOLD_ERROR_MEMORY, "cannot allocate a connection"));
    if (!l || slot >= AF_LINE_PURPOSES || (slot == AF_FOR_MAIL_IN && c->error)) {
        af_connection_free(c);
    } else {
        af_publish(&l->connections[slot * l->layout->size + c->peer], c);
        if (slot == AF_FOR_MAIL_IN) {
            l->mail_sources[af_peek(&l->mail_source_count)] = c->peer;
            atomic_fetch_add(&l->mail_source_count, 1);
        }
    }
    af_line_ring(l);
}

void af_line_doom(af_line *l, const af_bulletin *bulletin) {
    if (!l)
        return;
    if (bulletin->sequence < af_peek(&l->doomed)) {
        l->doom = *bulletin;
        af_publish(&l->doomed, bulletin->sequence);
    }
    if (bulletin->topic == AF_FAILURE && !af_peek(&l->has_failed)) {
        l->failure = *bulletin;
        af_publish(&l->has_failed, true);
    }
    af_line_ring(l);
}

/* A rank may finish a call and go, and the call must still succeed here. But it cannot have
 * finished one that this rank has not started. What a rank that is cut off has sent may never
 * arrive. */
void af_lines_depart(af_porter *porter, int member, af_departure how) {
    for (af_line *l = LIST_FIRST(&porter->lines); l; l = LIST_NEXT(l, link)) {
        const uint64_t first = af_observe(how == AF_IS_CUT_OFF ? &l->finished : &l->started) + 1;
        const bool is_first_death = how == AF_DIES && !af_peek(&l->first_death);
        for (int peer = 0;
             (first < af_peek(&l->doomed) || is_first_death) && peer < l->layout->size; peer++) {
            if (l->members[peer] != member || peer == l->rank)
                continue;
            if (is_first_death)
                af_publish(&l->first_death, peer + 1);
            describe_departure(l, peer, how);
            name_first_death(l, peer);
            announce(l, AF_ABSENCE, first, ALLFOLD_ERROR_PEER, allfold_last_error());
        }
        af_line_ring(l);
    }
}

void af_lines_fail(af_porter *porter, allfold_status status) {
    af_error error;
    af_error_save(&error, status);
    for (af_line *l = LIST_FIRST(&porter->lines); l; l = LIST_NEXT(l, link)) {
        af_error_raise(&error);
        af_name_rank(af_get_own_global_rank(l->roster));
        announce(l, AF_FAILURE, af_observe(&l->finished) + 1, status, allfold_last_error());
    }
}
