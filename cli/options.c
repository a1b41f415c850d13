#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tool.h"

/* One write, so that lines from several ranks do not mix. */
static void print_line(const char *format, va_list arguments, const char *ending) {
    char message[1024];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "allfold: %s%s\n", message, ending);
}

void complain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments, "");
    va_end(arguments);
}

void usage_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_line(format, arguments, " (see --help)");
    va_end(arguments);
    exit(EXIT_USAGE);
}

void option_error(int code, char **argv) {
    if (code == ':')
        usage_error("%s needs a value", argv[optind - 1]);
    if (optopt)
        usage_error("%s has no option -%c", argv[0], optopt);
    usage_error("%s has no option %s", argv[0], argv[optind - 1]);
}

static const char *skip_blanks(const char *text) {
    return text + strspn(text, " \t\r\n");
}

int parse_number(const char *option, const char *text, int least, int most) {
    char *end;
    long number = strtol(text, &end, 10);
    if (end == text || *skip_blanks(end) || number < least || number > most)
        usage_error("%s is \"%s\", but must be a whole number from %d to %d", option, text, least,
                    most);
    return (int)number;
}

size_t parse_bytes(const char *option, const char *text) {
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(text, &end);
    const char *rest = skip_blanks(end);
    const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : nullptr;
    if (unit) {
        bytes = ldexp(bytes, 10 * (int)(unit - units + 1));
        rest += strncasecmp(rest + 1, "ib", 2) == 0 ? 2 : 1;
    }
    rest += toupper((unsigned char)*rest) == 'B';
    if (end == text || *skip_blanks(rest) || !(bytes >= 0 && bytes <= 0x1p48))
        usage_error("%s is \"%s\", but must be a size such as 512, 64K or 1G", option, text);
    return (size_t)bytes;
}
