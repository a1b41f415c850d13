#include "link/inquest.h"

#include <linux/sockios.h>
#include <string.h>
#include <sys/ioctl.h>

#include "link/line.h"

/* Bytes that only wait for room at the reader are no news to come. */
static bool has_bytes_on_the_wire(const af_connection *c) {
    int queued = 0, unsent = 0;
    return c && ioctl(af_get_fd(&c->socket), SIOCOUTQ, &queued) == 0 &&
           ioctl(af_get_fd(&c->socket), SIOCOUTQNSD, &unsent) == 0 && queued > unsent;
}

static bool is_quiet(const af_porter *p) {
    for (const af_connection *c = TAILQ_FIRST(&p->known); c; c = TAILQ_NEXT(c, link))
        if (c->petition.purpose < AF_LINE_PURPOSES)
            return false;
    for (const af_line *l = LIST_FIRST(&p->lines); l; l = LIST_NEXT(l, link))
        for (int i = 0; i < AF_LINE_PURPOSES * l->layout->size; i++)
            if (has_bytes_on_the_wire(af_peek(&l->connections[i])))
                return false;
    return true;
}

af_stall_report af_inquest_report(af_porter *p) {
    af_stall_report report = af_stall_report_of(p->arena, p->job->rank);
    if (report.state & 1 && !is_quiet(p))
        report.state++;
    return report;
}

static void ask_next(af_porter *p) {
    af_inquiry *q = &p->inquiry;
    while (q->member < p->job->size && af_peek(&p->news.departures[q->member]) != AF_STAYS)
        q->member++;
    if (q->member < p->job->size) {
        const af_petition petition = {0, AF_FOR_STALL, p->job->rank, .to = q->member};
        p->inquires = af_porter_call(p, &petition, 0) == ALLFOLD_OK;
    } else if (af_inquiry_concludes(q)) {
        af_bulletin bulletin = {AF_DEADLOCK, ALLFOLD_ERROR_DEADLOCK, .length = strlen(q->text)};
        memcpy(bulletin.message, q->text, bulletin.length);
        af_news_announce(p, &bulletin);
    }
}

void af_inquest_tick(af_porter *p) {
    for (int member = 0; member < p->job->rank; member++)
        if (af_peek(&p->news.departures[member]) == AF_STAYS)
            return;
    if (p->inquires || !af_inquiry_begin(&p->inquiry, p->job->rank))
        return;
    const af_stall_report own = af_inquest_report(p);
    if (af_inquiry_add(&p->inquiry, &own))
        ask_next(p);
}

void af_inquest_hear(af_porter *p, const af_connection *c) {
    af_stall_report report = c->error ? (af_stall_report){} : c->handshake.said.answer.stall;
    report.text[sizeof report.text - 1] = '\0';
    p->inquires = false;
    if (af_inquiry_add(&p->inquiry, &report))
        ask_next(p);
}
