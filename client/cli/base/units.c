#include "client/cli/base/units.h"

#include <stdio.h>
#include <string.h>

#include "shm/text.h"

#define DIGITS "0123456789"
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)
#define DAY (24 * HOUR)
#define KIBI 1024

bool duration_parse(const char *text, int64_t *ns)
{
    static const struct {
        const char *suffix;
        int64_t ns;
    } units[] = {
        {"", SECOND},    {"ms", MILLISECOND}, {"s", SECOND}, {"m", MINUTE},
        {"min", MINUTE}, {"h", HOUR},         {"d", DAY},
    };
    char *suffix;
    double amount = strtod(text, &suffix);

    /* strtod() also reads signs, exponents and "nan". */
    if (suffix == text || suffix != text + strspn(text, DIGITS "."))
        return false;
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        if (strcmp(suffix, units[i].suffix) == 0) {
            amount *= (double)units[i].ns;
            *ns = amount < (double)NEVER ? (int64_t)amount : NEVER;
            return true;
        }
    }
    return false;
}

bool number_parse(const char *text, uint64_t *number)
{
    errno = 0;
    *number = strtoull(text, NULL, 10);
    return text[0] && !text[strspn(text, DIGITS)] && !errno;
}

struct phrase duration_phrase(uint64_t ns)
{
    struct phrase phrase = {""};
    char *out = phrase.text;
    size_t size = sizeof(phrase.text);

    if (ns < SECOND)
        text_append(out, size, "%lu ms", ns / MILLISECOND);
    else if (ns < 10 * SECOND)
        text_append(out, size, "%lu.%lu s", ns / SECOND, ns % SECOND / (SECOND / 10));
    else if (ns < 2 * MINUTE)
        text_append(out, size, "%lu s", ns / SECOND);
    else if (ns < HOUR)
        text_append(out, size, "%lu min %lu s", ns / MINUTE, ns % MINUTE / SECOND);
    else if (ns < DAY)
        text_append(out, size, "%lu h %lu min", ns / HOUR, ns % HOUR / MINUTE);
    else
        text_append(out, size, "%lu d %lu h", ns / DAY, ns % DAY / HOUR);
    return phrase;
}

struct phrase age_phrase(uint64_t date_ns)
{
    uint64_t now = (uint64_t)clock_wall();
    return duration_phrase(now > date_ns ? now - date_ns : 0); /* the clock may have been set */
}

struct phrase size_phrase(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct phrase phrase;
    double amount = (double)bytes;
    size_t unit = 0;

    for (; amount >= KIBI; unit++)
        amount /= KIBI;
    int decimals = amount < 100 && amount != (double)(int)amount;
    snprintf(phrase.text, sizeof(phrase.text), "%.*f %s", decimals, amount, units[unit]);
    return phrase;
}

struct phrase date_phrase(uint64_t date_ns)
{
    struct phrase phrase = {""};
    time_t seconds = (time_t)(date_ns / SECOND);
    struct tm date = {0};

    localtime_r(&seconds, &date);
    size_t length = strftime(phrase.text, sizeof(phrase.text), "%Y-%m-%d %H:%M:%S", &date);
    snprintf(phrase.text + length, sizeof(phrase.text) - length, ".%03lu",
             date_ns % SECOND / MILLISECOND);
    return phrase;
}
