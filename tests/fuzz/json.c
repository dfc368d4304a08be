#include "tests/fuzz/json.h"

#include <string.h>

#include "shm/text.h"

#define DEPTH_MAX 32

/* Each of these moves `*at` past what it names, and returns false if that is not there. */

static bool skip(const char **at, const char *word)
{
    bool found = strncmp(*at, word, strlen(word)) == 0;
    *at += found ? strlen(word) : 0;
    return found;
}

static bool skip_one_of(const char **at, const char *characters)
{
    bool found = **at && strchr(characters, **at);
    *at += found;
    return found;
}

static bool skip_digits(const char **at)
{
    size_t count = strspn(*at, "0123456789");
    *at += count;
    return count;
}

static bool skip_number(const char **at)
{
    skip(at, "-");
    if (!skip(at, "0") && !skip_digits(at))
        return false;
    if (skip(at, ".") && !skip_digits(at))
        return false;
    if (!skip_one_of(at, "eE"))
        return true;
    skip_one_of(at, "+-");
    return skip_digits(at);
}

static bool skip_character(const char **at)
{
    uint32_t point;

    if (skip(at, "\\u"))
        return strspn(*at, "0123456789abcdefABCDEF") >= 4;
    if (skip(at, "\\"))
        return skip_one_of(at, "\"\\/bfnrt");
    size_t length = utf8_decode(*at, &point);
    *at += length;
    return length && point >= ' ';
}

static bool skip_string(const char **at)
{
    bool valid = skip(at, "\"");
    while (valid && !skip(at, "\""))
        valid = skip_character(at);
    return valid;
}

static bool skip_scalar(const char **at)
{
    if (**at == '"')
        return skip_string(at);
    return skip(at, "true") || skip(at, "false") || skip(at, "null") || skip_number(at);
}

bool json_is_valid(const char *text)
{
    char closers[DEPTH_MAX];
    size_t depth = 0;

    do {
        if (depth && closers[depth - 1] == '}' && !(skip_string(&text) && skip(&text, ":")))
            return false;
        if (depth < DEPTH_MAX && skip_one_of(&text, "[{")) {
            closers[depth++] = text[-1] == '[' ? ']' : '}';
            if (*text != closers[depth - 1])
                continue;
        } else if (!skip_scalar(&text)) {
            return false;
        }
        for (; depth && *text == closers[depth - 1]; depth--)
            text++;
        if (depth && !skip(&text, ","))
            return false;
    } while (depth);
    return !*text;
}
