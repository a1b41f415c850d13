/* A route while it is being written. An algorithm follows one part of the tile at a time, and says
 * with whom this rank trades it. The draft knows which subtrees the rank then holds, folds siblings
 * as soon as both are there, and finally joins the legs of neighbouring parts. */
#pragma once

#include "plan/route.h"

enum { AF_EVERYONE = -1 };

/* The hosts [first, first + count), as far as they exist, and as many again from first + twin. */
typedef struct af_hosts {
    int first, count, twin;
} af_hosts;

/* When a transfer starts, and when it is due. */
typedef struct af_span {
    int phase, due;
} af_span;

typedef struct af_list {
    void *items;
    int count, capacity;
} af_list;

typedef struct af_draft {
    const af_layout *layout;
    af_itinerary itinerary;
    int rank;
    int part;
    int giver, taker; /* of the part: a rank, or AF_EVERYONE */

    bool failed;
    af_list legs, operands, values;
    struct af_partial *held;
    int held_count, local_legs;
} af_draft;

allfold_status af_draft_open(af_draft *draft, const af_layout *layout, int rank,
                             af_itinerary itinerary);

/* Frees the draft. nullptr, with a message, if memory ran out at any point. */
af_route *af_draft_close(af_draft *draft, int parts, int phases);

/* Turns to a part. If this rank is a giver, it holds its input. */
void af_draft_part(af_draft *draft, int part, int giver, int taker);

/* Sends all that this rank holds, and keeps it. */
void af_give(af_draft *draft, af_span span, int peer);

/* Receives from `peer` its input, or all that `hosts` have given, or the result. */
void af_take_input(af_draft *draft, af_span span, int peer);
void af_take_partials(af_draft *draft, af_span span, int peer, af_hosts hosts);
void af_take_result(af_draft *draft, af_span span, int peer);

/* Folds what can be folded of all that was taken. */
void af_fold_held(af_draft *draft, int phase);

/* A greeting that travels whether or not any data does. */
void af_greet(af_draft *draft, af_action action, int phase, int peer);

bool af_is_among(const af_layout *layout, int rank, af_hosts hosts);

/* ---- Between draft.c and assemble.c -------------------------------------------------------- */

/* Until the route is assembled, an operand's index is the number of a value. */
typedef struct af_draft_leg {
    af_leg leg;
    int order; /* among the part's legs of one phase, or of one transfer */
} af_draft_leg;

af_route *af_assemble(af_draft *draft, int parts, int phases);
