/*
 * Parsing a command's options and operands, which are those that its help lists.
 *
 * getopt_long() is not used because it accepts abbreviations: a script could come to rely on one,
 * and any new option could then break it.
 */
#include "client/cli/base/arguments.h"

#include <string.h>

#include "client/cli/base/exit.h"
#include "client/cli/base/units.h"

#define UID_MAX (UINT32_MAX - 1)

enum value {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_NAME,
    VALUE_NUMBER,
    VALUE_DURATION,
};

static const struct spelling {
    const char *name;
    enum value value;
    uint64_t least;
    uint64_t most;
} spellings[OPTION_LIMIT] = {
    [OPTION_ADD] = {"--add", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_ALL_HOSTS] = {.name = "--all-hosts"},
    [OPTION_CACERT] = {"--cacert", .value = VALUE_TEXT},
    [OPTION_CERT] = {"--cert", .value = VALUE_TEXT},
    [OPTION_CLUSTER] = {"--cluster", .value = VALUE_NAME},
    [OPTION_COUNT] = {"--count", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_DIR] = {"--dir", .value = VALUE_TEXT},
    [OPTION_DOT] = {.name = "--dot"},
    [OPTION_ETCD] = {"--etcd", .value = VALUE_TEXT},
    [OPTION_FORCE] = {.name = "--force"},
    [OPTION_HOST] = {"--host", .value = VALUE_NAME},
    [OPTION_IDLE] = {.name = "--idle"},
    [OPTION_INTERVAL] = {"--interval", .value = VALUE_DURATION},
    [OPTION_JSON] = {.name = "--json"},
    [OPTION_KEY] = {"--key", .value = VALUE_TEXT},
    [OPTION_LABEL] = {"--label", .value = VALUE_NAME},
    [OPTION_LEASE] = {"--lease", .value = VALUE_DURATION},
    [OPTION_LIFELINE] = {"--lifeline", VALUE_NUMBER, 0, INT32_MAX},
    [OPTION_LISTEN] = {"--listen", .value = VALUE_TEXT},
    [OPTION_NAME] = {"--name", .value = VALUE_NAME},
    [OPTION_NO_FOLLOW] = {.name = "--no-follow"},
    [OPTION_NO_PERSIST] = {.name = "--no-persist"},
    [OPTION_OBJECTS] = {.name = "--objects"},
    [OPTION_OLDER_THAN] = {"--older-than", .value = VALUE_DURATION},
    [OPTION_PARTIES] = {"--parties", VALUE_NUMBER, 1, SHMSYNC_GROUP_MAX},
    [OPTION_PERMITS] = {"--permits", VALUE_NUMBER, 1, SHMSYNC_GROUP_MAX},
    [OPTION_RANK] = {"--rank", VALUE_NUMBER, 0, SHMSYNC_GROUP_MAX - 1},
    [OPTION_REASON] = {"--reason", .value = VALUE_TEXT},
    [OPTION_SHARED] = {.name = "--shared"},
    [OPTION_SINCE] = {"--since", .value = VALUE_DURATION},
    [OPTION_SPACE] = {"--space", .value = VALUE_NAME},
    [OPTION_STACKS] = {.name = "--stacks"},
    [OPTION_TIMEOUT] = {"--timeout", .value = VALUE_DURATION},
    [OPTION_TO] = {"--to", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_UID] = {"--uid", VALUE_NUMBER, 0, UID_MAX},
};

struct operands {
    char synopsis[64]; /* such as " NAME -- COMMAND [ARGUMENTS]" */
    bool name;
    bool more_names;
    bool program;
};

void usage_fail(const struct arguments *arguments, const char *format, ...)
{
    char problem[MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    complain("%s; see shmsync %s --help", problem, arguments->command);
    exit(EXIT_USAGE);
}

const char *option_name(enum option option)
{
    return spellings[option].name;
}

void options_exclude(const struct arguments *arguments, enum option one, enum option other)
{
    if (option_given(arguments, one) && option_given(arguments, other))
        usage_fail(arguments, "%s and %s do not go together", spellings[one].name,
                   spellings[other].name);
}

static void value_take(struct arguments *arguments, enum option option, const char *text)
{
    const struct spelling *spelling = &spellings[option];
    uint64_t *number = &arguments->numbers[option];

    arguments->texts[option] = text;
    if (spelling->value == VALUE_NAME && name_flaw(text))
        usage_fail(arguments, "the value of %s %s", spelling->name, name_flaw(text));
    if (spelling->value == VALUE_DURATION && !duration_parse(text, (int64_t *)number))
        usage_fail(arguments, "%s needs a duration such as 30s or 500ms, not '%s'", spelling->name,
                   text);
    if (spelling->value == VALUE_NUMBER &&
        (!number_parse(text, number) || *number < spelling->least || *number > spelling->most))
        usage_fail(arguments, "%s needs a number from %lu to %lu, not '%s'", spelling->name,
                   spelling->least, spelling->most, text);
}

static enum option option_find(const struct arguments *arguments, const char *word, size_t length)
{
    for (enum option option = 0; option < OPTION_LIMIT; option++) {
        const char *name = spellings[option].name;
        char line[32];

        snprintf(line, sizeof(line), "\n  %s ", name);
        if (strlen(name) == length && strncmp(name, word, length) == 0 &&
            strstr(arguments->help, line))
            return option;
    }
    usage_fail(arguments, "unknown option '%.*s'", (int)length, word);
}

/* Returns how many words the option took. */
static size_t option_take(struct arguments *arguments, char **words)
{
    const char *word = words[0];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
        fputs(arguments->help, stdout);
        exit(EXIT_SUCCESS);
    }

    size_t length = strcspn(word, "=");
    enum option option = option_find(arguments, word, length);
    bool joined = word[length];

    if (spellings[option].value == VALUE_NONE) {
        if (joined)
            usage_fail(arguments, "%s takes no value", spellings[option].name);
        arguments->texts[option] = word;
        return 1;
    }
    if (!joined && (!words[1] || strcmp(words[1], "--") == 0))
        usage_fail(arguments, "a value must follow '%s'", word);
    value_take(arguments, option, joined ? word + length + 1 : words[1]);
    return joined ? 1 : 2;
}

static struct operands operands_of(const struct arguments *arguments)
{
    struct operands operands = {0};
    const char *rest = arguments->help + strlen("Usage: shmsync ") + strlen(arguments->command);

    if (strncmp(rest, " [OPTIONS]", strlen(" [OPTIONS]")) == 0)
        rest += strlen(" [OPTIONS]");
    snprintf(operands.synopsis, sizeof(operands.synopsis), "%.*s", (int)strcspn(rest, "\n"), rest);
    operands.name = strstr(operands.synopsis, " NAME");
    operands.more_names = strstr(operands.synopsis, " NAME...");
    operands.program = strstr(operands.synopsis, " -- ");
    return operands;
}

static void name_take(struct arguments *arguments, const struct operands *operands,
                      const char *word)
{
    if (operands->program && arguments->names.count)
        usage_fail(arguments, "'--' must come between the name '%s' and the command '%s'",
                   (const char *)arguments->names.items[0], word);
    if (!operands->name || (arguments->names.count && !operands->more_names))
        usage_fail(arguments, "unexpected argument '%s'", word);
    if (name_flaw(word))
        usage_fail(arguments, "the name %s", name_flaw(word));
    list_add(&arguments->names, word);
}

/* A '--' that comes before the name only ends the options, for a name that starts with '-'. */
void arguments_parse(struct arguments *arguments, char **words)
{
    struct operands operands = operands_of(arguments);
    bool options_ended = false;

    while (*words && !arguments->program) {
        bool dashes = strcmp(*words, "--") == 0;

        if (dashes && operands.program && (!operands.name || arguments->names.count)) {
            arguments->program = words + 1;
        } else if (dashes && !options_ended) {
            options_ended = true;
            words++;
        } else if (!options_ended && words[0][0] == '-' && words[0][1]) {
            words += option_take(arguments, words);
        } else if (operands.program && !operands.name) {
            arguments->program = words;
        } else {
            name_take(arguments, &operands, *words++);
        }
    }

    if ((operands.name && !arguments->names.count) ||
        (operands.program && (!arguments->program || !arguments->program[0])))
        usage_fail(arguments, "%s needs%s", arguments->command, operands.synopsis);
    options_exclude(arguments, OPTION_UID, OPTION_SHARED);
}
