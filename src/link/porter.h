/* The thread that a process has for each job with a network. It makes and accepts all connections,
 * passes on news of failures (news.h), and rings a communicator's bells when a socket that someone
 * sleeps on is ready. It moves no payload. */
#pragma once

#include "link/news.h"
#include "link/stream.h"

typedef enum af_purpose {
    AF_FOR_CALLS,    /* the collectives of one pair of ranks; the lower rank calls */
    AF_FOR_MAIL_OUT, /* messages, in one direction */
    AF_FOR_MAIL_IN,  /* the same, at the listener */
    AF_LINE_PURPOSES,
    AF_FOR_NEWS = AF_LINE_PURPOSES,
    AF_FOR_REPORT, /* this and the rest want only the answer */
    AF_FOR_STALL,
    AF_FOR_PROMISE,
    AF_FOR_HEIRS
} af_purpose;

/* Why there is no connection, besides the values of errno. */
enum { AF_DECLINED = -1, AF_STRANGER = -2, AF_OTHER_PROTOCOL = -3 };

typedef enum af_connection_state { AF_CONNECTING, AF_SHAKING, AF_BRANCH } af_connection_state;

/* The porter's, until it hands it to a line, open or with an error. */
typedef struct af_connection {
    af_descriptor socket;
    af_stream *stream; /* once a line has it open */
    int error;
    _Atomic bool dismissed; /* the peer has said that it closes the line */
    af_handshake handshake;
    af_petition petition;
    int peer; /* in the line */

    af_connection_state state;
    bool calls;
    int attempts;
    int64_t deadline; /* of one that was accepted */
    af_branch branch;
    TAILQ_ENTRY(af_connection) link;
} af_connection;

TAILQ_HEAD(af_connections, af_connection);

typedef struct af_porter af_porter;

/* Over TCP, or in a simulation. The first two take over the connection, and need the lock. */
typedef struct af_porter_kind {
    allfold_status (*call)(af_porter *porter, af_connection *connection);
    void (*resume)(af_porter *porter, af_connection *held);
    void (*tell_all)(af_porter *porter, const af_bulletin *bulletin);
    void (*leave)(af_porter *porter);
} af_porter_kind;

/* Who the heirs of a line are. */
typedef struct af_will {
    uint64_t line;
    af_rank_set heirs;
} af_will;

struct af_porter {
    const af_porter_kind *kind;
    void *network; /* of a simulation */
    af_assembly *job;
    af_arena *arena;
    _Atomic int references;
    af_descriptor events, alarm;
    pthread_t thread;
    bool started;

    pthread_mutex_t lock; /* guards the rest, and is held for all that the thread does */
    LIST_HEAD(, af_line) lines;
    struct af_connections strangers; /* accepted and not yet proven, oldest first */
    struct af_connections known;     /* the rest that the porter has */
    struct af_connections held;      /* proven, for a line that is about to be opened */
    int stranger_count;
    af_news news;
    af_inquiry inquiry;
    bool inquires;
    af_will wills[8];
    unsigned will_count;
};

/* Each takes over `job`, even if it fails, and gives one reference. The second is for TCP. */
allfold_status af_porter_make(af_porter **porter, af_assembly *job, const af_porter_kind *kind);
allfold_status af_porter_create(af_porter **porter, af_assembly *job);

/* Call once the first line is open, or its peers would be declined. */
allfold_status af_porter_start(af_porter *porter, af_arena *arena);

/* nullptr is allowed. */
af_porter *af_porter_retain(af_porter *porter);
void af_porter_release(af_porter *porter);
void af_connection_free(af_connection *connection);

/* ---- With the lock held -------------------------------------------------------------------- */

/* The outcome goes to the line, the news or the inquest. */
allfold_status af_porter_call(af_porter *porter, const af_petition *petition, int peer);

/* For a petition that is proven. Returns false if it must be held. */
bool af_porter_answer(af_porter *porter, const af_petition *petition, af_answer *answer);

/* Tries those that are held again. Call when a line has been opened or closed. */
void af_porter_resume(af_porter *porter);

/* Over TCP: takes a connection from the porter's lists, and frees it. */
void af_porter_drop(af_porter *porter, af_connection *connection);

/* Over TCP: sets the events of one of the porter's connections. */
bool af_porter_await(af_porter *porter, af_connection *connection, uint32_t events);
