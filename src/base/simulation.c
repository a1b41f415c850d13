#include "base/simulation.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"

thread_local af_actor *af_own_actor;

uint64_t af_roll(af_simulation *s, uint64_t sides) {
    return (af_scramble(++s->random) >> 16) % sides;
}

af_simulation *af_simulation_make(int size, uint64_t seed) {
    af_simulation *s = af_allocate(1, sizeof *s + size * sizeof *s->actors);
    if (!s)
        return nullptr;
    *s = (af_simulation){af_scramble(seed), AF_SECOND, .size = size};
    s->restlessness = 1U << af_roll(s, 3);
    for (int i = 0; i < size; i++)
        s->actors[i] = (af_actor){s, .has_turn = i == 0};
    return s;
}

int af_simulation_actors(const af_simulation *s) {
    int count = 0;
    for (int i = 0; i < s->size; i++)
        count += s->actors[i].state == AF_ACTS;
    return count;
}

/* If none can run, time passes until one can. nullptr when all are done. */
static af_actor *pick(af_simulation *s) {
    af_actor *soonest = nullptr, *dead = nullptr;
    const int start = (int)af_roll(s, s->size);
    s->now += (int64_t)af_roll(s, 2 * AF_MICROSECOND / s->size + 2);
    for (int i = 0; i < s->size; i++) {
        af_actor *a = &s->actors[start + i < s->size ? start + i : start + i - s->size];
        if (a->state == AF_ACTS && a->due <= s->now)
            return a;
        if (a->state == AF_ACTS && (!soonest || a->due < soonest->due))
            soonest = a;
        dead = a->state == AF_IS_DEAD ? a : dead;
    }
    if (soonest)
        s->now = soonest->due;
    else if (dead)
        dead->state = AF_ACTS;
    return soonest ? soonest : dead;
}

static void await_turn(af_actor *self) {
    while (!af_observe(&self->has_turn))
        syscall(SYS_futex, &self->has_turn, FUTEX_WAIT_PRIVATE, 0, nullptr, nullptr, 0);
    self->bell = nullptr;
}

static void pass_turn(af_actor *self) {
    af_actor *next = pick(self->simulation);
    if (!next || next == self)
        return;
    af_publish(&self->has_turn, 0);
    af_publish(&next->has_turn, 1);
    syscall(SYS_futex, &next->has_turn, FUTEX_WAKE_PRIVATE, 1, nullptr, nullptr, 0);
}

static void take_a_break(af_actor *self, bool must) {
    af_simulation *s = self->simulation;
    if (self->life && --self->life == 0) {
        self->state = AF_IS_DEAD;
        self->has_died = true;
        s->on_death(s->context, (int)(self - s->actors));
    } else if (!must && af_roll(s, s->restlessness) != 0) {
        return;
    }
    pass_turn(self);
    await_turn(self);
}

void af_actor_begin(af_simulation *s, int actor) {
    af_own_actor = &s->actors[actor];
    af_shares_core = true;
    await_turn(af_own_actor);
    take_a_break(af_own_actor, true);
}

void af_actor_end(void) {
    af_actor *self = af_own_actor;
    af_own_actor = nullptr;
    af_shares_core = false;
    self->state = AF_IS_DONE;
    pass_turn(self);
}

void af_actor_sleep(const af_bell *bell, int64_t nanoseconds) {
    af_actor *self = af_own_actor;
    self->bell = bell;
    self->due = self->simulation->now + nanoseconds;
    if (self->alarm && self->alarm < self->due)
        self->due = self->alarm;
    self->alarm = 0;
    take_a_break(self, true);
}

void af_actor_wake(const af_bell *bell) {
    af_simulation *s = af_own_actor->simulation;
    for (af_actor *a = s->actors; a < s->actors + s->size; a++)
        if (a->bell == bell)
            a->due = 0;
}

/* Now and then the actor falls far behind, as a process does that loses its core. */
void af_actor_yield(void) {
    af_simulation *s = af_own_actor->simulation;
    if (af_roll(s, 16 * (uint64_t)s->size) == 0)
        af_actor_sleep(nullptr, AF_MICROSECOND << af_roll(s, 17));
    else
        take_a_break(af_own_actor, false);
}
