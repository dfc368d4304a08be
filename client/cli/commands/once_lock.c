/* once and lock: running a program while this process owns an attempt or a permit. */
#include <sys/wait.h>

#include "client/cli/wrap/child.h"
#include "client/cli/wrap/script.h"
#include "client/cli/wrap/warden.h"
#include "client/internal.h"

#define EXITS_OF_GUARD                                                                            \
    "Ends as COMMAND did, or exits with 124 on a timeout, 125 on another error of its own, 126\n" \
    "if COMMAND cannot be run, or 127 if it is not found.\n"

static int guard_fail(int result)
{
    complain("%s", shmsync_last_error());
    return result == SHMSYNC_ETIMEDOUT ? EXIT_OWN_TIMEOUT : EXIT_OWN_FAILURE;
}

static void environment_set(const char *name, uint64_t number)
{
    char digits[NAME_SIZE] = "";

    text_append(digits, sizeof(digits), "%lu", number);
    if (setenv(name, digits, true) < 0)
        memory_check(NULL);
}

/* A program that was killed had no chance to tidy up, so to the next owner it is a death. */
static int guard_leave(struct script *script, int status)
{
    if (WIFSIGNALED(status)) {
        char reason[NAME_SIZE] = "";
        text_append(reason, sizeof(reason), "its command was killed by signal %d",
                    WTERMSIG(status));
        shmsync_abandon(script->space, reason);
        script->space = NULL;
    }
    script_leave(script);
    return child_exit_as(status);
}

/* Only success shows that a repair is done. A program that was killed is news of its own. */
static bool is_unrepaired(int taken, int status)
{
    return taken == SHMSYNC_OWNER_DIED && WIFEXITED(status) && WEXITSTATUS(status) != 0;
}

static int once_run(const struct arguments *arguments)
{
    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    struct open_request open = script_request(&script, KIND_ONCE);
    if (result == 0)
        result = kind_open(script.space, &open, &script.once);
    if (result == 0)
        result = shmsync_once_begin(script.once, script_timeout(&script));
    if (result <= 0)
        return result < 0 ? guard_fail(result) : EXIT_SUCCESS;

    uint64_t attempt = 0;
    shmsync_once_attempt(script.once, &attempt);
    environment_set("SHMSYNC_ATTEMPT", attempt);
    environment_set("SHMSYNC_OWNER_DIED", result == SHMSYNC_OWNER_DIED);

    /* Leaving without publishing fails the attempt. */
    int status = warden_run(arguments->program);
    if (is_unrepaired(result, status))
        binding_return_attempt((shmsync_once *)script.handle);
    if (status == 0 && (result = shmsync_once_publish(script.once, NULL, 0)) < 0)
        return guard_fail(result);
    return guard_leave(&script, status);
}

static int lock_run(const struct arguments *arguments)
{
    uint32_t permit = 0;

    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    struct open_request open = script_request(&script, KIND_LOCK);
    open.size = (uint32_t)option_number(arguments, OPTION_PERMITS, 1);
    if (result == 0)
        result = kind_open(script.space, &open, &script.lock);
    if (result == 0)
        result = shmsync_lock_acquire(script.lock, script_timeout(&script), &permit);
    if (result < 0)
        return guard_fail(result);

    environment_set("SHMSYNC_PERMIT", permit);
    environment_set("SHMSYNC_OWNER_DIED", result == SHMSYNC_OWNER_DIED);

    int status = warden_run(arguments->program);
    if (is_unrepaired(result, status))
        binding_return_permit(script.lock, permit);
    return guard_leave(&script, status);
}

const struct command command_once = {
    .name = "once",
    .summary = "run a command, unless it has succeeded already",
    .about =
        "Of all who ask, one runs COMMAND while the rest wait. If it succeeds, they and all "
        "who come\n"
        "later exit with 0, until NAME is removed with shmsync rm. If it fails, the next one "
        "tries.\n"
        "\n"
        "COMMAND gets $SHMSYNC_ATTEMPT, which counts from 1, and $SHMSYNC_OWNER_DIED, which "
        "is 1 if\n"
        "an earlier attempt was killed and else 0. If this process is killed, so is COMMAND.\n",
    .operands = OPERANDS_NAME_AND_PROGRAM,
    .offers = {{OFFER_TIMEOUT}, {OFFER_IDLE}, OFFERS_OF_SCRIPT},
    .exits = EXITS_OF_GUARD,
    .run = once_run,
};

const struct command command_lock = {
    .name = "lock",
    .summary = "run a command while holding a lock",
    .about = "Waits for a permit of the lock, and runs COMMAND while holding it.\n"
             "\n"
             "COMMAND gets $SHMSYNC_PERMIT, which counts from 0, and $SHMSYNC_OWNER_DIED, which is "
             "1 if\n"
             "a holder of the permit was killed and none has succeeded since, and else 0. If this "
             "process\n"
             "is killed, so is COMMAND.\n",
    .operands = OPERANDS_NAME_AND_PROGRAM,
    .offers = {{OPTION_PERMITS, "how many may hold the lock at a time (default: 1)"},
               {OFFER_TIMEOUT},
               {OFFER_IDLE},
               OFFERS_OF_SCRIPT},
    .exits = EXITS_OF_GUARD,
    .run = lock_run,
};
