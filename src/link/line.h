/* A communicator's standing with the porter: its connections, and what is known of its ranks on
 * other hosts. Connections are made when they are first asked for. */
#pragma once

#include "join/layout.h"
#include "link/porter.h"
#include "link/roster.h"

enum { AF_FIRST_LINE = 1 }; /* the id of the one from start-up */

typedef struct af_line {
    /* The caller sets these before opening it. */
    uint64_t id; /* odd, and the same on all ranks */
    const af_layout *layout;
    const int *members; /* by rank */
    af_bell *bells[2];  /* of collectives, and of messages */
    int rank;
    const af_roster *roster; /* for the rank and call numbers of messages */

    _Atomic int mail_source_count;
    int *mail_sources;                     /* the ranks that have an AF_FOR_MAIL_IN */
    _Atomic(af_connection *) *connections; /* by purpose, then by rank */
    _Atomic uint8_t *called;               /* by rank, a bit for each purpose */
    _Atomic int64_t *lost_since;           /* by rank */
    af_porter *porter;

    _Atomic uint64_t started, finished; /* collective calls */
    _Atomic int64_t patrolled; /* when the last one last woke from a sleep, still blocked */
    _Atomic uint64_t doomed;   /* the first call that cannot succeed */
    _Atomic int first_death;   /* the first rank that is known to have died, plus one */
    _Atomic int report_count;
    _Atomic uint8_t kind;    /* of the last call */
    _Atomic bool has_failed; /* on some rank */

    /* The rest needs the porter's lock. */
    bool shrinks, has_heard_of_heirs; /* these, `promised` and `heirs`: see succession.h */
    af_purpose asked_for;             /* the last question; answers to others are stale */
    uint64_t asked_ballot, promised;
    af_rank_set heirs;
    af_report *reports;
    af_bulletin doom, failure;
    void (*chore)(void *context);
    void *chore_context;
    LIST_ENTRY(af_line) link;
} af_line;

allfold_status af_line_open(af_line *line, af_porter *porter);

/* Does nothing to one that is not open. */
void af_line_close(af_line *line);

/* Has the porter call `chore`, or nullptr, every few milliseconds. */
void af_line_set_chore(af_line *line, void (*chore)(void *context), void *context);

/* Asks the porter for a connection, once. */
allfold_status af_line_call(af_line *line, af_purpose purpose, int peer);

/* nullptr until there is an outcome. */
static inline af_connection *af_line_connection(const af_line *line, af_purpose purpose, int peer) {
    return af_observe(&line->connections[purpose * line->layout->size + peer]);
}

/* If someone may sleep on `bell`, has it rung when `fd` is ready for `events` of epoll. `ticket`
 * belongs to the descriptor, starts zeroed, and saves asking twice for one sleep. */
void af_line_watch(const af_line *line, const af_bell *bell, int fd, uint32_t events,
                   uint64_t *ticket);

/* ---- Trouble. Messages start with `doing`. ------------------------------------------------- */

/* Tells all ranks that this one has failed. */
void af_line_announce(af_line *line, const af_error *failure);

/* The reason, if `doomed` or `has_failed` says that there is one. */
AF_COLD allfold_status af_line_doom_reason(af_line *line, const char *doing);
AF_COLD allfold_status af_line_failure(af_line *line);

/* An error if news has come that `peer` is gone. */
allfold_status af_line_check_departure(const af_line *line, int peer, const char *doing);

/* Also if it has closed the line. This may ask for a connection, to see when that ends. */
allfold_status af_line_check_peer(af_line *line, int peer, const char *doing);

/* For a connection that has ended with `error`, or with 0 at the end of its data. It succeeds for a
 * short while, in which news of the real cause may come. */
allfold_status af_line_check_loss(af_line *line, int peer, int error, const char *doing);

static inline af_departure af_line_departure(const af_line *line, int peer) {
    return af_observe(&line->porter->news.departures[line->members[peer]]);
}

static inline bool af_line_is_cut_off(const af_line *line, int peer) {
    return af_line_departure(line, peer) == AF_IS_CUT_OFF;
}

/* Puts a question to `peer`: the purpose, ballot and heirs of a petition. */
allfold_status af_line_ask(af_line *line, af_petition question, int peer);
af_report af_line_report(af_line *line, int peer);

/* ---- For the porter, which holds its lock. A line may be nullptr. -----------------------------
 */

af_line *af_line_find(af_porter *porter, uint64_t id);
void af_line_ring(af_line *line);
af_report af_line_answer(const af_line *line, const af_petition *petition);
void af_line_deliver(af_line *line, af_connection *connection);
void af_line_doom(af_line *line, const af_bulletin *bulletin);

void af_lines_ring(af_porter *porter);
void af_lines_depart(af_porter *porter, int member, af_departure how);

/* With `status` and this thread's message. */
void af_lines_fail(af_porter *porter, allfold_status status);
