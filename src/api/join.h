/* Start-up between processes. */
#pragma once

#include "api/comm.h"
#include "join/assembly.h"

/* For two or more ranks. */
allfold_status af_join(allfold_comm **comm, const af_identity *identity, allfold_config *config,
                       af_links links, const af_settings *settings);
