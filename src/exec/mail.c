/* A message that fits in a cell goes at once. A longer one waits for its receive:
 *
 *     WHOLE                      the message
 *     ASK -> GO -> PIECE...      through the receiver's inbox
 *     ASK -> TAKEN               the receiver copied it from memory that the sender lends
 *
 * An envelope's id is the address of a letter in the process that first sent that id. One that
 * comes from another host counts only if that letter is waiting for it. An ASK's data is the place
 * of the sender's buffer, or 0.
 */
#include "exec/mail.h"

#include <string.h>

#include "base/copy.h"
#include "fold/types.h"
#include "join/heap.h"

allfold_status af_mail_open(af_mail *mail, af_roster *roster, af_inbox *inboxes) {
    *mail = (af_mail){.roster = roster, .inboxes = inboxes};
    af_matcher_open(&mail->matcher);
    af_index_open(&mail->abroad);
    mail->queues = af_allocate(roster->size, sizeof *mail->queues + sizeof *mail->busy);
    if (!mail->queues)
        return ALLFOLD_ERROR_MEMORY;
    mail->busy = (int *)(mail->queues + roster->size);
    for (int peer = 0; peer < roster->size; peer++)
        TAILQ_INIT(&mail->queues[peer]);
    return roster->line ? af_courier_open(&mail->courier, roster->line) : ALLFOLD_OK;
}

void af_mail_close(af_mail *mail) {
    af_matcher_close(&mail->matcher);
    af_index_close(&mail->abroad);
    free(mail->queues);
    af_view_close(&mail->view);
    af_courier_close(&mail->courier);
}

static af_letter *letter_of(uint64_t id) {
    return (af_letter *)(uintptr_t)id; /* NOLINT(performance-no-int-to-ptr) */
}

/* ---- Posting ------------------------------------------------------------------------------- */

static void enqueue(af_mail *mail, af_letter *letter, int next) {
    letter->next = next;
    if (TAILQ_EMPTY(&mail->queues[letter->peer]))
        mail->busy[mail->busy_count++] = letter->peer;
    TAILQ_INSERT_TAIL(&mail->queues[letter->peer], letter, link);
}

/* What a letter has to post next. */
typedef struct parcel {
    af_envelope envelope;
    uint64_t word;
    const void *data;
} parcel;

static void wrap(const af_mail *mail, const af_letter *letter, bool abroad, parcel *p) {
    *p = (parcel){
        {letter->next, letter->type, mail->roster->rank, letter->tag, letter->bytes, letter->twin},
        (uintptr_t)letter,
        &p->word};
    if (letter->next == AF_ASK) {
        p->envelope.id = p->word;
        p->word = abroad ? 0 : af_heap_locate(mail->roster->arena, letter->buffer, letter->bytes);
    } else if (letter->is_send && letter->bytes) {
        p->envelope.bytes =
            af_min(letter->bytes - letter->moved, abroad ? AF_PARCEL_BYTES : AF_CELL_BYTES);
        p->data = letter->buffer + letter->moved;
    }
}

static bool post_in_cell(af_inbox *inbox, const parcel *p) {
    const size_t bytes = af_envelope_data_bytes(&p->envelope);
    uint64_t ticket;
    af_cell *cell = af_inbox_claim(inbox, &ticket);
    if (!cell)
        return false;
    af_copy(af_cell_data(cell, bytes), p->data, bytes);
    cell->envelope = p->envelope;
    af_inbox_post(inbox, cell, ticket);
    return true;
}

static allfold_status post_to(af_mail *mail, int peer, bool *moved) {
    const bool abroad = af_is_abroad(mail, peer);
    af_letter *letter;
    for (int i = 0; i < AF_CELLS && (letter = TAILQ_FIRST(&mail->queues[peer])); i++) {
        parcel p;
        wrap(mail, letter, abroad, &p);
        bool sent = !abroad && post_in_cell(af_inbox_of(mail, peer), &p);
        if (abroad)
            AF_TRY(af_courier_send(&mail->courier, peer, &p.envelope, p.data, moved, &sent));
        if (!sent)
            break;
        *moved = true;
        if (letter->next == AF_PIECE && (letter->moved += p.envelope.bytes) < letter->bytes)
            continue;
        TAILQ_REMOVE(&mail->queues[peer], letter, link);
        if (letter->next != AF_ASK && letter->next != AF_GO) {
            letter->delivered(letter);
        } else if (abroad) {
            AF_TRY(af_index_reserve(&mail->abroad, 1));
            af_index_add(&mail->abroad, &letter->posted.item, (uintptr_t)letter);
        }
    }
    return ALLFOLD_OK;
}

static allfold_status post(af_mail *mail, bool *moved) {
    for (int i = mail->busy_count - 1; i >= 0; i--) {
        AF_TRY(post_to(mail, mail->busy[i], moved));
        if (TAILQ_EMPTY(&mail->queues[mail->busy[i]]))
            mail->busy[i] = mail->busy[--mail->busy_count];
    }
    return ALLFOLD_OK;
}

/* ---- Receiving ----------------------------------------------------------------------------- */

static allfold_status copy_from_lender(af_mail *mail, af_letter *receive, af_place place) {
    af_roster *roster = mail->roster;
    AF_TRY(af_view_update(&mail->view, roster->arena));
    af_visit_begin(roster);
    bool lent = af_roster_is_active(roster, receive->peer);
    if (lent)
        af_copy(receive->buffer, af_view_at(&mail->view, place), receive->bytes);
    af_visit_end(roster);
    if (!lent || !af_roster_is_active(roster, receive->peer))
        return af_roster_blame(roster, receive->peer, "receive");
    enqueue(mail, receive, AF_TAKEN);
    return ALLFOLD_OK;
}

static allfold_status take_message(af_mail *mail, af_letter *receive, const af_envelope *envelope,
                                   const char *data) {
    const size_t size = af_types[envelope->type].size;
    if (envelope->type != receive->type || envelope->bytes > receive->bytes)
        return af_fail(ALLFOLD_ERROR_MISMATCH,
                       "receive with tag %d: rank %d sent a count of %zu and type %s, but rank %d "
                       "takes up to %zu of type %s",
                       envelope->tag, af_get_global_rank(mail->roster, envelope->source),
                       (size_t)envelope->bytes / size, af_types[envelope->type].name,
                       af_get_own_global_rank(mail->roster),
                       receive->bytes / af_types[receive->type].size, af_types[receive->type].name);
    receive->peer = envelope->source;
    receive->tag = envelope->tag;
    receive->bytes = envelope->bytes;
    receive->twin = envelope->id;
    if (envelope->purpose == AF_WHOLE) {
        if (envelope->bytes)
            af_copy(receive->buffer, data, envelope->bytes);
        receive->delivered(receive);
        return ALLFOLD_OK;
    }
    af_place place;
    memcpy(&place, data, sizeof place);
    if (place && !af_is_abroad(mail, receive->peer))
        return copy_from_lender(mail, receive, place);
    enqueue(mail, receive, AF_GO);
    return ALLFOLD_OK;
}

static allfold_status find_receive(af_mail *mail, const af_envelope *envelope, const char *data) {
    af_posted *posted;
    AF_TRY(af_match_message(&mail->matcher, envelope, data, &posted));
    return posted ? take_message(mail, (af_letter *)posted, envelope, data) : ALLFOLD_OK;
}

static bool is_for_new_receive(const af_envelope *envelope) {
    return envelope->purpose == AF_WHOLE || envelope->purpose == AF_ASK;
}

static allfold_status open_envelope(af_mail *mail, const af_envelope *envelope, const char *data) {
    if (is_for_new_receive(envelope))
        return find_receive(mail, envelope, data);
    af_letter *letter = letter_of(envelope->id);
    if (envelope->purpose == AF_GO) {
        memcpy(&letter->twin, data, sizeof letter->twin);
        enqueue(mail, letter, AF_PIECE);
        return ALLFOLD_OK;
    }
    if (envelope->purpose == AF_PIECE) {
        af_copy(letter->buffer + letter->moved, data, envelope->bytes);
        letter->moved += envelope->bytes;
    }
    if (envelope->purpose == AF_TAKEN || letter->moved == letter->bytes)
        letter->delivered(letter);
    return ALLFOLD_OK;
}

static allfold_status read_inbox(af_mail *mail, bool *moved) {
    af_cell *cell = af_inbox_oldest(af_own_inbox(mail));
    if (!cell)
        return ALLFOLD_OK;
    const af_envelope envelope = cell->envelope;
    allfold_status status =
        open_envelope(mail, &envelope, af_cell_data(cell, af_envelope_data_bytes(&envelope)));
    af_inbox_release(af_own_inbox(mail));
    mail->jammed_since = 0;
    *moved = true;
    return status;
}

static allfold_status vouch_for(af_mail *mail, const af_envelope *e) {
    af_letter *letter = (af_letter *)af_index_find(&mail->abroad, e->id);
    if (!letter || letter->peer != e->source || letter->is_send != (e->purpose == AF_GO) ||
        (!letter->is_send && e->bytes > letter->bytes - letter->moved))
        return af_fail(ALLFOLD_ERROR_MISMATCH, "rank %d sent rank %d a piece of no message",
                       af_get_global_rank(mail->roster, e->source),
                       af_get_own_global_rank(mail->roster));
    if (letter->is_send || e->bytes == letter->bytes - letter->moved)
        af_index_remove(&mail->abroad, &letter->posted.item);
    return ALLFOLD_OK;
}

static allfold_status read_courier(af_mail *mail, bool *moved) {
    af_envelope envelope;
    const char *data;
    AF_TRY(af_courier_receive(&mail->courier, &envelope, &data, moved));
    if (!data)
        return ALLFOLD_OK;
    *moved = true;
    if (!is_for_new_receive(&envelope))
        AF_TRY(vouch_for(mail, &envelope));
    return open_envelope(mail, &envelope, data);
}

/* One envelope at a time: the caller may be about to ask for the next, which then needs no copy. */
bool af_mail_advance(af_mail *mail) {
    if (af_roster_failed(mail->roster))
        return false;
    bool moved = false;
    allfold_status status = read_inbox(mail, &moved);
    if (status == ALLFOLD_OK && mail->roster->line)
        status = read_courier(mail, &moved);
    af_mail_fail_on(mail, status == ALLFOLD_OK ? post(mail, &moved) : status);
    return moved || status != ALLFOLD_OK;
}

static allfold_status begin(af_mail *mail, af_letter *letter) {
    if (letter->is_send) {
        if (af_is_abroad(mail, letter->peer))
            AF_TRY(af_line_check_departure(mail->roster->line, letter->peer, "send"));
        else if (!af_roster_is_active(mail->roster, letter->peer))
            return af_roster_blame(mail->roster, letter->peer, "send");
        enqueue(mail, letter, letter->bytes <= AF_CELL_BYTES ? AF_WHOLE : AF_ASK);
        return ALLFOLD_OK;
    }
    af_early *early;
    AF_TRY(af_match_receive(&mail->matcher, &letter->posted, letter->peer, letter->tag, &early));
    if (!early)
        return ALLFOLD_OK;
    const allfold_status status = take_message(mail, letter, &early->envelope, early->data);
    free(early);
    return status;
}

void af_mail_begin(af_mail *mail, af_letter *letter) {
    if (!af_roster_failed(mail->roster))
        af_mail_fail_on(mail, begin(mail, letter));
    if (!af_roster_failed(mail->roster))
        af_mail_fail_on(mail, post(mail, &(bool){false}));
}

af_bell *af_mail_bell(const af_mail *mail) {
    if (mail->busy_count && !af_is_abroad(mail, mail->busy[0]))
        return &af_inbox_of(mail, mail->busy[0])->room;
    return &af_own_inbox(mail)->mail;
}
