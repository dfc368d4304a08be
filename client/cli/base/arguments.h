/* The shmsync command: what a subcommand declares, what it is given, and how it ends. */
#pragma once

#include "client/cli/base/list.h"
#include "client/cli/base/page.h"

enum {
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
    EXIT_TOO_LONG = 4, /* a wait timed out, or `why` found one that is too old */
    EXIT_FAULT = 5,
    EXIT_NO_SUCH = 6,

    /* A subcommand that runs a program leaves the low codes to it, as timeout(1) does. */
    EXIT_OWN_TIMEOUT = 124,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

enum option {
    OPTION_NONE,
    OPTION_ADD,
    OPTION_COUNT,
    OPTION_DIR,
    OPTION_DOT,
    OPTION_FORCE,
    OPTION_IDLE,
    OPTION_INTERVAL,
    OPTION_JSON,
    OPTION_LABEL,
    OPTION_NAME,
    OPTION_NO_PERSIST,
    OPTION_OBJECTS,
    OPTION_OLDER_THAN,
    OPTION_PARTIES,
    OPTION_PERMITS,
    OPTION_RANK,
    OPTION_REASON,
    OPTION_SHARED,
    OPTION_SPACE,
    OPTION_TIMEOUT,
    OPTION_TO,
    OPTION_UID,
    OPTION_LIMIT,
};

enum operands {
    OPERANDS_NONE,
    OPERANDS_NAME,
    OPERANDS_NAMES,
    OPERANDS_PROGRAM,
    OPERANDS_NAME_AND_PROGRAM,
};

struct arguments {
    const struct command *command;
    const char *texts[OPTION_LIMIT]; /* NULL unless the option was given */
    uint64_t numbers[OPTION_LIMIT];  /* a duration is in nanoseconds */
    struct list names;               /* of objects, and valid */
    char **program;
};

#define OFFERS_MAX 10

struct command {
    const char *name;
    const char *summary;
    const char *about;
    enum operands operands;
    struct offer {
        enum option option;
        const char *help;
    } offers[OFFERS_MAX];
    const char *exits;
    int (*run)(const struct arguments *arguments); /* returns the exit code */
};

/* What several commands offer, to go between the braces of a `struct offer`. */
#define OFFER_DIR OPTION_DIR, "the daemon's directory (default: $SHMSYNC_DIR, else the usual ones)"
#define OFFER_SPACE OPTION_SPACE, "the space (default: $SHMSYNC_SPACE, else \"default\")"
#define OFFER_SPACE_FILTER OPTION_SPACE, "only the spaces of this name"
#define OFFER_UID_FILTER OPTION_UID, "only this user's private spaces"
#define OFFER_SHARED_FILTER OPTION_SHARED, "only the shared spaces"
#define OFFER_PATIENCE OPTION_TIMEOUT, "how long the daemon may take to appear and to answer"

#define EXITS_OF_QUERY "Exits with 0, 1 on an error, 2 on bad usage, or 3 if no daemon answers.\n"

extern const struct command command_abort, command_barrier, command_daemons, command_doctor,
    command_events, command_lock, command_metrics, command_once, command_reload, command_rm,
    command_run, command_signal, command_status, command_top, command_wait, command_why;

/* Reads what follows the command's name. It deals with --help and bad usage itself, by exiting. */
void arguments_parse(struct arguments *arguments, char **words);

static inline bool option_given(const struct arguments *arguments, enum option option)
{
    return arguments->texts[option];
}

static inline uint64_t option_number(const struct arguments *arguments, enum option option,
                                     uint64_t otherwise)
{
    return option_given(arguments, option) ? arguments->numbers[option] : otherwise;
}

static inline int64_t option_duration(const struct arguments *arguments, enum option option,
                                      int64_t otherwise)
{
    return (int64_t)option_number(arguments, option, (uint64_t)otherwise);
}

/* Exits as for bad usage if both were given. */
void options_exclude(const struct arguments *arguments, enum option one, enum option other);

_Noreturn void usage_fail(const struct arguments *arguments, const char *format, ...) PRINTF(2, 3);

/* Prints the message of a SHMSYNC_E* code, and returns the exit code for it. */
int exit_for(int result, const char *message);
