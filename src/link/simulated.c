#include "link/simulated.h"

#include <errno.h>
#include <string.h>

#include "link/line.h"

struct af_network {
    af_simulation *simulation;
    size_t capacity;
    int64_t latency;
    af_address *addresses;
    int *leaders;
    af_porter *porters[]; /* nullptr for one that has died or left */
};

af_network *af_network_make(af_simulation *s, const int *leaders) {
    af_network *n = af_allocate(
        1, sizeof *n + s->size * (sizeof(af_porter *) + sizeof(int) + sizeof(af_address)));
    if (!n)
        return nullptr;
    n->simulation = s;
    n->capacity = (size_t)1024 << 2 * af_roll(s, 4);
    n->latency = AF_MICROSECOND << af_roll(s, 8);
    n->leaders = memcpy(n->porters + s->size, leaders, s->size * sizeof(int));
    n->addresses = (af_address *)(n->leaders + s->size);
    for (int member = 0; member < s->size; member++)
        n->addresses[member] =
            (af_address){4, 8, member, {10, 0, leaders[member] >> 8, leaders[member]}};
    return n;
}

/* ---- Streams ------------------------------------------------------------------------------- */

/* One end, with the bytes that are on their way to it. */
typedef struct wire {
    af_stream stream;
    af_network *network;
    struct wire *far; /* nullptr once that is closed */
    af_line *line;
    size_t head, arrived, tail;
    int64_t arrival; /* of the rest */
    char bytes[];
} wire;

static bool is_cut(const wire *w) {
    return !w->far || !w->network->porters[w->far->line->members[w->far->line->rank]];
}

static size_t some_of(const wire *w, size_t bytes) {
    af_simulation *s = w->network->simulation;
    return bytes > 1 && af_roll(s, 3) == 0
               ? 1 + af_roll(s, af_roll(s, 2) ? bytes : af_min(bytes, 99))
               : bytes;
}

static size_t wire_write(af_stream *stream, const struct iovec *pieces, int count) {
    wire *w = (wire *)stream, *far = w->far;
    if (is_cut(w)) {
        stream->error = EPIPE;
        stream->ended = true;
        return 0;
    }
    af_network *n = w->network;
    if (far->head == far->tail)
        far->head = far->arrived = far->tail = 0;
    if (far->arrived == far->tail)
        far->arrival = af_now() + (int64_t)af_roll(n->simulation, n->latency);
    const size_t moved = af_copy_pieces(far->bytes + far->tail, some_of(w, n->capacity - far->tail),
                                        pieces, count, true);
    far->tail += moved;
    if (moved) {
        af_line_ring(far->line);
        af_actor_yield();
    }
    return moved;
}

static size_t wire_read(af_stream *stream, const struct iovec *pieces, int count) {
    wire *w = (wire *)stream;
    if (af_now() >= w->arrival)
        w->arrived = w->tail;
    else if (!af_own_actor->alarm || w->arrival < af_own_actor->alarm)
        af_own_actor->alarm = w->arrival;
    const size_t moved =
        af_copy_pieces(w->bytes + w->head, some_of(w, w->arrived - w->head), pieces, count, false);
    w->head += moved;
    if (!moved && w->head == w->tail && is_cut(w))
        stream->ended = true;
    if (moved && w->head == w->network->capacity && w->far)
        af_line_ring(w->far->line);
    return moved;
}

static void wire_close(af_stream *stream) {
    wire *w = (wire *)stream;
    if (w->far) {
        w->far->far = nullptr;
        af_line_ring(w->far->line);
    }
    free(w);
}

static bool lay_wires(af_network *n, af_connection *ends[2], af_line *lines[2]) {
    static const af_stream_kind kind = {wire_write, wire_read, nullptr, nullptr, wire_close};
    wire *wires[2];
    for (int i = 0; i < 2; i++)
        wires[i] = af_allocate_lines(sizeof(wire) + n->capacity);
    if (!wires[0] || !wires[1]) {
        free(wires[0]), free(wires[1]);
        return false;
    }
    for (int i = 0; i < 2; i++) {
        *wires[i] = (wire){{&kind, .fd = -1}, n, wires[!i], .line = lines[i]};
        ends[i]->stream = &wires[i]->stream;
    }
    return true;
}

/* ---- Porters ------------------------------------------------------------------------------- */

static void put_through(af_network *n, af_connection *c) {
    af_porter *caller = n->porters[c->petition.from], *callee = n->porters[c->petition.to];
    af_line *own = caller ? af_line_find(caller, c->petition.line) : nullptr;
    af_answer *answer = &c->handshake.said.answer;
    if (own && callee && !af_porter_answer(callee, &c->petition, answer)) {
        TAILQ_INSERT_TAIL(&callee->held, c, link);
        return;
    }
    c->error = !callee ? ECONNREFUSED : answer->report.granted ? 0 : AF_DECLINED;
    if (own && !c->error && c->petition.purpose < AF_LINE_PURPOSES) {
        af_connection *ends[2] = {c, af_allocate(1, sizeof *c)};
        af_line *lines[2] = {own, af_line_find(callee, c->petition.line)};
        if (ends[1] && lay_wires(n, ends, lines)) {
            ends[1]->petition = c->petition;
            ends[1]->peer = own->rank;
            af_line_deliver(lines[1], ends[1]);
        } else {
            free(ends[1]);
            c->error = ENOMEM;
        }
    }
    af_line_deliver(own, c);
}

/* Once the dead are woken to clean up, everyone else has left. */
static allfold_status call(af_porter *p, af_connection *c) {
    if (((af_network *)p->network)->porters[p->job->rank]) {
        put_through(p->network, c);
    } else {
        c->error = ECONNREFUSED;
        af_line_deliver(af_line_find(p, c->petition.line), c);
    }
    return ALLFOLD_OK;
}

static void resume(af_porter *p, af_connection *c) {
    put_through(p->network, c);
}

static void tell_all(af_porter *p, const af_bulletin *bulletin) {
    const af_network *n = p->network;
    for (int member = 0; member < p->job->size; member++)
        if (n->porters[member] && member != p->job->rank)
            af_news_hear(n->porters[member], bulletin);
}

static void depart(af_porter *p, af_departure how) {
    af_network *n = p->network;
    if (!n->porters[p->job->rank])
        return;
    n->porters[p->job->rank] = nullptr;
    af_porter_resume(p);
    if (af_own_actor)
        tell_all(p, &(af_bulletin){AF_DEPARTURE, how, .member = p->job->rank});
}

static void leave(af_porter *p) {
    depart(p, AF_LEAVES);
}

void af_network_kill(af_network *n, int member) {
    if (n->porters[member])
        depart(n->porters[member], AF_DIES);
}

allfold_status af_network_join(af_network *n, int member, af_porter **porter) {
    static const af_porter_kind kind = {call, resume, tell_all, leave};
    af_assembly *job = af_allocate(1, sizeof *job);
    if (!job)
        return ALLFOLD_ERROR_MEMORY;
    *job = (af_assembly){member, n->simulation->size, .leaders = n->leaders,
                         .addresses = n->addresses};
    AF_TRY(af_porter_make(porter, job, &kind));
    (*porter)->network = n;
    n->porters[member] = *porter;
    return ALLFOLD_OK;
}
