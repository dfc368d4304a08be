/* What a command is given. */
#pragma once

#include "client/cli/base/list.h"
#include "client/cli/base/page.h"

enum option {
    OPTION_ADD,
    OPTION_ALL_HOSTS,
    OPTION_CACERT,
    OPTION_CERT,
    OPTION_CLUSTER,
    OPTION_COUNT,
    OPTION_DIR,
    OPTION_DOT,
    OPTION_ETCD,
    OPTION_FORCE,
    OPTION_HOST,
    OPTION_IDLE,
    OPTION_INTERVAL,
    OPTION_JSON,
    OPTION_KEY,
    OPTION_LABEL,
    OPTION_LEASE,
    OPTION_LIFELINE,
    OPTION_LISTEN,
    OPTION_NAME,
    OPTION_NO_FOLLOW,
    OPTION_NO_PERSIST,
    OPTION_OBJECTS,
    OPTION_OLDER_THAN,
    OPTION_PARTIES,
    OPTION_PERMITS,
    OPTION_RANK,
    OPTION_REASON,
    OPTION_SHARED,
    OPTION_SINCE,
    OPTION_SPACE,
    OPTION_STACKS,
    OPTION_TIMEOUT,
    OPTION_TO,
    OPTION_UID,
    OPTION_LIMIT,
};

struct arguments {
    const char *command;
    const char *help;                /* its part of help.txt, which says what it takes */
    const char *texts[OPTION_LIMIT]; /* NULL unless the option was given */
    uint64_t numbers[OPTION_LIMIT];  /* a duration is in nanoseconds */
    struct list names;               /* of objects, and valid */
    char **program;
};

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

/* Such as "--dir". */
const char *option_name(enum option option);

/* Exits as for bad usage if both were given. */
void options_exclude(const struct arguments *arguments, enum option one, enum option other);

_Noreturn void usage_fail(const struct arguments *arguments, const char *format, ...) PRINTF(2, 3);
