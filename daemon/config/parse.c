#include "daemon/config/parse.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <syslog.h>

#include "daemon/base/json_read.h"
#include "daemon/config/text.h"

#define ID_MAX (UINT32_MAX - 1)
#define ID_OF_NOBODY UINT32_MAX /* the kernel gives it to no process */
#define ENTRIES_MAX 4096

struct parser {
    const char *path;
    const char *text;
    bool lenient;
    struct settings *out;
    struct failure *failure;
};

/* Starts the failure's message with the place, and returns false. */
static bool refuse(const struct parser *parser, size_t offset, const char *format, ...)
    PRINTF(3, 4);

static bool refuse(const struct parser *parser, size_t offset, const char *format, ...)
{
    unsigned line;
    unsigned column;
    va_list args;

    config_text_place(parser->text, offset, &line, &column);
    failure_set(parser->failure, SHMSYNC_EINVAL, "%s:%u:%u: ", parser->path, line, column);
    va_start(args, format);
    text_append_list(parser->failure->message, MESSAGE_SIZE, format, args);
    va_end(args);
    return false;
}

static bool refuse_value(const struct parser *parser, const cJSON *node, const char *wanted)
{
    char written[64];

    text_clean(written, MIN(sizeof(written), json_length(parser->text, node) + 1),
               parser->text + json_offset(node));
    return refuse(parser, json_offset(node), "%s must be %s, not %s",
                  node->string ? node->string : "this", wanted, written);
}

static bool refuse_word(const struct parser *parser, size_t offset, const char *what,
                        const char *typed, const char *const known[])
{
    const char *meant = config_text_suggest(typed, known);
    char shown[64];

    text_clean(shown, sizeof(shown), typed);
    if (meant)
        return refuse(parser, offset, "unknown %s \"%s\"; did you mean \"%s\"?", what, shown,
                      meant);
    refuse(parser, offset, "unknown %s \"%s\"; here it can be ", what, shown);
    for (size_t i = 0; known[i]; i++)
        text_append(parser->failure->message, MESSAGE_SIZE, "%s\"%s\"", i ? ", " : "", known[i]);
    return false;
}

static size_t word_find(const char *word, const char *const known[])
{
    size_t index = 0;
    while (known[index] && strcmp(known[index], word) != 0)
        index++;
    return index;
}

/* An object with distinct keys, which are all `known` unless that is NULL. */
static bool check_object(const struct parser *parser, const cJSON *node, const char *const known[])
{
    if (!cJSON_IsObject(node))
        return refuse_value(parser, node, "an object, in { }");
    if (cJSON_GetArraySize(node) > ENTRIES_MAX)
        return refuse(parser, json_offset(node), "an object is limited to %d keys", ENTRIES_MAX);

    for (const cJSON *member = node->child; member; member = member->next) {
        size_t offset = json_key_offset(parser->text, member);
        if (known && !known[word_find(member->string, known)])
            return refuse_word(parser, offset, "key", member->string, known);
        if (cJSON_GetObjectItemCaseSensitive(node, member->string) != member)
            return refuse(parser, offset, "the key \"%s\" is given twice; keep one",
                          member->string);
    }
    return true;
}

static void *array_for(const struct parser *parser, const cJSON *node, size_t size)
{
    void *array = calloc((size_t)cJSON_GetArraySize(node) + 1, size);
    if (!array)
        refuse(parser, json_offset(node), "out of memory");
    return array;
}

/* ---- Quotas ---- */

static bool parse_limit(const struct parser *parser, const cJSON *node, bool is_size,
                        uint64_t *limit)
{
    const char *text = cJSON_GetStringValue(node);

    *limit = UNLIMITED;
    if ((text && strcasecmp(text, "unlimited") == 0) ||
        json_read_count(parser->text, node, UNLIMITED, limit))
        return true;
    if (text && (is_size || !text[strspn(text, "0123456789")]) && config_text_size(text, limit))
        return true;
    return refuse_value(parser, node,
                        is_size ? "a size such as \"8GiB\", a number of bytes, or \"unlimited\""
                                : "a whole number from 0, or \"unlimited\"");
}

static bool parse_limits(const struct parser *parser, const cJSON *node, uint64_t limits[])
{
    if (!check_object(parser, node, quota_names))
        return false;
    for (const cJSON *member = node->child; member; member = member->next) {
        size_t quota = word_find(member->string, quota_names);
        if (!parse_limit(parser, member, quota >= QUOTA_BUFFER_BYTES, &limits[quota]))
            return false;
    }
    return true;
}

/* ---- Users and groups ---- */

static bool resolve(const struct parser *parser, size_t offset, const char *name, bool is_group,
                    uint32_t *id)
{
    uint64_t number;

    if (!name[strspn(name, "0123456789")] && config_text_size(name, &number) && number <= ID_MAX) {
        *id = (uint32_t)number;
        return true;
    }
    const struct passwd *user = is_group ? NULL : getpwnam(name);
    const struct group *group = is_group ? getgrnam(name) : NULL;
    if (!user && !group && !parser->lenient)
        return refuse(parser, offset, "there is no %s \"%s\"; create it, or give its number",
                      is_group ? "group" : "user", name);
    *id = user ? user->pw_uid : group ? group->gr_gid : ID_OF_NOBODY;
    return true;
}

static bool parse_ids(const struct parser *parser, const cJSON *node, bool is_group,
                      struct id_list *list)
{
    if (!node)
        return true;
    if (!cJSON_IsArray(node) || cJSON_GetArraySize(node) > ENTRIES_MAX)
        return refuse_value(parser, node, "a list of up to 4096 names or numbers, in [ ]");
    list->ids = array_for(parser, node, sizeof(*list->ids));

    for (const cJSON *item = node->child; list->ids && item; item = item->next) {
        uint32_t *id = &list->ids[list->count++];
        uint64_t number;
        if (json_read_count(parser->text, item, ID_MAX, &number))
            *id = (uint32_t)number;
        else if (!cJSON_IsString(item))
            return refuse_value(parser, item, "a name in quotes, or an id");
        else if (!resolve(parser, json_offset(item), item->valuestring, is_group, id))
            return false;
    }
    return list->ids;
}

static bool parse_user_quotas(const struct parser *parser, const cJSON *node)
{
    struct settings *out = parser->out;

    if (!check_object(parser, node, NULL) ||
        !(out->users = array_for(parser, node, sizeof(*out->users))))
        return false;
    for (const cJSON *member = node->child; member; member = member->next) {
        struct user_limits *user = &out->users[out->user_count++];
        size_t offset = json_key_offset(parser->text, member);

        memcpy(user->limits, out->limits, sizeof(user->limits));
        if (!resolve(parser, offset, member->string, false, &user->uid) ||
            !parse_limits(parser, member, user->limits))
            return false;
        for (const struct user_limits *earlier = out->users; earlier < user; earlier++) {
            if (earlier->uid == user->uid && !parser->lenient)
                return refuse(parser, offset, "uid %u is given twice; keep one", user->uid);
        }
    }
    return true;
}

static bool parse_shares(const struct parser *parser, const cJSON *node)
{
    static const char *const keys[] = {"users", "groups", NULL};
    struct settings *out = parser->out;

    if (!check_object(parser, node, NULL) ||
        !(out->shares = array_for(parser, node, sizeof(*out->shares))))
        return false;
    for (const cJSON *member = node->child; member; member = member->next) {
        struct share *share = &out->shares[out->share_count++];
        size_t offset = json_key_offset(parser->text, member);

        if (name_flaw(member->string))
            return refuse(parser, offset, "the space's name %s", name_flaw(member->string));
        text_clean(share->space, NAME_SIZE, member->string);
        if (!check_object(parser, member, keys) ||
            !parse_ids(parser, cJSON_GetObjectItem(member, "users"), false, &share->users) ||
            !parse_ids(parser, cJSON_GetObjectItem(member, "groups"), true, &share->groups))
            return false;
    }
    return true;
}

/* ---- The whole ---- */

static bool parse_log_level(const struct parser *parser, const cJSON *node)
{
    static const char *const names[] = {"error", "warning", "info", NULL};
    static const int levels[] = {LOG_ERR, LOG_WARNING, LOG_INFO};

    if (!cJSON_IsString(node))
        return refuse_value(parser, node, "\"error\", \"warning\" or \"info\"");
    size_t index = word_find(node->valuestring, names);
    if (index >= COUNT_OF(levels))
        return refuse_word(parser, json_offset(node), "level", node->valuestring, names);
    parser->out->log_level = levels[index];
    return true;
}

static bool parse_quotas(const struct parser *parser, const cJSON *node)
{
    return parse_limits(parser, node, parser->out->limits);
}

/* In this order, whatever the file's: a user's quotas start from everyone's. */
static bool parse_root(const struct parser *parser, const cJSON *root)
{
    static const char *const keys[] = {"log_level", "quotas", "user_quotas", "shared_spaces", NULL};
    static bool (*const parsers[])(const struct parser *, const cJSON *) = {
        parse_log_level, parse_quotas, parse_user_quotas, parse_shares};

    for (const cJSON *member = cJSON_IsObject(root) ? root->child : NULL; member;
         member = member->next) {
        if (quota_names[word_find(member->string, quota_names)])
            return refuse(parser, json_key_offset(parser->text, member),
                          "\"%s\" belongs inside \"quotas\": { }", member->string);
    }
    bool valid = check_object(parser, root, keys);
    for (size_t i = 0; valid && i < COUNT_OF(parsers); i++) {
        const cJSON *node = cJSON_GetObjectItemCaseSensitive(root, keys[i]);
        valid = !node || parsers[i](parser, node);
    }
    return valid;
}

int config_parse(const char *path, const char *bytes, size_t size, bool lenient,
                 struct settings *out, struct failure *failure)
{
    AUTO_FREE char *text = config_text_clean(bytes, &size);
    struct parser parser = {
        .path = path, .text = text, .lenient = lenient, .out = out, .failure = failure};
    struct json_flaw flaw = {0};

    *out = default_settings;
    if (text && strspn(text, " \t\r\n") == size)
        return 0;
    cJSON *root = text ? json_read(text, size, &flaw) : NULL;
    if (!root && !flaw.what)
        return failure_set_errno(failure, ENOMEM, "cannot read %s", path);
    if (!root && strlen(text) < size)
        flaw =
            (struct json_flaw){strlen(text), "this is a NUL byte; save the file as UTF-8", false};
    else if (!root && strncmp(text + flaw.offset, "/*", 2) == 0)
        flaw.what = "this comment never ends; add */";

    bool valid = root ? parse_root(&parser, root) : refuse(&parser, flaw.offset, "%s", flaw.what);
    cJSON_Delete(root);
    if (valid)
        return 0;
    settings_free(out);
    return SHMSYNC_EINVAL;
}
