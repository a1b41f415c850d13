/* Runs the work of streams, on whichever thread waits for it. A stream runs alone until it stalls
 * or one of its blocks yields. Then all streams and blocks interleave, in seeded random bursts. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "driver.h"

/* Enough for a spinning kernel to reach its check of the host's status. */
enum { IDLE_STEPS_BEFORE_SLEEP = 4096, SLEEP_MICROSECONDS = 200 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic CUstream streams;
static uint64_t random_state;
static CUstream burst_stream;
static unsigned burst_length;

void stand_in_set_seed(uint64_t seed) {
    pthread_mutex_lock(&lock);
    random_state = seed << 32;
    burst_length = 0;
    pthread_mutex_unlock(&lock);
}

static unsigned draw_random(unsigned limit) {
    return af_scramble(++random_state) % limit;
}

void register_stream(CUstream stream) {
    pthread_mutex_lock(&lock);
    stream->next = streams;
    streams = stream;
    pthread_mutex_unlock(&lock);
}

CUstream get_first_stream(void) {
    return streams;
}

void append_work(work_list *list, work *w) {
    w->next = nullptr;
    list->last = *(list->first ? &list->last->next : &list->first) = w;
}

void enqueue_work(CUstream stream, work *w) {
    pthread_mutex_lock(&lock);
    append_work(&stream->queue, w);
    stream->added++;
    pthread_mutex_unlock(&lock);
}

static void start_next_block(work *w, CUcontext context) {
    if (w->started_count == 0) {
        w->is_reversed = draw_random(2);
        for (size_t i = 0, offset = 0; w->entry->sizes[i];
             offset += (w->entry->sizes[i++] + 7) / 8 * 8)
            w->arguments[i] = w->argument_bytes + offset;
    }
    const unsigned index = w->is_reversed ? w->blocks - 1 - w->started_count : w->started_count;
    const stand_in_place place = {.lanes = {w->lanes}, .block = {index}, .blocks = {w->blocks}};
    w->resident[w->resident_count++] =
        create_block(w->entry, w->arguments, context, place, w->bytes);
    w->started_count++;
}

static progress advance_kernel(work *w, CUcontext context, bool *has_yielded) {
    const bool can_start = w->started_count < w->blocks && w->resident_count < MAX_RESIDENT_BLOCKS;
    const unsigned index = draw_random(w->resident_count + can_start);
    if (index == w->resident_count)
        start_next_block(w, context);
    const progress result = resume_block(w->resident[index]);
    if (result != FINISHED)
        return *has_yielded = true, result;
    w->resident[index] = w->resident[--w->resident_count];
    return w->resident_count || w->started_count < w->blocks ? ADVANCED : FINISHED;
}

static progress advance_work(work *w, CUcontext context, bool *has_yielded) {
    char *to = on_host(w->to, w->bytes);
    switch (w->kind) {
    case COPY:
        return memcpy(to, on_host(w->from, w->bytes), w->bytes), FINISHED;
    case FILL: /* a 4-byte value, repeated */
        for (size_t i = 0; i < w->bytes / sizeof(uint32_t); i++)
            atomic_store((_Atomic uint32_t *)to + i, w->value);
        return FINISHED;
    case WAIT_FOR_STREAM:
        return w->stream->done >= w->value ? FINISHED : IDLE;
    case WAIT_FOR_VALUE:
        return (int64_t)(atomic_load((_Atomic uint64_t *)to) - w->value) >= 0 ? FINISHED : IDLE;
    default:
        return advance_kernel(w, context, has_yielded);
    }
}

static progress advance_stream(CUstream stream, bool *has_yielded) {
    work *w = stream ? stream->queue.first : nullptr;
    const progress result = w ? advance_work(w, stream->context, has_yielded) : IDLE;
    if (result == FINISHED) {
        stream->queue.first = w->next;
        stream->done++;
        free(w);
    }
    *has_yielded |= result == IDLE;
    return result;
}

static CUstream choose_stream(void) {
    if (burst_length == 0 || !burst_stream || !burst_stream->queue.first) {
        unsigned busy_count = 0;
        burst_stream = nullptr;
        for (CUstream each = streams; each; each = each->next)
            if (each->queue.first && draw_random(++busy_count) == 0)
                burst_stream = each;
        burst_length = 1U << 2 * draw_random(4);
    }
    burst_length--;
    return burst_stream;
}

bool run_stream(CUstream stream, uint64_t count, bool waits) {
    bool interleaves = !stream;
    pthread_mutex_lock(&lock);
    for (int idle_count = 0; !stream || stream->done < count;) {
        CUstream chosen = interleaves ? choose_stream() : stream;
        idle_count = advance_stream(chosen, &interleaves) == IDLE ? idle_count + 1 : 0;
        if (chosen && idle_count < IDLE_STEPS_BEFORE_SLEEP)
            continue;
        pthread_mutex_unlock(&lock);
        if (!waits)
            return false;
        usleep(SLEEP_MICROSECONDS);
        pthread_mutex_lock(&lock);
        idle_count = 0;
    }
    pthread_mutex_unlock(&lock);
    return true;
}

static void *run_in_background(void *) {
    for (;;) {
        run_stream(nullptr, 0, false);
        usleep(5 * SLEEP_MICROSECONDS);
    }
    return nullptr;
}

static void start_thread(void) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run_in_background, nullptr) != 0)
        stand_in_die("cannot start a thread");
}

void start_background_execution(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_thread);
}
