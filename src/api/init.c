#include "api/init.h"

#include "api/join.h"
#include "api/threads.h"
#include "join/exchange.h"

constexpr int64_t default_timeout = 1800 * AF_SECOND;

static allfold_status read_timeout(double seconds, int64_t *timeout) {
    if (seconds != ALLFOLD_NO_TIMEOUT && !(seconds > 0))
        return af_bad_argument("the timeout is %g, but must be positive or ALLFOLD_NO_TIMEOUT",
                               seconds);
    *timeout = seconds > 0 ? af_duration(seconds) : AF_FOREVER;
    return ALLFOLD_OK;
}

allfold_status allfold_set_timeout(allfold_comm *comm, double seconds) {
    AF_TRY(af_comm_check(comm));
    pthread_mutex_lock(&comm->lock);
    allfold_status status = read_timeout(seconds, &comm->settings.timeout);
    pthread_mutex_unlock(&comm->lock);
    return status;
}

allfold_status af_read_setup(af_setup *setup, const allfold_config *given) {
    af_settings *settings = &setup->settings;
    allfold_config *config = &setup->config;
    *setup = (af_setup){.has_seed = af_setting_text("ALLFOLD_SEED", (char[AF_SETTING_BYTES]){})};
    *settings = (af_settings){.timeout = default_timeout};
    if (given)
        AF_TRY(af_read_struct(config, sizeof *config, given, "allfold_config"));

    int link = AF_ANY_LINK, algorithm = AF_AUTOMATIC;
    AF_TRY(af_setting_choice("ALLFOLD_LINK", af_link_names, AF_LINK_CHOICES, &link));
    setup->links = link;
    AF_TRY(af_setting_unsigned("ALLFOLD_SEED", UINT64_MAX, &setup->seed));
    AF_TRY(af_setting_choice("ALLFOLD_ALGORITHM", af_algorithm_names, AF_ALGORITHMS, &algorithm));
    *(algorithm < AF_DIRECT ? &settings->algorithm : &settings->algorithm_between_hosts) =
        algorithm;
    AF_TRY(af_isa_choose(&settings->isa));
    AF_TRY(af_setting_switch("ALLFOLD_LOG", &settings->log));
    if (config->timeout != 0)
        return read_timeout(config->timeout, &settings->timeout);
    return af_setting_duration("ALLFOLD_TIMEOUT", &settings->timeout);
}

allfold_status af_refuse_seed(const af_setup *setup) {
    if (!setup->has_seed)
        return ALLFOLD_OK;
    return af_fail(
        ALLFOLD_ERROR_UNSUPPORTED,
        "ALLFOLD_SEED is set, but only the ranks of allfold_run_threads can be simulated");
}

static allfold_status open_first_comm(allfold_comm **comm, const af_identity *identity,
                                      af_setup *setup) {
    if (identity->size == 1)
        return af_init_alone(comm, setup);
    AF_TRY(af_refuse_seed(setup));
    return af_join(comm, identity, &setup->config, setup->links, &setup->settings);
}

static allfold_status init_process(allfold_comm **comm, const allfold_config *config) {
    af_setup setup;
    af_identity identity;
    AF_TRY(af_read_setup(&setup, config));
    AF_TRY(af_identify(&identity, &setup.config));
    if (identity.size != 1)
        AF_TRY(af_claim_rank(&identity));
    if (identity.size)
        return open_first_comm(comm, &identity, &setup);
    AF_TRY(af_query_pmix_size(&identity));
    const allfold_status status = open_first_comm(comm, &identity, &setup);
    af_disconnect_pmix();
    return status;
}

allfold_status allfold_init(allfold_comm **comm, const allfold_config *config) {
    if (!comm)
        return af_bad_argument("comm is NULL");
    *comm = nullptr;
    af_begin_descriptor_reservation();
    const allfold_status status = init_process(comm, config);
    af_end_descriptor_reservation();
    return status;
}
