#include "daemon/config/text.h"

#include <ctype.h>
#include <iconv.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define UTF8_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define WORD_MAX 32

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Windows PowerShell and Notepad's "Unicode" write UTF-16. What cannot be converted is copied. */
static char *as_utf8(const char *bytes, size_t *size)
{
    size_t room = 2 * *size;
    char *text = calloc(1, room + 1);
    if (!text)
        return NULL;

    bool wide = *size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
    iconv_t converter = wide ? iconv_open("UTF-8", "UTF-16") : NULL;
    if (wide && (intptr_t)converter != -1) {
        char *in = (char *)bytes;
        char *out = text;
        size_t left = *size;
        wide = iconv(converter, &in, &left, &out, &room) != (size_t)-1;
        iconv_close(converter);
        if (wide) {
            *size = (size_t)(out - text);
            return text;
        }
    }

    size_t mark =
        *size >= strlen(UTF8_MARK) && starts_with(bytes, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
    *size -= mark;
    memcpy(text, bytes + mark, *size);
    text[*size] = '\0';
    return text;
}

/* The length of what starts here, if it is to be ignored. */
static size_t ignored_length(const char *at)
{
    if (*at == '#' || starts_with(at, "//"))
        return strcspn(at, "\r\n");
    if (starts_with(at, NO_BREAK_SPACE))
        return strlen(NO_BREAK_SPACE);

    const char *end = starts_with(at, "/*") ? strstr(at + 2, "*/") : NULL;
    return end ? (size_t)(end + 2 - at) : 0;
}

static char *string_end(char *at)
{
    for (at++; *at && *at != '"' && *at != '\n';)
        at += *at == '\\' && at[1] ? 2 : 1;
    return at + (*at == '"');
}

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xc0) == 0x80;
}

/* One blank for each character, so that columns stay as they were. */
static char *blanks_write(char *out, const char *ignored, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (!is_continuation(ignored[i]))
            *out++ = (char)(ignored[i] == '\r' || ignored[i] == '\n' ? ignored[i] : ' ');
    }
    return out;
}

char *config_text_clean(const char *bytes, size_t *size)
{
    char *text = as_utf8(bytes, size);
    char *in = text;
    char *out = text;
    char last = ','; /* that was not a blank */
    char *comma = NULL;

    while (in && *in) {
        size_t length = ignored_length(in);
        if (length) {
            out = blanks_write(out, in, length);
            in += length;
            continue;
        }
        if (starts_with(in, "/*"))
            break; /* it never ends, which the parser will point at */

        if (!strchr(BLANKS, *in)) {
            if (comma && strchr("]}", *in))
                *comma = ' ';
            comma = *in == ',' && !strchr("[{,:", last) ? out : NULL;
            last = *in;
        }
        length = *in == '"' ? (size_t)(string_end(in) - in) : 1;
        memmove(out, in, length);
        out += length;
        in += length;
    }
    if (text) {
        memmove(out, in, *size - (size_t)(in - text) + 1);
        *size -= (size_t)(in - out);
    }
    return text;
}

void config_text_place(const char *text, size_t offset, unsigned *line, unsigned *column)
{
    *line = 1;
    *column = 1;
    for (size_t i = 0; i < offset; i++) {
        bool ends_line = text[i] == '\n' || (text[i] == '\r' && text[i + 1] != '\n');
        *line += ends_line;
        *column = ends_line ? 1 : *column + !is_continuation(text[i]);
    }
}

/* As in systemd and docker, a bare "G" is 1024^3. "GB" is 1000^3. */
static bool unit_parse(const char *unit, size_t length, long double *factor)
{
    static const char prefixes[] = "KMGTP";
    const char *prefix = length ? strchr(prefixes, toupper((unsigned char)unit[0])) : NULL;
    const char *rest = unit + (prefix != NULL);
    size_t rest_length = length - (prefix != NULL);

    bool decimal = rest_length == 1 && strncasecmp(rest, "B", 1) == 0;
    bool binary =
        !rest_length || (prefix && rest_length <= 2 && !strncasecmp(rest, "iB", rest_length));
    *factor = 1;
    for (const char *step = prefixes; prefix && step <= prefix; step++)
        *factor *= decimal ? 1000 : 1024;
    return decimal || binary;
}

bool config_text_size(const char *text, uint64_t *bytes)
{
    long double factor;
    char *end;

    text += strspn(text, BLANKS);
    if (!isdigit((unsigned char)*text))
        return false;
    long double number = strtold(text, &end);
    if ((size_t)(end - text) != strspn(text, "0123456789."))
        return false;

    end += starts_with(end, NO_BREAK_SPACE) ? strlen(NO_BREAK_SPACE) : strspn(end, BLANKS);
    size_t length = strcspn(end, BLANKS);
    if (!unit_parse(end, length, &factor) || end[length + strspn(end + length, BLANKS)] ||
        number * factor >= (long double)UINT64_MAX)
        return false;
    *bytes = (uint64_t)(number * factor);
    return factor > 1 || (long double)*bytes == number;
}

static size_t edit_distance(const char *typed, const char *word)
{
    size_t row[WORD_MAX + 1];
    size_t length = strnlen(word, WORD_MAX);

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (size_t i = 0; i < (size_t)2 * WORD_MAX && typed[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t change = diagonal + (tolower((unsigned char)typed[i]) != word[j - 1]);
            diagonal = row[j];
            row[j] = MIN(change, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

const char *config_text_suggest(const char *typed, const char *const words[])
{
    const char *best = NULL;
    size_t least = SIZE_MAX;

    for (; *words; words++) {
        size_t distance = edit_distance(typed, *words);
        if (distance < least && distance <= 1 + strlen(*words) / 3) {
            best = *words;
            least = distance;
        }
    }
    return best;
}
