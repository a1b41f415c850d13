#include "exec/census.h"

enum { ASKED_AT_ONCE = 128 };

/* A porter that takes longer is taken to be stopped. The looks are in case this process was. */
enum { FEWEST_LOOKS = 10 };
constexpr int64_t patience = AF_SECOND;

/* Ranks time out together, and one census serves all, since its error fails the others. */
constexpr int64_t stagger = 2 * AF_MILLISECOND;

/* A rank that waits too, be it in an earlier call, is not the cause. */
static allfold_status blame(af_mesh *mesh, int64_t timeout) {
    af_line *line = &mesh->line;
    af_rank_list culprits = {}, global_ranks = {};
    bool arrived = false;
    for (int rank = 0; rank < line->layout->size; rank++) {
        const af_report report = af_line_report(line, rank);
        if (rank != line->rank && !report.waiting) {
            af_rank_list_add(&culprits, rank);
            arrived |= !report.granted || report.started >= mesh->greeting.sequence;
        }
    }
    const bool all_wait = !culprits.count;
    for (int i = 0; all_wait && i < mesh->busy_count; i++)
        af_rank_list_add(&culprits, mesh->busy[i]);
    global_ranks.count = culprits.count;
    for (int i = 0; i < af_rank_list_shown(&culprits); i++)
        global_ranks.first[i] = af_get_global_rank(mesh->roster, culprits.first[i]);
    af_call_timed_out(af_mesh_call_name(mesh).text, timeout, &global_ranks, arrived || all_wait);
    for (int i = 0; i < af_rank_list_shown(&culprits); i++) {
        const af_report report = af_line_report(line, culprits.first[i]);
        if (report.granted)
            af_show_last_call(global_ranks.first[i], report.kind, report.call_number);
        else
            af_set_message("%s; rank %d does not answer", allfold_last_error(),
                           global_ranks.first[i]);
    }
    return ALLFOLD_ERROR_TIMEOUT;
}

allfold_status af_take_census(af_census *c, af_mesh *mesh, int64_t stalled, int64_t timeout) {
    af_line *line = &mesh->line;
    const int others = line->layout->size - 1;
    if (stalled - timeout < line->rank * stagger)
        return ALLFOLD_OK;
    if (c->asked == 0)
        c->reports_before = af_observe(&line->report_count);
    const int answered = af_observe(&line->report_count) - c->reports_before;
    const bool overdue =
        c->asked && ++c->looks > FEWEST_LOOKS && af_now() - c->last_asked >= patience;
    if (c->asked == others && (overdue || answered >= others))
        return blame(mesh, timeout);
    const int limit = (overdue ? c->asked : answered) + ASKED_AT_ONCE;
    for (; c->asked < others && c->asked < limit; c->last_asked = af_now(), c->looks = 0)
        AF_TRY(af_line_ask(line, (af_petition){.purpose = AF_FOR_REPORT},
                           (line->rank + ++c->asked) % (others + 1)));
    return ALLFOLD_OK;
}
