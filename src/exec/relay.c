#include "exec/relay.h"

#include "exec/checksum.h"
#include "exec/cut.h"
#include "exec/log.h"

static const af_prices *prices_of(const af_porter *porter) {
    const af_assembly *job = porter->job;
    if (porter->network)
        return &af_simulated_prices;
    if (af_uses_ucx(job->links))
        return &af_ucx_prices;
    for (int member = 0; member < job->size; member++)
        if (!af_is_loopback(&job->addresses[member]))
            return &af_tcp_prices;
    return &af_loopback_prices;
}

allfold_status af_relay_create(af_relay **relay, af_roster *roster, af_relay_setup setup) {
    const size_t size = roster->size, operands = size + AF_MOST_BUFFERS;
    af_relay *r = *relay =
        af_allocate(1, sizeof *r + 4 * size * sizeof(size_t) + 2 * operands * sizeof(void *));
    if (!r) {
        free(setup.layout);
        return ALLFOLD_ERROR_MEMORY;
    }
    r->layout = setup.layout;
    r->prices = prices_of(setup.porter);
    r->forced = setup.forced;
    r->place = (af_plan){.rank = roster->rank, .size = roster->size};
    r->offsets = (size_t *)(r + 1);
    r->counts = r->offsets + 2 * size;
    r->work = (af_work){.plan = &r->place, .sources = (const void **)(r->counts + 2 * size)};
    r->work.destinations = (void **)(r->work.sources + operands);
    r->trip.mesh = &r->mesh;
    r->trip.timed = setup.timed;
    r->mesh.line = (af_line){setup.id, r->layout, roster->members,
                             .bells = {&roster->self->bell, setup.mail_bell}, .rank = roster->rank};
    r->mesh.line.started = r->mesh.line.finished = r->mesh.greeting.sequence =
        setup.id != AF_FIRST_LINE;
    return af_mesh_open(&r->mesh, setup.porter, roster, setup.pipes);
}

void af_relay_destroy(af_relay *r) {
    if (!r)
        return;
    af_mesh_close(&r->mesh);
    for (size_t i = 0; i < AF_LENGTH(r->routes); i++)
        free(r->routes[i]);
    free(r->trip.memory);
    free(r->layout);
    free(r);
}

static bool leads_along(const af_route *route, af_itinerary wanted) {
    const af_itinerary *has = &route->itinerary;
    return has->kind == wanted.kind && has->algorithm == wanted.algorithm &&
           has->widens == wanted.widens && has->root == wanted.root && has->rails == wanted.rails;
}

static const af_route *find_route(af_relay *r, af_itinerary itinerary) {
    size_t at = 0;
    while (at < AF_LENGTH(r->routes) - 1 && r->routes[at] && !leads_along(r->routes[at], itinerary))
        at++;
    af_route *route = r->routes[at];
    if (!route || !leads_along(route, itinerary)) {
        if (!(route = af_route_build(r->layout, r->place.rank, itinerary)))
            return nullptr;
        free(r->routes[at]);
    }
    memmove(&r->routes[1], &r->routes[0], at * sizeof(af_route *));
    return r->routes[0] = route;
}

static allfold_status set_out(af_relay *r, af_errand errand, const af_work *work, size_t longest) {
    const af_estimate estimate =
        af_model_choose(r->layout, r->prices, af_demand_of(work->job, longest), r->forced);
    const af_route *route = find_route(r, estimate.itinerary);
    if (!route)
        return ALLFOLD_ERROR_MEMORY;
    r->errand = errand;
    r->mesh.greeting.signature.headline.algorithm = estimate.itinerary.algorithm;
    return af_trip_begin(&r->trip, work, route, &estimate, longest);
}

/* ---- The errands of an uneven call, which travel under its signature ----------------------- */

static void add_balances(const void *left, const void *right, void *out, size_t, void *) {
    af_balance a, b;
    memcpy(&a, left, sizeof a);
    memcpy(&b, right, sizeof b);
    memcpy(out, &(af_balance){af_max(a.longest, b.longest), a.sum + b.sum}, sizeof a);
}

/* With one element of `size` bytes, or one for each rank. */
static allfold_status run_errand(af_relay *r, af_errand errand, allfold_kind kind, void *in,
                                 void *out, size_t size) {
    allfold_call *call = &r->errand_call;
    const bool parted = af_is_parted(kind);
    *call = (allfold_call){.kind = kind, .in = in, .out = out, .count = 1};
    r->errand_job = (af_job){call,
                             .recipe = {.kind = kind},
                             .in = {(void *const *)&call->in, 1, parted, .size = size},
                             .out = {&call->out, 1, parted, .size = size},
                             .wire_size = size,
                             .may_lend = AF_LENDS_IN,
                             .fold = {.combine = add_balances, .element_size = size}};
    af_work work = r->work;
    work.job = &r->errand_job;
    af_cut_parts(&work, 0, nullptr);
    return set_out(r, errand, &work, 1);
}

static allfold_status next_errand(af_relay *r) {
    const int size = r->place.size;
    if (r->errand == AF_BALANCING && r->balance.sum == 0)
        return set_out(r, AF_CALLING, &r->work, r->balance.longest);
    if (r->errand == AF_BALANCING) {
        for (int peer = 0; peer < size; peer++)
            r->counts[peer] = af_flow_with(&r->work, peer).sends;
        return run_errand(r, AF_TRADING_COUNTS, ALLFOLD_ALLTOALL, r->counts, r->counts + size,
                          sizeof *r->counts);
    }
    const af_call_name name = af_mesh_call_name(&r->mesh);
    for (int peer = 0; peer < size; peer++)
        AF_TRY(af_compare_flow(name.text, af_get_global_rank(r->mesh.roster, peer),
                               r->counts[size + peer], af_get_own_global_rank(r->mesh.roster),
                               af_flow_with(&r->work, peer).expects));
    r->errand = AF_AWAITING_VERDICT;
    return ALLFOLD_OK;
}

/* ---- Calls --------------------------------------------------------------------------------- */

static allfold_status check_doom(af_mesh *mesh) {
    if (AF_LIKELY(af_observe(&mesh->line.doomed) > mesh->greeting.sequence))
        return ALLFOLD_OK;
    return af_line_doom_reason(&mesh->line, af_mesh_call_name(mesh).text);
}

allfold_status af_relay_begin(af_relay *r, const af_job *job) {
    af_greeting *greeting = &r->mesh.greeting;
    greeting->signature = job->signature;
    if (af_needs_checksums(job))
        af_compute_checksums(&greeting->signature.detail, job, 0, job->call->count);
    if (job->refusal)
        strncpy(greeting->refusal, job->refusal, sizeof greeting->refusal - 1);
    af_publish(&r->mesh.line.kind, job->signature.headline.kind);
    af_publish(&r->mesh.line.started, ++greeting->sequence);
    r->work.job = job;
    r->trip.working = 0;
    AF_TRY(check_doom(&r->mesh));
    af_cut_parts(&r->work, 0, r->offsets);
    if (!af_job_is_uneven(job))
        return set_out(r, AF_CALLING, &r->work, job->call->count);
    r->balance = af_balance_of(&r->work);
    return run_errand(r, AF_BALANCING, ALLFOLD_ALLREDUCE, &r->balance, &r->balance,
                      sizeof r->balance);
}

allfold_status af_relay_advance(af_relay *r, bool *moved, bool *ended) {
    AF_TRY(af_trip_advance(&r->trip, moved));
    if (af_trip_has_ended(&r->trip) && r->errand != AF_AWAITING_VERDICT) {
        *moved = true;
        *ended = r->errand == AF_CALLING;
        if (*ended)
            af_publish(&r->mesh.line.finished, r->mesh.greeting.sequence);
        else
            AF_TRY(next_errand(r));
    }
    if (*moved) {
        r->census.asked = 0;
        return ALLFOLD_OK;
    }
    af_mesh_watch(&r->mesh);
    return check_doom(&r->mesh);
}

allfold_status af_relay_patrol(af_relay *r, int64_t stalled, int64_t timeout) {
    const allfold_status status = af_mesh_patrol(&r->mesh);
    AF_TRY(check_doom(&r->mesh)); /* news of why a peer went comes just before that of its going */
    AF_TRY(status);
    return stalled < timeout ? ALLFOLD_OK : af_take_census(&r->census, &r->mesh, stalled, timeout);
}

void af_relay_log(const af_relay *r, int64_t total) {
    const char *const paths[2][2] = {{"tcp", "shm,tcp"}, {"ucx", "shm,ucx"}};
    af_log_call(r->work.job,
                (af_log_entry){af_get_own_global_rank(r->mesh.roster),
                               af_mesh_call_number(&r->mesh), r->trip.route->itinerary.algorithm,
                               paths[r->mesh.ucx != nullptr][r->layout->widest > 1], total,
                               r->trip.working});
}
