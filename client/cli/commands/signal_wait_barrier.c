/* signal, wait and barrier. Each invocation is a new member, which remembers nothing. */
#include "client/cli/wrap/script.h"

#define EXITS_OF_WAIT                                                                             \
    "Exits with 0, 1 on an error, 2 on bad usage, 3 if no daemon answers, 4 on a timeout, or 5\n" \
    "if the object is broken or closed or the space has ended.\n"

static int exit_code_of(int result)
{
    return result < 0 ? exit_for(result, shmsync_last_error()) : EXIT_SUCCESS;
}

/* A counted signaler would close the semaphore as it left. */
static int signal_run(const struct arguments *arguments)
{
    options_exclude(arguments, OPTION_ADD, OPTION_TO);

    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    struct open_request open = script_request(&script, KIND_SEMAPHORE);
    open.role |= HANDLE_SIGNALER;
    open.size = SHMSYNC_ANYONE;
    if (result == 0)
        result = kind_open(script.space, &open, &script.sem);
    if (result == 0 && option_given(arguments, OPTION_TO))
        result = shmsync_sem_advance(script.sem, arguments->numbers[OPTION_TO]);
    else if (result == 0)
        result = shmsync_sem_add(script.sem, option_number(arguments, OPTION_ADD, 1));
    return exit_code_of(result);
}

static int wait_for_count(const struct arguments *arguments)
{
    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    struct open_request open = script_request(&script, KIND_SEMAPHORE);
    if (result == 0)
        result = kind_open(script.space, &open, &script.sem);
    if (result == 0)
        result = shmsync_sem_wait_value(script.sem, option_number(arguments, OPTION_COUNT, 1),
                                        script_timeout(&script));
    return exit_code_of(result);
}

/* The first rank to leave closes the barrier, so the next round of invocations renews it. */
static int rank_open(struct script *script, uint32_t parties)
{
    struct open_request open = script_request(script, KIND_BARRIER);
    uint32_t last = (uint32_t)option_number(script->arguments, OPTION_RANK, parties - 1);
    int result;

    open.flags |= SHMSYNC_RENEW;
    open.size = parties;
    open.rank = (uint32_t)option_number(script->arguments, OPTION_RANK, 0);
    do
        result = kind_open(script->space, &open, &script->barrier);
    while (result == SHMSYNC_EBUSY && open.rank++ < last);
    return result;
}

static int barrier_run(const struct arguments *arguments)
{
    uint32_t parties = (uint32_t)option_number(arguments, OPTION_PARTIES, 0);
    if (!parties)
        usage_fail(arguments, "barrier needs --parties, the number of those who meet");
    if (option_number(arguments, OPTION_RANK, 0) >= parties)
        usage_fail(arguments, "--rank counts from 0, so with --parties %u it is at most %u",
                   parties, parties - 1);

    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    if (result == 0)
        result = rank_open(&script, parties);
    if (result == 0)
        result = shmsync_barrier_wait(script.barrier, script_timeout(&script));
    return exit_code_of(result);
}

const struct command command_signal = {
    .name = "signal",
    .summary = "raise a semaphore's count",
    .about =
        "Raises the count of a semaphore by one. A semaphore that this creates stays until it is\n"
        "removed with shmsync rm, so the signal may come before the wait.\n",
    .operands = OPERANDS_NAME,
    .offers = {{OPTION_ADD, "raise it by N"},
               {OPTION_TO, "raise it to N, unless it is there already"},
               {OFFER_PATIENCE},
               OFFERS_OF_SCRIPT},
    .exits = "Exits with 0, 1 on an error, 2 on bad usage, 3 if no daemon answers, or 5 if the\n"
             "semaphore is broken or the space has ended.\n",
    .run = signal_run,
};

const struct command command_wait = {
    .name = "wait",
    .summary = "wait for a semaphore's count",
    .about =
        "Waits until a semaphore has been signalled. It consumes nothing: every wait sees every\n"
        "signal, until the semaphore is removed with shmsync rm.\n",
    .operands = OPERANDS_NAME,
    .offers = {{OPTION_COUNT, "wait until the count is at least N (default: 1)"},
               {OFFER_TIMEOUT},
               {OFFER_IDLE},
               OFFERS_OF_SCRIPT},
    .exits = EXITS_OF_WAIT,
    .run = wait_for_count,
};

const struct command command_barrier = {
    .name = "barrier",
    .summary = "wait until all ranks have come",
    .about =
        "Waits until all ranks have come to the barrier. If one that has come is killed or gives\n"
        "up, the rest fail. Either way the next invocations can use the name again.\n",
    .operands = OPERANDS_NAME,
    .offers = {{OPTION_PARTIES, "how many meet (required)"},
               {OPTION_RANK, "which of them this is, from 0 (default: the first that is free)"},
               {OFFER_TIMEOUT},
               {OFFER_IDLE},
               OFFERS_OF_SCRIPT},
    .exits = EXITS_OF_WAIT,
    .run = barrier_run,
};
