/* The table from MPI communicator handles to shadow communicators, and the lifetime of its entries.
 *
 * MPI reuses handles, so an attribute's delete callback reports when a communicator ends. The
 * program's own delete callbacks may reduce on that communicator before or after this one, in an
 * order that can differ between ranks. So an entry outlives its attribute:
 *
 * - If the callbacks run inside MPI_Comm_free, it serves that thread until MPI_Comm_free returns.
 *   For other threads the handle may already be a new communicator.
 * - MPICH defers the callbacks until the communicator's last request completes, and nothing reports
 *   when they have all run. The entry then serves while the communicator's name has `freed_suffix`.
 *
 * No MPI function is called with table_lock held, since MPI may hold its own lock in a callback. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "interposer.h"

typedef struct table_entry {
    shadow_comm shadow;
    LIST_ENTRY(table_entry) link;
    bool is_world;
    bool is_freed;             /* the program has passed the handle to MPI_Comm_free */
    bool is_attribute_deleted; /* so the handle can be reused at any time */
    pid_t freeing_thread;      /* the thread that is inside MPI_Comm_free, or 0 */
} table_entry;

typedef LIST_HEAD(entry_list, table_entry) entry_list;

enum { BUCKET_BITS = 8, BUCKET_COUNT = 1 << BUCKET_BITS };

static const char freed_suffix[] = " (freed)";

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static entry_list buckets[BUCKET_COUNT];
static _Atomic int entry_count;
static _Atomic unsigned long generation = 1; /* incremented to invalidate each thread's cache */

/* ---- The table ----------------------------------------------------------------------------- */

static entry_list *get_bucket(MPI_Comm handle) {
    return &buckets[(uintptr_t)handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

/* Requires table_lock. */
static table_entry *find_entry(MPI_Comm handle) {
    table_entry *entry;
    LIST_FOREACH(entry, get_bucket(handle), link) {
        if (entry->shadow.handle == handle &&
            (!entry->is_attribute_deleted || !entry->freeing_thread ||
             entry->freeing_thread == gettid()))
            break;
    }
    return entry;
}

/* Requires table_lock. */
static void destroy_entry(table_entry *entry) {
    LIST_REMOVE(entry, link);
    entry_count--;
    generation++;
    allfold_destroy(entry->shadow.buffer_check_comm);
    allfold_destroy(entry->shadow.comm);
    free(entry->shadow.receive_counts);
    free(entry);
}

/* ---- The attribute ------------------------------------------------------------------------- */

static void append_freed_suffix(MPI_Comm handle) {
    char name[MPI_MAX_OBJECT_NAME] = "", marked_name[MPI_MAX_OBJECT_NAME];
    NEXT(PMPI_Comm_get_name)(handle, name, &(int){});
    snprintf(marked_name, sizeof marked_name, "%.*s%s", (int)(sizeof name - sizeof freed_suffix),
             name, freed_suffix);
    NEXT(PMPI_Comm_set_name)(handle, marked_name);
}

static bool has_freed_suffix(MPI_Comm handle) {
    char name[MPI_MAX_OBJECT_NAME] = "";
    NEXT(PMPI_Comm_get_name)(handle, name, &(int){});
    return strstr(name, freed_suffix);
}

static int skip_attribute_copy(MPI_Comm, int, void *, void *, void *, int *is_copied) {
    *is_copied = false;
    return MPI_SUCCESS;
}

static int handle_attribute_deletion(MPI_Comm handle, int, void *, void *) {
    bool is_deferred = false;
    pthread_mutex_lock(&table_lock);
    table_entry *entry = find_entry(handle);
    if (entry && entry->is_freed) {
        is_deferred = entry->freeing_thread != gettid();
        if (is_deferred)
            entry->freeing_thread = 0;
        entry->is_attribute_deleted = true;
        generation++;
    } else if (entry) {
        destroy_entry(entry);
    }
    pthread_mutex_unlock(&table_lock);
    if (is_deferred)
        append_freed_suffix(handle);
    return MPI_SUCCESS;
}

/* Each attribute has its own key, since a shared key would not survive the end of a session. */
static void attach_attribute(MPI_Comm handle) {
    int key;
    NEXT(PMPI_Comm_create_keyval)(skip_attribute_copy, handle_attribute_deletion, &key, nullptr);
    NEXT(PMPI_Comm_set_attr)(handle, key, nullptr);
    NEXT(PMPI_Comm_free_keyval)(&key);
}

/* ---- Lookup -------------------------------------------------------------------------------- */

/* In an MPICH thread communicator, several ranks share one process and one handle. */
static bool is_thread_comm([[maybe_unused]] MPI_Comm handle) {
    int is_thread_comm = false;
#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION >= 40200000
    auto test_thread_comm = NEXT_OR_NULL(PMPIX_Comm_test_threadcomm);
    if (test_thread_comm)
        test_thread_comm(handle, &is_thread_comm);
#endif
    return is_thread_comm;
}

static table_entry *create_entry(MPI_Comm handle) {
    int is_intercomm;
    if (handle == MPI_COMM_NULL ||
        NEXT(PMPI_Comm_test_inter)(handle, &is_intercomm) != MPI_SUCCESS || is_thread_comm(handle))
        return nullptr;
    table_entry *entry = calloc(1, sizeof *entry);
    if (!entry) { /* the other ranks could not be notified */
        NEXT(PMPI_Abort)(handle, MPI_ERR_NO_MEM);
        return nullptr;
    }
    shadow_comm *shadow = &entry->shadow;
    shadow->handle = handle;
    shadow->is_intercomm = is_intercomm;
    NEXT(PMPI_Comm_rank)(handle, &shadow->rank);
    NEXT(PMPI_Comm_size)(handle, &shadow->size);
    shadow->mode = is_intercomm || shadow->size == 1 ? USES_MPI : NOT_BOOTSTRAPPED;
    entry->is_world = handle == MPI_COMM_WORLD;
    if (!entry->is_world && handle != MPI_COMM_SELF) /* those two outlive their attributes */
        attach_attribute(handle);
    pthread_mutex_lock(&table_lock);
    LIST_INSERT_HEAD(get_bucket(handle), entry, link);
    entry_count++;
    pthread_mutex_unlock(&table_lock);
    return entry;
}

static table_entry *find_or_create_entry(MPI_Comm handle) {
    pthread_mutex_lock(&table_lock);
    table_entry *entry = find_entry(handle);
    pthread_mutex_unlock(&table_lock);
    if (entry && entry->is_attribute_deleted && !entry->freeing_thread &&
        !has_freed_suffix(handle)) {
        pthread_mutex_lock(&table_lock);
        destroy_entry(entry);
        pthread_mutex_unlock(&table_lock);
        entry = nullptr;
    }
    return entry ? entry : create_entry(handle);
}

typedef struct cached_lookup {
    MPI_Comm handle;
    unsigned long generation;
    shadow_comm *shadow;
} cached_lookup;

static thread_local cached_lookup cache;

[[gnu::noinline]] static shadow_comm *refill_cache(MPI_Comm handle) {
    const unsigned long current_generation = generation;
    table_entry *entry = find_or_create_entry(handle);
    if (!entry)
        return nullptr;
    if (!entry->is_attribute_deleted)
        cache = (cached_lookup){handle, current_generation, &entry->shadow};
    return &entry->shadow;
}

shadow_comm *get_shadow_comm(MPI_Comm handle) {
    return cache.handle == handle && cache.generation == generation ? cache.shadow
                                                                    : refill_cache(handle);
}

/* ---- Events -------------------------------------------------------------------------------- */

/* The entry is created now because a delete callback may make the communicator's first call. */
void begin_comm_free(MPI_Comm handle) {
    table_entry *entry = find_or_create_entry(handle);
    if (!entry)
        return;
    pthread_mutex_lock(&table_lock);
    entry->is_freed = true;
    entry->freeing_thread = gettid();
    pthread_mutex_unlock(&table_lock);
}

void end_comm_free(MPI_Comm handle, bool has_succeeded) {
    const pid_t thread = gettid();
    bool needs_attribute = false;
    table_entry *entry;
    pthread_mutex_lock(&table_lock);
    LIST_FOREACH(entry, get_bucket(handle), link) {
        if (entry->shadow.handle == handle && entry->freeing_thread == thread)
            break;
    }
    if (entry && entry->is_attribute_deleted && has_succeeded) {
        destroy_entry(entry);
    } else if (entry) { /* deletion is deferred, or a callback failed and the handle stays valid */
        needs_attribute = entry->is_attribute_deleted;
        entry->is_attribute_deleted = false;
        entry->is_freed = has_succeeded;
        entry->freeing_thread = 0;
    }
    pthread_mutex_unlock(&table_lock);
    if (needs_attribute)
        attach_attribute(handle);
}

void abort_shadow_comm(MPI_Comm handle) {
    pthread_mutex_lock(&table_lock);
    const table_entry *entry = find_entry(handle);
    if (entry && entry->shadow.comm) {
        allfold_abort(entry->shadow.comm);
        if (entry->shadow.buffer_check_comm)
            allfold_abort(entry->shadow.buffer_check_comm);
    }
    pthread_mutex_unlock(&table_lock);
}

void destroy_finalized_shadow_comms(bool has_open_session) {
    if (entry_count == 0 || is_world_initialized())
        return;
    pthread_mutex_lock(&table_lock);
    for (int bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        for (table_entry *entry = LIST_FIRST(&buckets[bucket]), *next; entry; entry = next) {
            next = LIST_NEXT(entry, link);
            if (entry->is_world || !has_open_session)
                destroy_entry(entry);
        }
    }
    pthread_mutex_unlock(&table_lock);
}
