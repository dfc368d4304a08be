#include "daemon/base/json_read.h"

#include <ctype.h>
#include <string.h>

#include "shm/text.h"

#define DIGITS "0123456789"

struct reader {
    const char *text;
    const char *at;
    char *copy; /* for cJSON; NULL if there is none to mend */
    unsigned depth;
    struct json_flaw *flaw;
};

static bool refuse(struct reader *reader, const char *what)
{
    reader->flaw->offset = (size_t)(reader->at - reader->text);
    reader->flaw->what = what;
    return false;
}

static char peek(struct reader *reader)
{
    reader->at += strspn(reader->at, " \t\r\n");
    return *reader->at;
}

static bool take(struct reader *reader, const char *word)
{
    bool found = strncmp(reader->at, word, strlen(word)) == 0;
    reader->at += found ? strlen(word) : 0;
    return found;
}

static bool read_escape(struct reader *reader)
{
    const char *at = reader->at;

    if (at[1] && strchr("\"\\/bfnrt", at[1])) {
        reader->at += 2;
        return true;
    }
    if (at[1] != 'u' || strspn(at + 2, DIGITS "abcdefABCDEF") < 4)
        return refuse(reader, "this escape is unknown; write a backslash as \\\\");
    if (reader->copy && strncmp(at + 2, "0000", 4) == 0)
        reader->copy[at + 5 - reader->text] = '1';
    reader->at += 6;
    return true;
}

static bool read_string(struct reader *reader)
{
    for (reader->at++; !take(reader, "\"");) {
        uint32_t point;
        size_t length = utf8_decode(reader->at, &point);

        if (!length)
            return refuse(reader, "this is not UTF-8; save the text as UTF-8");
        if (point < ' ')
            return refuse(reader, "the string does not end on its line, or holds a control "
                                  "character; add the closing \"");
        if (point != '\\')
            reader->at += length;
        else if (!read_escape(reader))
            return false;
    }
    return true;
}

static bool take_digits(struct reader *reader)
{
    size_t count = strspn(reader->at, DIGITS);
    reader->at += count;
    return count;
}

static bool read_number(struct reader *reader)
{
    const char *start = reader->at;

    take(reader, "-");
    bool valid = take(reader, "0") || take_digits(reader);
    if (valid && take(reader, "."))
        valid = take_digits(reader);
    if (valid && (take(reader, "e") || take(reader, "E"))) {
        if (!take(reader, "+"))
            take(reader, "-");
        valid = take_digits(reader);
    }
    if (valid && !isalnum((unsigned char)*reader->at) && *reader->at != '_')
        return true;
    reader->at = start;
    return refuse(reader, "this is not a number; write digits alone, or a size in quotes, such as "
                          "\"8GiB\"");
}

static bool read_value(struct reader *reader, cJSON *node);

static bool read_key(struct reader *reader)
{
    if (peek(reader) != '"')
        return refuse(reader, *reader->at ? "a key is expected, in straight double quotes"
                                          : "the text ends too soon; add the missing }");
    if (!read_string(reader))
        return false;
    peek(reader);
    return take(reader, ":") || refuse(reader, "a : is expected after the key");
}

// NOLINTNEXTLINE(misc-no-recursion): JSON_DEPTH_MAX bounds it
static bool read_group(struct reader *reader, cJSON *child)
{
    bool object = *reader->at == '{';
    const char *end = object ? "}" : "]";

    reader->flaw->too_deep = ++reader->depth > JSON_DEPTH_MAX;
    if (reader->flaw->too_deep)
        return refuse(reader, "nesting is limited to 32 levels");
    reader->at++;

    for (bool more = peek(reader) != *end; more; child = child ? child->next : NULL) {
        if ((object && !read_key(reader)) || !read_value(reader, child))
            return false;
        peek(reader);
        more = take(reader, ",");
    }
    reader->depth--;
    if (take(reader, end))
        return true;
    if (!*reader->at)
        return refuse(reader, object ? "the text ends too soon; add the missing }"
                                     : "the text ends too soon; add the missing ]");
    return refuse(reader, object ? "a comma or } is missing before this"
                                 : "a comma or ] is missing before this");
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool read_value(struct reader *reader, cJSON *node)
{
    char first = peek(reader);

    if (node)
        node->valueint = (int)(reader->at - reader->text);
    if (first == '{' || first == '[')
        return read_group(reader, node ? node->child : NULL);
    if (first == '"')
        return read_string(reader);
    if (first == '-' || isdigit((unsigned char)first))
        return read_number(reader);
    return take(reader, "true") || take(reader, "false") || take(reader, "null") ||
           refuse(reader, "a value is expected; put text in straight double quotes");
}

cJSON *json_read(const char *text, size_t size, struct json_flaw *flaw)
{
    AUTO_FREE char *copy = malloc(size + 1);
    struct reader reader = {.text = text, .at = text, .copy = copy, .flaw = flaw};

    *flaw = (struct json_flaw){0};
    if (!copy)
        return NULL;
    memcpy(copy, text, size + 1);
    if (!read_value(&reader, NULL))
        return NULL;
    if (peek(&reader) || reader.at != text + size) {
        refuse(&reader, "more follows the end of the JSON; remove it, or look for a stray }");
        return NULL;
    }

    const char *stop = copy;
    errno = 0;
    cJSON *root = cJSON_ParseWithOpts(copy, &stop, false);
    if (!root && errno != ENOMEM) {
        reader.at = text + (stop - copy);
        refuse(&reader, "this is half a surrogate pair, or too long a number");
    }
    if (root)
        read_value(&(struct reader){.text = text, .at = text, .flaw = flaw}, root);
    return root;
}

size_t json_length(const char *text, const cJSON *node)
{
    struct json_flaw none;
    struct reader reader = {.text = text, .at = text + json_offset(node), .flaw = &none};

    read_value(&reader, NULL);
    return (size_t)(reader.at - text) - json_offset(node);
}

/* Inside a string a quote follows a backslash, and the one that opens it never does. */
size_t json_key_offset(const char *text, const cJSON *node)
{
    const char *quote = memrchr(text, '"', json_offset(node));
    do
        quote = memrchr(text, '"', (size_t)(quote - text));
    while (quote[-1] == '\\');
    return (size_t)(quote - text);
}

bool json_read_count(const char *text, const cJSON *node, uint64_t most, uint64_t *count)
{
    const char *digits = text + json_offset(node);

    if (!cJSON_IsNumber(node) || strspn(digits, DIGITS) != json_length(text, node))
        return false;
    errno = 0;
    *count = strtoull(digits, NULL, 10);
    return errno == 0 && *count <= most;
}
