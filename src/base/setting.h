/* Environment variables, read as people type them: letter case and surrounding blanks (a carriage
 * return too) do not matter, and an empty value is no value. */
#pragma once

#include "base/error.h"

enum { AF_SETTING_BYTES = 128 };

/* Copies the trimmed value, and tells whether there is one. */
bool af_setting_copy(const char *name, char *value, size_t capacity);

static inline bool af_setting_text(const char *name, char value[AF_SETTING_BYTES]) {
    return af_setting_copy(name, value, AF_SETTING_BYTES);
}

/* These leave the result alone if the variable is not set. */
allfold_status af_setting_choice(const char *name, const char *const *choices, int count,
                                 int *choice);
allfold_status af_setting_switch(const char *name, bool *on);
allfold_status af_setting_integer(const char *name, int *value);
allfold_status af_setting_unsigned(const char *name, uint64_t most, uint64_t *value);

/* Seconds, or "none" or 0 for AF_FOREVER. */
allfold_status af_setting_duration(const char *name, int64_t *nanoseconds);

/* Positive seconds as nanoseconds. Anything beyond a century is AF_FOREVER. */
int64_t af_duration(double seconds);
