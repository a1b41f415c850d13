/* Threads that run one at a time, in an order that a seed picks, on a clock of their own. The turn
 * may pass whenever one rings a bell or waits, so the same seed repeats the same run. */
#pragma once

#include "base/wait.h"

typedef enum af_actor_state { AF_ACTS, AF_IS_DEAD, AF_IS_DONE } af_actor_state;

typedef struct af_actor {
    struct af_simulation *simulation;
    _Atomic uint32_t has_turn;
    af_actor_state state;
    const af_bell *bell; /* that it sleeps on */
    int64_t due;         /* when it can run again */
    int64_t alarm;       /* if set, its next sleep ends by then */

    /* Tests set this to kill the actor after so many chances to pass the turn. The dead stand still
     * until all others are done, and then only clean up. */
    uint64_t life;
    bool has_died;
} af_actor;

typedef struct af_simulation {
    uint64_t random;
    int64_t now;
    unsigned restlessness; /* one ring in so many passes the turn */
    void (*on_death)(void *context, int actor);
    void *context;
    int size;
    af_actor actors[];
} af_simulation;

/* nullptr outside a simulation. */
extern thread_local af_actor *af_own_actor;

/* For free(); nullptr, with a message, if memory ran out. */
af_simulation *af_simulation_make(int size, uint64_t seed);

/* A number below `sides`. Only for whoever has the turn. */
uint64_t af_roll(af_simulation *simulation, uint64_t sides);

/* Each actor's thread lies between these two. Actor 0 has the first turn. */
void af_actor_begin(af_simulation *simulation, int actor);
void af_actor_end(void);

/* What base/wait.c and base/sys.c do in place of the system's calls. */
void af_actor_sleep(const af_bell *bell, int64_t nanoseconds);
void af_actor_wake(const af_bell *bell);
void af_actor_yield(void);

/* How many actors are neither dead nor done. */
int af_simulation_actors(const af_simulation *simulation);
