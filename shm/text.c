#include "shm/text.h"

#include <stdio.h>
#include <string.h>

size_t utf8_decode(const char *in, uint32_t *point)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)in;

    *point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return 0;

    size_t length = 2 + (size_t)(bytes[0] >= 0xe0) + (size_t)(bytes[0] >= 0xf0);
    *point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *point >= 0xd800 && *point < 0xe000;
    return *point < least[length] || *point > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t point)
{
    return point < 0x20 || (point >= 0x7f && point < 0xa0);
}

const char *name_flaw(const char *name)
{
    if (!name)
        return "is NULL";
    if (!name[0])
        return "is empty";
    if (strnlen(name, NAME_SIZE) == NAME_SIZE)
        return "is longer than 255 bytes";

    while (*name) {
        uint32_t point;
        size_t length = utf8_decode(name, &point);
        if (!length)
            return "is not valid UTF-8";
        if (is_control(point))
            return "contains a control character";
        name += length;
    }
    return NULL;
}

/* Appends clean text at `out`, keeping room for a NUL before `end`. Returns the new position. */
static char *put_clean(char *out, const char *end, const char *in, size_t limit)
{
    for (size_t done = 0; done < limit && in[done];) {
        uint32_t point;
        size_t length = utf8_decode(in + done, &point);
        bool plain = length && !is_control(point);

        if ((size_t)(end - out) <= (plain ? length : 1))
            break;
        if (plain)
            out = mempcpy(out, in + done, length);
        else
            *out++ = length ? ' ' : '?';
        done += MAX(length, 1);
    }
    *out = '\0';
    return out;
}

void text_clean(char *out, size_t capacity, const char *in)
{
    put_clean(out, out + capacity, in, SIZE_MAX);
}

static bool is_hidden(uint32_t point)
{
    static const uint32_t ranges[][2] = {
        {0x00ad, 0x00ad},   /* soft hyphen */
        {0x061c, 0x061c},   /* Arabic letter mark */
        {0x200b, 0x200f},   /* zero-width characters and direction marks */
        {0x2028, 0x202e},   /* line separators, embeddings and overrides */
        {0x2060, 0x206f},   /* invisible operators and isolates */
        {0xfeff, 0xfeff},   /* byte-order mark */
        {0xfff9, 0xfffb},   /* annotations */
        {0xfffe, 0xffff},   /* not characters, and not allowed in an SVG drawing */
        {0xe0000, 0xe007f}, /* tags */
    };

    for (size_t i = 0; i < COUNT_OF(ranges) && point >= ranges[i][0]; i++) {
        if (point <= ranges[i][1])
            return true;
    }
    return false;
}

void text_escape(char *out, size_t capacity, const char *in)
{
    const char *end = out + capacity;

    *out = '\0';
    for (size_t length; *in; in += MAX(length, 1)) {
        char escape[sizeof("\\u0000\\u0000")];
        uint32_t point;

        length = utf8_decode(in, &point);
        if (!length || !is_hidden(point)) {
            out = put_clean(out, end, in, 1);
            continue;
        }
        if (point <= 0xffff)
            snprintf(escape, sizeof(escape), "\\u%04x", point);
        else
            snprintf(escape, sizeof(escape), "\\u%04x\\u%04x", (0xd7c0 + (point >> 10)) & 0xffff,
                     0xdc00 + (point & 0x3ff));
        out = put_clean(out, end, escape, SIZE_MAX);
    }
}

static char *put_number(char *out, const char *end, uint64_t magnitude, bool negative)
{
    char digits[22];
    char *first = digits + sizeof(digits) - 1;

    *first = '\0';
    do
        *--first = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (negative)
        *--first = '-';
    return put_clean(out, end, first, SIZE_MAX);
}

void text_append_list(char *out, size_t capacity, const char *format, va_list args)
{
    const char *end = out + capacity;

    out += strlen(out);
    for (;;) {
        const char *percent = strchr(format, '%');
        out = put_clean(out, end, format, percent ? (size_t)(percent - format) : SIZE_MAX);
        if (!percent)
            return;

        bool wide = percent[1] == 'l' || percent[1] == 'z';
        char conversion = percent[1 + wide];
        if (conversion == 's') {
            out = put_clean(out, end, va_arg(args, const char *), SIZE_MAX);
        } else if (conversion == 'd') {
            int64_t number = wide ? va_arg(args, int64_t) : (int64_t)va_arg(args, int);
            out =
                put_number(out, end, number < 0 ? -(uint64_t)number : (uint64_t)number, number < 0);
        } else if (conversion == 'u') {
            uint64_t number = wide ? va_arg(args, uint64_t) : (uint64_t)va_arg(args, unsigned);
            out = put_number(out, end, number, false);
        } else {
            return;
        }
        format = percent + 2 + wide;
    }
}

void text_append(char *out, size_t capacity, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    text_append_list(out, capacity, format, args);
    va_end(args);
}
