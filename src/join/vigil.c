#include "join/vigil.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/simulation.h"

/* Between two readings of the reports, and two counts of the threads. */
constexpr int64_t interval = 300 * AF_MILLISECOND;

static void append(char *text, size_t capacity, const char *more) {
    const size_t length = strlen(text);
    if ((size_t)snprintf(text + length, capacity - length, "%s%s", length ? "; " : "", more) >=
        capacity - length)
        memcpy(text + capacity - sizeof "...", "...", sizeof "...");
}

/* ---- This process -------------------------------------------------------------------------- */

static bool is_callers_thread(const char *task) {
    char path[320], name[32] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", task);
    FILE *file = fopen(path, "re");
    if (file) {
        (void)!fgets(name, sizeof name, file);
        fclose(file);
    }
    return strncmp(name, AF_THREAD_PREFIX, strlen(AF_THREAD_PREFIX)) != 0;
}

static bool has_other_threads(int waiting) {
    if (af_own_actor)
        return af_simulation_actors(af_own_actor->simulation) > waiting;
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks)
        return true;
    for (struct dirent *task; waiting >= 0 && (task = readdir(tasks));)
        waiting -= task->d_name[0] != '.' && is_callers_thread(task->d_name);
    closedir(tasks);
    return waiting != 0;
}

static af_stall *own_stall(const af_arena *arena) {
    return &arena->head->stalls[arena->member];
}

static void note_change(af_arena *arena) {
    af_stall *stall = own_stall(arena);
    af_publish(&stall->state, (af_peek(&stall->state) | 1) + 1);
}

/* Once stuck, a process stays so until a vigil ends: no thread is left to start another. */
static void report(af_arena *arena, af_background background, int64_t now) {
    af_stall *stall = own_stall(arena);
    int waiting = 0, occupied = 0;
    int64_t looked = background.looked;
    for (const af_vigil *v = LIST_FIRST(&arena->vigils); v; v = LIST_NEXT(v, link)) {
        waiting++;
        occupied += v->occupies;
        looked = v->looks[1] < looked ? v->looks[1] : looked;
    }
    if (background.moves != arena->background_moves)
        note_change(arena);
    arena->background_moves = background.moves;
    af_publish(&stall->looked, looked);
    if (af_peek(&stall->state) & 1 || now - arena->threads_counted < interval)
        return;
    arena->threads_counted = now;
    if (occupied < af_peek(&arena->communicators) && has_other_threads(waiting))
        return;
    stall->text[0] = '\0';
    for (const af_vigil *v = LIST_FIRST(&arena->vigils); v; v = LIST_NEXT(v, link))
        append(stall->text, sizeof stall->text, v->text);
    af_publish(&stall->state, af_peek(&stall->state) | 1);
}

static af_stall_report read_report(const af_arena *arena, int member) {
    const af_stall *stall = &arena->head->stalls[member];
    af_stall_report r = {af_observe(&stall->state), .age = af_observe(&stall->looked)};
    r.age = af_now() - r.age;
    if (r.state & 1)
        memcpy(r.text, stall->text, sizeof r.text - 1);
    return r;
}

af_stall_report af_stall_report_of(af_arena *arena, int member) {
    pthread_mutex_lock(&arena->lock);
    const af_stall_report r = read_report(arena, member);
    pthread_mutex_unlock(&arena->lock);
    return r;
}

void af_condemn(af_arena *arena, int member, const char *verdict) {
    af_stall *stall = &arena->head->stalls[member];
    snprintf(stall->verdict, sizeof stall->verdict, "deadlock: %.*s", AF_MESSAGE_BYTES - 11,
             verdict);
    af_publish(&stall->condemned, af_observe(&stall->state) | 1);
}

/* ---- Inquiries ----------------------------------------------------------------------------- */

bool af_inquiry_begin(af_inquiry *inquiry, int first_member) {
    const int64_t now = af_now();
    if (now - inquiry->ended < interval)
        return false;
    inquiry->since_last = now - inquiry->ended;
    inquiry->member = first_member;
    inquiry->digest = 0;
    inquiry->text[0] = '\0';
    return true;
}

bool af_inquiry_add(af_inquiry *inquiry, const af_stall_report *report) {
    if (!(report->state & 1) || (inquiry->is_second && report->age >= inquiry->since_last)) {
        inquiry->is_second = false;
        inquiry->ended = af_now();
        return false;
    }
    inquiry->digest = af_scramble(inquiry->digest + report->state) + inquiry->member++;
    append(inquiry->text, sizeof inquiry->text, report->text);
    return true;
}

bool af_inquiry_concludes(af_inquiry *inquiry) {
    const bool unchanged = inquiry->is_second && inquiry->digest == inquiry->first_digest;
    inquiry->is_second = !unchanged;
    inquiry->first_digest = inquiry->digest;
    inquiry->ended = af_now();
    return unchanged;
}

/* Ranks that are threads have one report between them. */
static void investigate(af_arena *arena) {
    const int members = arena->between_threads ? 1 : arena->head->members;
    af_inquiry *inquiry = &arena->inquiry;
    for (int member = 0; member < arena->member; member++)
        if (!af_arena_gone(arena, member))
            return;
    if (!af_inquiry_begin(inquiry, arena->member))
        return;
    while (inquiry->member < members) {
        const af_stall_report r = read_report(arena, inquiry->member);
        if (inquiry->member != arena->member && af_arena_gone(arena, inquiry->member))
            inquiry->member++;
        else if (!af_inquiry_add(inquiry, &r))
            return;
    }
    if (af_inquiry_concludes(inquiry))
        for (int member = 0; member < members; member++)
            af_condemn(arena, member, inquiry->text);
}

/* ---- Vigils -------------------------------------------------------------------------------- */

/* Before any of them ends, since that changes the state. Returns whether any vigil is condemned. */
static bool pass_on_verdict(af_arena *arena) {
    const af_stall *stall = own_stall(arena);
    const uint64_t state = af_peek(&stall->state);
    bool any = false;
    for (af_vigil *v = LIST_FIRST(&arena->vigils); v; v = LIST_NEXT(v, link)) {
        v->condemned |= state & 1 && af_observe(&stall->condemned) == state;
        any |= v->condemned;
    }
    return any;
}

allfold_status af_vigil_explain(af_arena *arena, allfold_status status) {
    pthread_mutex_lock(&arena->lock);
    if (status == ALLFOLD_ERROR_PEER && pass_on_verdict(arena))
        status = af_fail(ALLFOLD_ERROR_DEADLOCK, "%s", own_stall(arena)->verdict);
    pthread_mutex_unlock(&arena->lock);
    return status;
}

allfold_status af_vigil_keep(af_vigil *vigil, af_arena *arena, af_background background,
                             bool investigates) {
    const af_stall *stall = own_stall(arena);
    const int64_t now = af_now();
    pthread_mutex_lock(&arena->lock);
    if (!vigil->arena) {
        vigil->arena = arena;
        vigil->condemned = false;
        vigil->looks[0] = 0;
        LIST_INSERT_HEAD(&arena->vigils, vigil, link);
    }
    vigil->looks[1] = vigil->looks[0];
    vigil->looks[0] = now;
    report(arena, background, now);
    if (investigates)
        investigate(arena);
    pass_on_verdict(arena);
    allfold_status status =
        vigil->condemned ? af_fail(ALLFOLD_ERROR_DEADLOCK, "%s", stall->verdict) : ALLFOLD_OK;
    pthread_mutex_unlock(&arena->lock);
    return status;
}

void af_vigil_close(af_vigil *vigil) {
    af_arena *arena = vigil->arena;
    pthread_mutex_lock(&arena->lock);
    pass_on_verdict(arena);
    LIST_REMOVE(vigil, link);
    note_change(arena);
    pthread_mutex_unlock(&arena->lock);
    vigil->arena = nullptr;
}
