/* signal, wait and barrier. Each invocation is a new member, which remembers nothing. */
#include "client/cli/commands/commands.h"
#include "client/cli/wrap/script.h"

static int exit_code_of(int result)
{
    return result < 0 ? exit_for(result, shmsync_last_error()) : EXIT_SUCCESS;
}

/* A counted signaler would close the semaphore as it left. */
int command_signal(const struct arguments *arguments)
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

int command_wait(const struct arguments *arguments)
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

int command_barrier(const struct arguments *arguments)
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
