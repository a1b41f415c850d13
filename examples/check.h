/* Every Allfold call returns a status, and leaves a message when it fails. */
#pragma once

#include <allfold.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(allfold_status status) {
    if (status != ALLFOLD_OK) {
        fprintf(stderr, "%s\n", allfold_last_error());
        exit(1);
    }
}
