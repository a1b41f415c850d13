/* Why a letter that is blocked may never go on. */
#include <stdio.h>

#include "exec/mail.h"
#include "link/line.h"

/* The neighbour whose state dooms the letter, or -1. A rank that merely left matters only to those
 * who wait for it, unless it died with a cell of this inbox in its hands. */
static int find_culprit(const af_mail *mail, const af_letter *letter, bool jammed) {
    const af_roster *roster = mail->roster;
    int culprit = -1;
    for (int rank = 0; rank < roster->size; rank++) {
        if (af_is_abroad(mail, rank) || af_roster_is_active(roster, rank))
            continue;
        int standing = af_observe(&af_roster_entry(roster, rank)->standing);
        if (standing == AF_FAILED)
            return rank;
        if (rank == letter->peer || (jammed && standing == AF_ACTIVE))
            culprit = rank;
    }
    return culprit;
}

static allfold_status check_abroad(af_mail *mail, const af_letter *letter, int rank,
                                   const char *doing) {
    return letter->is_send ? af_line_check_peer(mail->roster->line, rank, doing)
                           : af_courier_check(&mail->courier, rank, doing);
}

/* A receive from any rank is doomed once all others are gone. */
static allfold_status check_everyone(af_mail *mail, const af_letter *letter) {
    const af_roster *roster = mail->roster;
    allfold_status status = ALLFOLD_OK;
    for (int rank = 0; rank < roster->size; rank++) {
        if (rank == roster->rank)
            continue;
        status = af_is_abroad(mail, rank)            ? check_abroad(mail, letter, rank, "receive")
                 : af_roster_is_active(roster, rank) ? ALLFOLD_OK
                                                     : af_roster_blame(roster, rank, "receive");
        if (status != ALLFOLD_ERROR_PEER)
            break;
    }
    return status;
}

static allfold_status check_peers(af_mail *mail, const af_letter *letter, bool jammed,
                                  const char *doing) {
    const int culprit = find_culprit(mail, letter, jammed);
    if (culprit >= 0)
        return af_roster_blame(mail->roster, culprit, doing);
    if (letter->peer == ALLFOLD_ANY)
        return check_everyone(mail, letter);
    return af_is_abroad(mail, letter->peer) ? check_abroad(mail, letter, letter->peer, doing)
                                            : ALLFOLD_OK;
}

static allfold_status patrol(af_mail *mail, const af_letter *letter, int64_t stalled,
                             int64_t timeout) {
    const int64_t longest_fill = 500 * AF_MILLISECOND;
    const char *doing = letter->is_send ? "send" : "receive";
    af_inbox *inbox = af_own_inbox(mail);
    AF_TRY(af_arena_patrol(mail->roster->arena));
    bool jammed = mail->jammed_since && af_now() - mail->jammed_since > longest_fill;
    af_line *line = mail->roster->line;
    allfold_status status = check_peers(mail, letter, jammed, doing);
    if (line && af_observe(&line->has_failed))
        status = af_line_failure(line);

    /* What a rank sent before it went is in the inbox by now, and is read first. */
    bool empty = atomic_load(&inbox->claimed) == af_peek(&inbox->emptied);
    if (!empty && !mail->jammed_since)
        mail->jammed_since = af_now();
    if (status != ALLFOLD_OK && (empty || (jammed && !af_inbox_oldest(inbox))))
        return status;
    if (stalled < timeout)
        return ALLFOLD_OK;

    char peer[32] = "any rank";
    if (letter->peer != ALLFOLD_ANY)
        snprintf(peer, sizeof peer, "rank %d", af_get_global_rank(mail->roster, letter->peer));
    return af_fail(ALLFOLD_ERROR_TIMEOUT, "%s: rank %d timed out after %g s waiting for %s",
                   af_letter_name(letter).text, af_get_own_global_rank(mail->roster),
                   af_seconds(timeout), peer);
}

af_call_name af_letter_name(const af_letter *letter) {
    af_call_name name;
    snprintf(name.text, sizeof name.text,
             letter->tag == ALLFOLD_ANY ? "%s with any tag" : "%s with tag %d",
             letter->is_send ? "send" : "receive", letter->tag);
    return name;
}

void af_mail_patrol(af_mail *mail, const af_letter *letter, int64_t stalled, int64_t timeout) {
    if (!af_roster_failed(mail->roster))
        af_mail_fail_on(mail, patrol(mail, letter, stalled, timeout));
}
