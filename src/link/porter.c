/* What is the same for every kind of porter. */
#include "link/porter.h"

#include "link/inquest.h"
#include "link/succession.h"

allfold_status af_porter_make(af_porter **porter, af_assembly *job, const af_porter_kind *kind) {
    af_porter *p = af_allocate(1, sizeof *p + job->size);
    if (!p) {
        af_assembly_free(job);
        return ALLFOLD_ERROR_MEMORY;
    }
    p->kind = kind;
    p->job = job;
    p->news.departures = (_Atomic uint8_t *)(p + 1);
    p->news.candidate = job->rank;
    atomic_init(&p->references, 1);
    pthread_mutex_init(&p->lock, nullptr);
    TAILQ_INIT(&p->strangers);
    TAILQ_INIT(&p->known);
    TAILQ_INIT(&p->held);
    *porter = p;
    return ALLFOLD_OK;
}

af_porter *af_porter_retain(af_porter *p) {
    if (p)
        atomic_fetch_add(&p->references, 1);
    return p;
}

void af_porter_release(af_porter *p) {
    if (!p || atomic_fetch_sub(&p->references, 1) > 1)
        return;
    p->kind->leave(p);
    af_assembly_free(p->job);
    af_arena_release(p->arena);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

void af_connection_free(af_connection *c) {
    if (!c)
        return;
    if (c->stream)
        c->stream->kind->close(c->stream);
    af_descriptor_close(&c->socket);
    free(c->branch.unsent);
    free(c);
}

allfold_status af_porter_call(af_porter *p, const af_petition *petition, int peer) {
    af_connection *c = af_allocate(1, sizeof *c);
    if (!c)
        return ALLFOLD_ERROR_MEMORY;
    c->calls = true;
    c->petition = *petition;
    c->peer = peer;
    return p->kind->call(p, c);
}

static bool is_to_be_inherited(const af_porter *p, uint64_t id) {
    for (const af_line *l = LIST_FIRST(&p->lines); l; l = LIST_NEXT(l, link))
        if (l->shrinks && af_heir_id(l->id) == id)
            return true;
    return false;
}

bool af_porter_answer(af_porter *p, const af_petition *petition, af_answer *answer) {
    const af_line *line = af_line_find(p, petition->line);
    *answer = (af_answer){};
    if (petition->to != (uint32_t)p->job->rank || petition->from >= (uint32_t)p->job->size)
        return true;
    if (!line && is_to_be_inherited(p, petition->line))
        return false;
    if (petition->purpose == AF_FOR_PROMISE || petition->purpose == AF_FOR_HEIRS)
        af_succession_answer(p, petition, answer);
    else if (petition->purpose == AF_FOR_NEWS || petition->purpose == AF_FOR_STALL)
        answer->report.granted = true;
    else
        answer->report = af_line_answer(line, petition);
    if (petition->purpose == AF_FOR_STALL)
        answer->stall = af_inquest_report(p);
    return true;
}

void af_porter_resume(af_porter *p) {
    struct af_connections held = TAILQ_HEAD_INITIALIZER(held);
    TAILQ_CONCAT(&held, &p->held, link);
    for (af_connection *c = TAILQ_FIRST(&held), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        p->kind->resume(p, c);
    }
}
