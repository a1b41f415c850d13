#include "link/news.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

#include "link/line.h"

enum { FAN_OUT = 4 };
constexpr size_t heading_bytes = offsetof(af_bulletin, message);

size_t af_bulletin_bytes(const af_bulletin *b, size_t got, int members) {
    if (got < heading_bytes)
        return heading_bytes;
    const int details = b->topic == AF_DEPARTURE ? AF_DEPARTURES : ALLFOLD_ERROR_DEVICE + 1;
    const bool valid = b->topic < AF_TOPICS && b->detail > 0 && b->detail < details &&
                       b->length < sizeof b->message && b->member < (uint32_t)members;
    return valid ? heading_bytes + b->length : 0;
}

/* ---- Telling ------------------------------------------------------------------------------- */

/* An error shows when the branch is read. */
static void flush(af_porter *p, af_connection *c) {
    af_branch *b = &c->branch;
    const ssize_t sent = send(af_get_fd(&c->socket), b->unsent, b->unsent_count, MSG_NOSIGNAL);
    if (sent >= 0)
        memmove(b->unsent, b->unsent + sent, b->unsent_count -= sent);
    else if (errno != EAGAIN)
        c->error = errno, b->unsent_count = 0;
    af_porter_await(p, c, b->unsent_count ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

/* Without memory for it, news is lost, and those who need it find out from their own links. */
static void tell(af_porter *p, af_connection *c, const af_bulletin *bulletin) {
    af_branch *b = &c->branch;
    const size_t bytes = heading_bytes + bulletin->length;
    if (b->unsent_count + bytes > b->unsent_capacity) {
        const size_t capacity = 2 * b->unsent_capacity + sizeof *bulletin;
        char *larger = AF_SYS_OR(nullptr, realloc(b->unsent, capacity));
        if (!larger)
            return;
        b->unsent = larger;
        b->unsent_capacity = capacity;
    }
    memcpy(b->unsent + b->unsent_count, bulletin, bytes);
    b->unsent_count += bytes;
    flush(p, c);
}

static void tell_all(af_porter *p, const af_bulletin *bulletin, const af_connection *except) {
    for (af_connection *c = TAILQ_FIRST(&p->known); c; c = TAILQ_NEXT(c, link))
        if (c->state == AF_BRANCH && c != except)
            tell(p, c, bulletin);
}

static bool remember(af_news *news, const af_bulletin *bulletin) {
    if (bulletin->topic == AF_DEADLOCK) /* it is true only now */
        return true;
    if (bulletin->topic == AF_DEPARTURE) {
        const bool is_new = atomic_compare_exchange_strong(&news->departures[bulletin->member],
                                                           &(uint8_t){AF_STAYS}, bulletin->detail);
        if (is_new && bulletin->detail == AF_DIES && !news->first_death)
            news->first_death = bulletin->member + 1;
        return is_new;
    }
    af_bulletin *known = news->recent,
                *end = known + af_min(news->recent_count, AF_LENGTH(news->recent));
    while (known < end && (known->line != bulletin->line || known->topic != bulletin->topic))
        known++;
    if (known < end && known->sequence <= bulletin->sequence)
        return false;
    if (known == end)
        known = &news->recent[news->recent_count++ % AF_LENGTH(news->recent)];
    *known = *bulletin;
    return true;
}

static void act_on(af_porter *p, const af_bulletin *bulletin) {
    if (bulletin->topic == AF_DEPARTURE) {
        af_lines_depart(p, (int)bulletin->member, bulletin->detail);
    } else if (bulletin->topic == AF_DEADLOCK) {
        pthread_mutex_lock(&p->arena->lock);
        af_condemn(p->arena, p->job->rank, bulletin->message);
        pthread_mutex_unlock(&p->arena->lock);
    } else {
        af_line_doom(af_line_find(p, bulletin->line), bulletin);
    }
}

void af_news_hear(af_porter *p, const af_bulletin *bulletin) {
    if (remember(&p->news, bulletin))
        act_on(p, bulletin);
}

void af_news_tell_branches(af_porter *p, const af_bulletin *bulletin) {
    tell_all(p, bulletin, nullptr);
}

/* The others are told first, since this process may exit as soon as its own caller knows. */
static void spread(af_porter *p, const af_bulletin *bulletin, const af_connection *source) {
    if (!remember(&p->news, bulletin))
        return;
    if (source)
        tell_all(p, bulletin, source);
    else
        p->kind->tell_all(p, bulletin);
    act_on(p, bulletin);
}

void af_news_announce(af_porter *p, const af_bulletin *bulletin) {
    spread(p, bulletin, nullptr);
}

static af_bulletin departure_of(int member, af_departure how) {
    return (af_bulletin){AF_DEPARTURE, how, .member = member};
}

/* A parent has its branch as soon as it has read the petition, and takes its end for a death. */
static bool is_branch_at_other_end(const af_connection *c) {
    return c->state == AF_BRANCH ||
           (c->state == AF_SHAKING && c->petition.purpose == AF_FOR_NEWS && c->handshake.greeted);
}

/* Closing a socket with unread data would reset it, and might lose what was just sent. */
void af_news_leave(af_porter *p) {
    const af_bulletin farewell = departure_of(p->job->rank, AF_LEAVES);
    for (af_connection *c = TAILQ_FIRST(&p->known); c; c = TAILQ_NEXT(c, link)) {
        if (!is_branch_at_other_end(c))
            continue;
        tell(p, c, &farewell);
        for (af_bulletin unread; recv(af_get_fd(&c->socket), &unread, sizeof unread, 0) > 0;) {
        }
    }
}

/* ---- The tree ------------------------------------------------------------------------------ */

static void settle(af_porter *p) {
    af_publish(&p->news.settled, true);
    af_lines_ring(p);
}

void af_news_seek_parent(af_porter *p) {
    af_news *news = &p->news;
    const int self = p->job->rank;
    for (;;) {
        news->scans |= news->candidate == 0;
        news->candidate = news->scans ? news->candidate + 1 : (news->candidate - 1) / FAN_OUT;
        if (news->candidate >= self)
            break;
        const af_petition petition = {0, AF_FOR_NEWS, self, .to = news->candidate,
                                      .first_death = news->first_death};
        if (!af_peek(&news->departures[news->candidate]) &&
            af_porter_call(p, &petition, 0) == ALLFOLD_OK)
            return;
    }
    settle(p);
}

void af_news_branch_grew(af_porter *p, af_connection *c) {
    const af_news *news = &p->news;
    if (c->petition.first_death && c->petition.first_death <= (uint32_t)p->job->size) {
        const af_bulletin death = departure_of((int)c->petition.first_death - 1, AF_DIES);
        spread(p, &death, c);
    }
    for (size_t i = 0; i < af_min(news->recent_count, AF_LENGTH(news->recent)); i++)
        tell(p, c, &news->recent[i]);
    for (int member = 0; member < p->job->size; member++) {
        const af_departure how = af_peek(&news->departures[member]);
        if (how != AF_STAYS) {
            const af_bulletin bulletin = departure_of(member, how);
            tell(p, c, &bulletin);
        }
    }
    if (c->calls)
        settle(p);
}

/* A process that ends closes or resets its sockets. Any other error is the network's, and then the
 * rest of that host is out of reach too. */
static void branch_broke(af_porter *p, af_connection *c, int error) {
    const af_assembly *job = p->job;
    const bool was_parent = c->calls, died = !error || error == ECONNRESET || error == EPIPE;
    const int lost = (int)(was_parent ? c->petition.to : c->petition.from);
    af_porter_drop(p, c);
    for (int i = 0; i < job->size; i++) {
        const int member = (lost + i) % job->size;
        if (member == lost || (!died && job->leaders[member] == job->leaders[lost] &&
                               job->leaders[member] != job->leaders[job->rank])) {
            const af_bulletin bulletin = departure_of(member, died ? AF_DIES : AF_IS_CUT_OFF);
            af_news_announce(p, &bulletin);
        }
    }
    if (was_parent)
        af_news_seek_parent(p);
}

void af_news_serve(af_porter *p, af_connection *c) {
    af_branch *b = &c->branch;
    if (b->unsent_count)
        flush(p, c);
    for (;;) {
        const size_t bytes = af_bulletin_bytes(&b->incoming, b->got, p->job->size);
        if (bytes && b->got == bytes) {
            b->incoming.message[b->incoming.length] = '\0';
            b->got = 0;
            spread(p, &b->incoming, c);
            continue;
        }
        const ssize_t got =
            bytes ? recv(af_get_fd(&c->socket), (char *)&b->incoming + b->got, bytes - b->got, 0)
                  : 0;
        if (got <= 0) {
            if (got == 0 || errno != EAGAIN)
                branch_broke(p, c, got ? errno : c->error);
            return;
        }
        b->got += got;
    }
}
