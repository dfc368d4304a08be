/* once and lock: running a program while this process owns an attempt or a permit. */
#include <sys/wait.h>

#include "client/cli/commands/commands.h"
#include "client/cli/wrap/child.h"
#include "client/cli/wrap/script.h"
#include "client/cli/wrap/warden.h"
#include "client/internal.h"

static int wrapper_fail(int result)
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
static int wrapper_leave(struct script *script, int status)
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

int command_once(const struct arguments *arguments)
{
    AUTO_SCRIPT struct script script;
    int result = script_attach(&script, arguments);
    struct open_request open = script_request(&script, KIND_ONCE);
    if (result == 0)
        result = kind_open(script.space, &open, &script.once);
    if (result == 0)
        result = shmsync_once_begin(script.once, script_timeout(&script));
    if (result <= 0)
        return result < 0 ? wrapper_fail(result) : EXIT_SUCCESS;

    uint64_t attempt = 0;
    shmsync_once_attempt(script.once, &attempt);
    environment_set("SHMSYNC_ATTEMPT", attempt);
    environment_set("SHMSYNC_OWNER_DIED", result == SHMSYNC_OWNER_DIED);

    /* Leaving without publishing fails the attempt. */
    int status = warden_run(arguments->program);
    if (is_unrepaired(result, status))
        binding_return_attempt((shmsync_once *)script.handle);
    if (status == 0 && (result = shmsync_once_publish(script.once, NULL, 0)) < 0)
        return wrapper_fail(result);
    return wrapper_leave(&script, status);
}

int command_lock(const struct arguments *arguments)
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
        return wrapper_fail(result);

    environment_set("SHMSYNC_PERMIT", permit);
    environment_set("SHMSYNC_OWNER_DIED", result == SHMSYNC_OWNER_DIED);

    int status = warden_run(arguments->program);
    if (is_unrepaired(result, status))
        binding_return_permit(script.lock, permit);
    return wrapper_leave(&script, status);
}
