/* Ranks as threads, started and joined by one call. */
#include <errno.h>

#include "api/threads.h"

typedef struct rank_thread {
    pthread_t thread;
    allfold_comm *comm;
    allfold_status (*body)(allfold_comm *comm, void *context);
    void *context;
    _Atomic(struct rank_thread *) *first_failed;
    af_simulation *simulation;
    af_error result;
} rank_thread;

/* The first error is noted before peers can see this rank go, so that it is the cause. */
static void end_rank(rank_thread *self, allfold_status status) {
    rank_thread *none = nullptr;
    af_error_save(&self->result, status);
    if (status != ALLFOLD_OK)
        atomic_compare_exchange_strong(self->first_failed, &none, self);
    allfold_destroy(self->comm);
}

/* With a `status` that is an error, the body is not run. */
static void play_rank(rank_thread *self, allfold_status status) {
    if (self->simulation)
        af_actor_begin(self->simulation, allfold_rank(self->comm));
    if (status == ALLFOLD_OK) {
        af_set_message("the body of rank %d returned an error", allfold_rank(self->comm));
        status = self->body(self->comm, self->context);
    }
    end_rank(self, status);
    if (self->simulation)
        af_actor_end();
}

static void *run_rank(void *self) {
    play_rank(self, ALLFOLD_OK);
    return nullptr;
}

static allfold_status run_ranks(rank_thread *ranks, int size) {
    int started = 1;
    for (; started < size; started++) {
        rank_thread *rank = &ranks[started];
        int error = AF_SYS_OR(errno, pthread_create(&rank->thread, nullptr, run_rank, rank));
        if (error) {
            errno = error;
            break;
        }
    }
    const allfold_status status = started == size ? ALLFOLD_OK : af_system_error("start a thread");
    for (int rank = started; rank < size; rank++) {
        if (ranks->simulation)
            ranks->simulation->actors[rank].state = AF_IS_DONE;
        end_rank(&ranks[rank], status);
    }
    play_rank(&ranks[0], status);
    for (int rank = 1; rank < started; rank++)
        pthread_join(ranks[rank].thread, nullptr);
    const rank_thread *failed = atomic_load(ranks->first_failed);
    return failed ? af_error_raise(&failed->result) : ALLFOLD_OK;
}

allfold_status allfold_run_threads(int size, const allfold_config *config,
                                   allfold_status (*body)(allfold_comm *comm, void *context),
                                   void *context) {
    if (!body)
        return af_bad_argument("body is NULL");
    AF_TRY(af_check_size(size));
    rank_thread *ranks = af_allocate(size, sizeof *ranks + sizeof(allfold_comm *));
    if (!ranks)
        return ALLFOLD_ERROR_MEMORY;
    allfold_comm **comms = (allfold_comm **)(ranks + size);
    _Atomic(rank_thread *) first_failed = nullptr;
    af_stagecraft craft = {};
    allfold_status status = af_init_threads(comms, size, config, &craft);
    if (status == ALLFOLD_OK) {
        for (int rank = 0; rank < size; rank++)
            ranks[rank] = (rank_thread){.comm = comms[rank],
                                        .body = body,
                                        .context = context,
                                        .first_failed = &first_failed,
                                        .simulation = craft.simulation};
        status = run_ranks(ranks, size);
    }
    af_stagecraft_close(&craft);
    free(ranks);
    return status;
}
