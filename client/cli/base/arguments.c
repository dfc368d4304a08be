/*
 * The options of every subcommand, and their help.
 *
 * getopt_long() is not used because it accepts abbreviations: a script could come to rely on one,
 * and any new option could then break it.
 */
#include <string.h>

#include "client/cli/base/arguments.h"
#include "client/cli/base/units.h"

#define HELP_COLUMN 25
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
    const char *placeholder;
    enum value value;
    uint64_t least;
    uint64_t most;
} spellings[OPTION_LIMIT] = {
    [OPTION_ADD] = {"--add", "N", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_COUNT] = {"--count", "N", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_DIR] = {"--dir", "DIR", .value = VALUE_TEXT},
    [OPTION_DOT] = {.name = "--dot"},
    [OPTION_FORCE] = {.name = "--force"},
    [OPTION_IDLE] = {.name = "--idle"},
    [OPTION_INTERVAL] = {"--interval", "DURATION", .value = VALUE_DURATION},
    [OPTION_JSON] = {.name = "--json"},
    [OPTION_LABEL] = {"--label", "LABEL", .value = VALUE_NAME},
    [OPTION_NAME] = {"--name", "NAME", .value = VALUE_NAME},
    [OPTION_NO_PERSIST] = {.name = "--no-persist"},
    [OPTION_OBJECTS] = {.name = "--objects"},
    [OPTION_OLDER_THAN] = {"--older-than", "DURATION", .value = VALUE_DURATION},
    [OPTION_PARTIES] = {"--parties", "N", VALUE_NUMBER, 1, SHMSYNC_GROUP_MAX},
    [OPTION_PERMITS] = {"--permits", "N", VALUE_NUMBER, 1, SHMSYNC_GROUP_MAX},
    [OPTION_RANK] = {"--rank", "R", VALUE_NUMBER, 0, SHMSYNC_GROUP_MAX - 1},
    [OPTION_REASON] = {"--reason", "TEXT", .value = VALUE_TEXT},
    [OPTION_SHARED] = {.name = "--shared"},
    [OPTION_SPACE] = {"--space", "SPACE", .value = VALUE_NAME},
    [OPTION_TIMEOUT] = {"--timeout", "DURATION", .value = VALUE_DURATION},
    [OPTION_TO] = {"--to", "N", VALUE_NUMBER, 0, SHMSYNC_COUNT_MAX},
    [OPTION_UID] = {"--uid", "UID", VALUE_NUMBER, 0, UID_MAX},
};

static const char *const synopses[] = {
    [OPERANDS_NONE] = "",
    [OPERANDS_NAME] = " NAME",
    [OPERANDS_NAMES] = " NAME...",
    [OPERANDS_PROGRAM] = " -- COMMAND [ARGUMENTS]",
    [OPERANDS_NAME_AND_PROGRAM] = " NAME -- COMMAND [ARGUMENTS]",
};

_Noreturn static void help_print(const struct command *command)
{
    bool has_duration = false;

    printf("Usage: shmsync %s%s%s\n\n%s\n", command->name,
           command->offers[0].option ? " [OPTIONS]" : "", synopses[command->operands],
           command->about);
    for (const struct offer *offer = command->offers; offer->option; offer++) {
        const struct spelling *spelling = &spellings[offer->option];
        int width = printf("  %s %s", spelling->name, spelling->value ? spelling->placeholder : "");
        printf("%*s%s\n%s", HELP_COLUMN - width, "", offer->help, offer[1].option ? "" : "\n");
        has_duration |= spelling->value == VALUE_DURATION;
    }
    if (has_duration)
        fputs("A DURATION is in seconds, or has a unit: 500ms, 30s, 5m, 2h, 1d.\n", stdout);
    fputs(command->exits, stdout);
    exit(EXIT_SUCCESS);
}

void usage_fail(const struct arguments *arguments, const char *format, ...)
{
    char problem[MESSAGE_SIZE];
    va_list args;

    va_start(args, format);
    vsnprintf(problem, sizeof(problem), format, args);
    va_end(args);
    complain("%s; see shmsync %s --help", problem, arguments->command->name);
    exit(EXIT_USAGE);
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
    for (const struct offer *offer = arguments->command->offers; offer->option; offer++) {
        const char *name = spellings[offer->option].name;
        if (strlen(name) == length && strncmp(name, word, length) == 0)
            return offer->option;
    }
    usage_fail(arguments, "unknown option '%.*s'", (int)length, word);
}

/* Returns how many words the option took. */
static size_t option_take(struct arguments *arguments, char **words)
{
    const char *word = words[0];
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        help_print(arguments->command);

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

static void name_take(struct arguments *arguments, const char *word)
{
    enum operands operands = arguments->command->operands;

    if (operands == OPERANDS_NAME_AND_PROGRAM && arguments->names.count)
        usage_fail(arguments, "'--' must come between the name '%s' and the command '%s'",
                   (const char *)arguments->names.items[0], word);
    if (operands == OPERANDS_NONE || (operands == OPERANDS_NAME && arguments->names.count))
        usage_fail(arguments, "unexpected argument '%s'", word);
    if (name_flaw(word))
        usage_fail(arguments, "the name %s", name_flaw(word));
    list_add(&arguments->names, word);
}

/* A '--' that comes before the name only ends the options, for a name that starts with '-'. */
void arguments_parse(struct arguments *arguments, char **words)
{
    const struct command *command = arguments->command;
    bool wants_program =
        command->operands == OPERANDS_PROGRAM || command->operands == OPERANDS_NAME_AND_PROGRAM;
    bool wants_name = command->operands != OPERANDS_NONE && command->operands != OPERANDS_PROGRAM;
    bool options_ended = false;

    while (*words && !arguments->program) {
        bool dashes = strcmp(*words, "--") == 0;

        if (dashes && wants_program && (!wants_name || arguments->names.count)) {
            arguments->program = words + 1;
        } else if (dashes && !options_ended) {
            options_ended = true;
            words++;
        } else if (!options_ended && words[0][0] == '-' && words[0][1]) {
            words += option_take(arguments, words);
        } else if (command->operands == OPERANDS_PROGRAM) {
            arguments->program = words;
        } else {
            name_take(arguments, *words++);
        }
    }

    if ((wants_name && !arguments->names.count) ||
        (wants_program && (!arguments->program || !arguments->program[0])))
        usage_fail(arguments, "%s needs%s", command->name, synopses[command->operands]);
    options_exclude(arguments, OPTION_UID, OPTION_SHARED);
}
