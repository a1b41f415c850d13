/* Runs blocks. A lane is a coroutine that stops at barriers and shuffles, and a block is one that
 * yields at the atomic operations between ranks. */
#undef _FORTIFY_SOURCE /* it takes a jump to another stack for a fault */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#include "driver.h"

enum { MOST_LANES = 1024, WARP = 32, STACK_BYTES = 256 << 10, RUBBISH = 0xcd, GUARD_BYTES = 4096 };

typedef enum state { READY, AT_SHUFFLE, AT_BARRIER, DONE } state;

typedef struct late_copy {
    void *to;
    const void *from;
    size_t bytes;
    struct late_copy *next;
} late_copy;

typedef struct lane {
    jmp_buf resume;
    bool exists;
    state state;
    int line, from;
    unsigned team; /* a bit for each seat */
    uint64_t given, taken;
    late_copy *copies;
} lane;

struct block {
    jmp_buf runner;      /* where its lanes stop */
    jmp_buf yield_point; /* where the block resumes: in a lane, or in the runner for a new block */
    bool has_runner;
    stand_in_place place;
    const stand_in_entry *entry;
    void **arguments;
    CUcontext context;
    size_t shared_bytes;
    block *next_spare;
    lane lanes[MOST_LANES];
    alignas(16) unsigned char shared[STAND_IN_SHARED_BYTES + GUARD_BYTES];
};

/* One block runs at a time, under the scheduler's lock. */
static block *running, *spare_blocks;
static jmp_buf scheduler;
static progress last_progress;
static unsigned barrier_count;

void stand_in_die(const char *reason) {
    fprintf(stderr, "the stand-in for CUDA: %s\n", reason);
    abort();
}

/* ---- In a lane ----------------------------------------------------------------------------- */

static lane *own_lane(void) {
    return &running->lanes[running->place.lane.x];
}

static uint64_t stop(state why, uint64_t given) {
    own_lane()->state = why;
    own_lane()->given = given;
    if (!_setjmp(own_lane()->resume))
        _longjmp(running->runner, 1);
    return own_lane()->taken;
}

static void live(void) {
    for (;;) {
        running->entry->call(running->arguments);
        if (own_lane()->copies)
            stand_in_die("a lane has ended with a copy under way");
        stop(DONE, 0);
    }
}

const stand_in_place *stand_in_here(void) {
    return &running->place;
}

void *stand_in_shared(void) {
    return running->shared;
}

uint64_t stand_in_get_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

int stand_in_barrier(int line, int flag) {
    own_lane()->line = line;
    return (int)stop(AT_BARRIER, flag != 0);
}

uint64_t stand_in_shuffle(unsigned team, uint64_t bits, int from) {
    if (!(team >> running->place.lane.x % WARP & 1) || (from >= 0 && !(team >> from & 1)))
        stand_in_die("a shuffle reaches outside its team");
    own_lane()->team = team, own_lane()->from = from;
    return stop(AT_SHUFFLE, bits);
}

void stand_in_copy_later(void *to, const void *from, size_t bytes) {
    late_copy *copy = malloc(sizeof *copy);
    if (!copy || (bytes != 4 && bytes != 8) ||
        (uintptr_t)to - (uintptr_t)running->shared >= STAND_IN_SHARED_BYTES)
        stand_in_die("cp.async cannot do this copy");
    *copy = (late_copy){to, from, bytes, own_lane()->copies};
    own_lane()->copies = copy;
}

void stand_in_await_copies(void) {
    for (late_copy *copy; (copy = own_lane()->copies); free(copy)) {
        memcpy(copy->to, copy->from, copy->bytes);
        own_lane()->copies = copy->next;
    }
}

/* ---- The lanes of a block ------------------------------------------------------------------ */

[[noreturn]] static void start_coroutine(void (*body)(void)) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, body, 0);
    setcontext(&context);
    stand_in_die("cannot start a coroutine");
}

static void resume(unsigned number) {
    lane *l = &running->lanes[running->place.lane.x = number];
    if (_setjmp(running->runner))
        return;
    if (l->exists)
        _longjmp(l->resume, 1);
    l->exists = true;
    start_coroutine(live);
}

static void check_together(const lane *lanes, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        if (lanes[i].state != lanes->state ||
            (lanes->state == AT_BARRIER && lanes[i].line != lanes->line))
            stand_in_die("lanes have parted at a barrier or a shuffle");
}

/* A team is a run of lanes. `flip` reverses their order, or is 0. */
static void run_team(unsigned first, unsigned team, unsigned flip) {
    const unsigned count = __builtin_popcount(team), start = first + __builtin_ctz(team);
    lane *lanes = &running->lanes[start];
    for (check_together(lanes, count); lanes->state == AT_SHUFFLE; check_together(lanes, count)) {
        uint64_t any = 0;
        for (unsigned i = 0; i < count; i++)
            any |= lanes[i].given;
        for (unsigned i = 0; i < count; i++)
            lanes[i].taken = lanes[i].from < 0 ? any : running->lanes[first + lanes[i].from].given;
        for (unsigned i = 0; i < count; i++)
            resume(start + (i ^ flip % count));
    }
}

static void run_warp(unsigned first, unsigned flip) {
    for (unsigned i = 0; i < WARP; i++)
        resume(first + (i ^ flip % WARP));
    for (unsigned i = 0; i < WARP; i++)
        if (running->lanes[first + i].state == AT_SHUFFLE)
            run_team(first, running->lanes[first + i].team, flip);
}

static void run_block(unsigned count, size_t shared_bytes) {
    memset(running->shared, RUBBISH, shared_bytes + GUARD_BYTES);
    do {
        const unsigned flip = barrier_count++ % 3 ? 0 : count - 1;
        for (unsigned first = 0; first < count; first += WARP)
            run_warp(flip ? count - WARP - first : first, flip);
        check_together(running->lanes, count);
        uint64_t any = 0;
        for (unsigned i = 0; i < count; i++)
            any |= running->lanes[i].given;
        for (unsigned i = 0; i < count; i++)
            running->lanes[i].taken = any;
    } while (running->lanes->state == AT_BARRIER);
    for (size_t i = 0; i < GUARD_BYTES; i++)
        if (running->shared[shared_bytes + i] != RUBBISH)
            stand_in_die("a block has written past its shared memory");
}

/* ---- Blocks -------------------------------------------------------------------------------- */

static void yield_block(progress result) {
    last_progress = result;
    if (!_setjmp(running->yield_point))
        _longjmp(scheduler, 1);
}

void stand_in_yield(int has_advanced) {
    yield_block(has_advanced ? ADVANCED : IDLE);
}

static void run_blocks(void) {
    for (;;) {
        run_block(running->place.lanes.x, running->shared_bytes);
        running->next_spare = spare_blocks;
        spare_blocks = running;
        yield_block(FINISHED);
    }
}

block *create_block(const stand_in_entry *entry, void **arguments, CUcontext context,
                    stand_in_place place, size_t shared_bytes) {
    block *b = spare_blocks ? spare_blocks : allocate_zeroed(sizeof *b);
    spare_blocks = b->next_spare;
    b->entry = entry, b->arguments = arguments, b->context = context;
    b->place = place, b->shared_bytes = shared_bytes;
    return b;
}

progress resume_block(block *b) {
    running = b;
    if (_setjmp(scheduler))
        return last_progress;
    if (running->has_runner)
        _longjmp(running->yield_point, 1);
    running->has_runner = true;
    start_coroutine(run_blocks);
}

CUcontext get_running_context(void) {
    return running->context;
}
