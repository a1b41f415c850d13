/* Tagged messages over the inboxes and the courier. The caller holds the communicator's lock. */
#pragma once

#include "exec/match.h"
#include "link/courier.h"
#include "link/roster.h"
#include "link/signature.h"

/* One send or receive. The caller sets the second group of fields and zeroes the rest. */
typedef struct af_letter {
    af_posted posted; /* in the matcher, or later in `abroad`; first, so that both lead here */

    bool is_send;
    allfold_type type;
    int peer, tag; /* a receive gets the actual ones when it is matched */
    char *buffer;
    size_t bytes;                          /* likewise */
    void (*delivered)(struct af_letter *); /* called when it has succeeded */

    int next;      /* what it has to post, if it is in a peer's queue */
    size_t moved;  /* bytes so far */
    uint64_t twin; /* the other side's id */
    TAILQ_ENTRY(af_letter) link;
} af_letter;

TAILQ_HEAD(af_letters, af_letter);

typedef struct af_mail {
    af_roster *roster;
    af_inbox *inboxes; /* of this host's ranks */
    af_courier courier;
    af_index abroad; /* waiting for a GO or a PIECE from another host */
    af_view view;
    af_matcher matcher;
    struct af_letters *queues; /* for each peer, the letters that have something to post */
    int *busy, busy_count;     /* the peers whose queues are not empty */
    int64_t jammed_since;
} af_mail;

allfold_status af_mail_open(af_mail *mail, af_roster *roster, af_inbox *inboxes);
void af_mail_close(af_mail *mail);

/* An error in any of these fails the communicator. From then on they do nothing, and have forgotten
 * all letters. */
void af_mail_begin(af_mail *mail, af_letter *letter);

/* Never waits. Returns whether anything happened. */
bool af_mail_advance(af_mail *mail);

/* For a letter that is blocked: fails if its peer is gone, or if `stalled` is past the timeout. */
void af_mail_patrol(af_mail *mail, const af_letter *letter, int64_t stalled, int64_t timeout);

/* "receive with tag 5" */
af_call_name af_letter_name(const af_letter *letter);

af_bell *af_mail_bell(const af_mail *mail);

/* ---- For mail.c and mail_patrol.c ---------------------------------------------------------- */

static inline bool af_is_abroad(const af_mail *mail, int rank) {
    const af_line *line = mail->roster->line;
    return line && !af_share_host(line->layout, line->rank, rank);
}

static inline af_inbox *af_inbox_of(const af_mail *mail, int rank) {
    const af_line *line = mail->roster->line;
    return &mail->inboxes[line ? line->layout->seat_of[rank] : rank];
}

static inline af_inbox *af_own_inbox(const af_mail *mail) {
    return af_inbox_of(mail, mail->roster->rank);
}

static inline void af_mail_fail_on(af_mail *mail, allfold_status status) {
    if (status == ALLFOLD_ERROR_MEMORY || status == ALLFOLD_ERROR_SYSTEM ||
        status == ALLFOLD_ERROR_DEVICE)
        af_name_rank(af_get_own_global_rank(mail->roster));
    if (status != ALLFOLD_OK)
        af_roster_fail(mail->roster, status);
}
