#include "base/setting.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/sys.h"

static const char blanks[] = " \t\r\n";

bool af_setting_copy(const char *name, char *value, size_t capacity) {
    const char *text = getenv(name);
    if (!text)
        return false;
    text += strspn(text, blanks);
    size_t length = strlen(text);
    while (length && strchr(blanks, text[length - 1]))
        length--;
    snprintf(value, capacity, "%.*s", (int)af_min(length, capacity), text);
    return length > 0;
}

allfold_status af_setting_choice(const char *name, const char *const *choices, int count,
                                 int *choice) {
    char value[AF_SETTING_BYTES];
    if (!af_setting_text(name, value))
        return ALLFOLD_OK;
    for (int i = 0; i < count; i++) {
        if (strcasecmp(value, choices[i]) == 0) {
            *choice = i;
            return ALLFOLD_OK;
        }
    }
    af_set_message("%s is \"%s\", but must be one of: %s", name, value, choices[0]);
    for (int i = 1; i < count; i++)
        af_set_message(strchr(choices[i], ',') ? "%s, \"%s\"" : "%s, %s", allfold_last_error(),
                       choices[i]);
    return ALLFOLD_ERROR_ARGUMENT;
}

allfold_status af_setting_switch(const char *name, bool *on) {
    static const char *const words[] = {"0", "1", "off", "on", "no", "yes", "false", "true"};
    int choice = *on;
    AF_TRY(af_setting_choice(name, words, AF_LENGTH(words), &choice));
    *on = choice % 2;
    return ALLFOLD_OK;
}

allfold_status af_setting_unsigned(const char *name, uint64_t most, uint64_t *value) {
    char text[AF_SETTING_BYTES], *end;
    if (!af_setting_text(name, text))
        return ALLFOLD_OK;
    errno = 0;
    const uint64_t number = strtoull(text, &end, 10);
    if (*end || errno || text[0] == '-' || number > most)
        return af_bad_argument("%s is \"%s\", but must be a whole number", name, text);
    *value = number;
    return ALLFOLD_OK;
}

allfold_status af_setting_integer(const char *name, int *value) {
    uint64_t number = UINT64_MAX;
    AF_TRY(af_setting_unsigned(name, INT_MAX, &number));
    *value = number == UINT64_MAX ? *value : (int)number;
    return ALLFOLD_OK;
}

int64_t af_duration(double seconds) {
    const double century = 100 * 365.25 * 86400;
    return seconds > century ? AF_FOREVER : (int64_t)(seconds * (double)AF_SECOND);
}

allfold_status af_setting_duration(const char *name, int64_t *nanoseconds) {
    char text[AF_SETTING_BYTES], *end;
    if (!af_setting_text(name, text))
        return ALLFOLD_OK;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* not the program's decimal mark */
    if (!plain)
        return af_system_error("load the C locale");
    double seconds = strtod_l(text, &end, plain);
    freelocale(plain);
    if (strcasecmp(text, "none") != 0 && (*end || !(seconds >= 0)))
        return af_bad_argument("%s is \"%s\", but must be seconds, such as 90 or 0.5, or none",
                               name, text);
    *nanoseconds = seconds == 0 ? AF_FOREVER : af_duration(seconds);
    return ALLFOLD_OK;
}
