/*
 * abort, rm and reload.
 *
 * They use the control socket. Attaching would start a space that is not there, is refused by one
 * that has ended, and gives root no way into another user's.
 */
#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/internal.h"

/* A script should not fail because the daemon happens to be restarting. */
static struct query query_make_patient(const struct arguments *arguments)
{
    struct query query = query_make(arguments);
    query.connect_timeout = daemon_patience(arguments, RESTART_PATIENCE);
    return query;
}

static cJSON *space_params(const struct arguments *arguments)
{
    cJSON *params = query_filters(arguments);
    const char *inherited = environment_get("SHMSYNC_SPACE");
    if (!option_given(arguments, OPTION_SPACE))
        json_add_text(params, "space", inherited ? inherited : "default");
    return params;
}

int command_abort(const struct arguments *arguments)
{
    AUTO_JSON cJSON *params = space_params(arguments);
    AUTO_QUERY struct query query = query_make_patient(arguments);

    if (option_given(arguments, OPTION_REASON)) {
        char reason[NAME_SIZE];
        text_clean(reason, sizeof(reason), arguments->texts[OPTION_REASON]);
        json_add_text(params, "reason", reason);
    }
    int result = query_call(&query, "abort", params, NULL);
    return result < 0 ? exit_for(result, query.failure.message) : EXIT_SUCCESS;
}

int command_rm(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make_patient(arguments);
    int code = EXIT_SUCCESS;

    for (size_t i = 0; i < arguments->names.count; i++) {
        AUTO_JSON cJSON *params = space_params(arguments);
        json_add_text(params, "name", arguments->names.items[i]);

        int result = query_call(&query, "unlink", params, NULL);
        if (result < 0 && result != SHMSYNC_ENOENT)
            return exit_for(result, query.failure.message);
        if (result < 0 && !option_given(arguments, OPTION_FORCE))
            code = exit_for(result, query.failure.message);
    }
    return code;
}

int command_reload(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make_patient(arguments);

    int result = query_call(&query, "reload", NULL, NULL);
    return result < 0 ? exit_for(result, query.failure.message) : EXIT_SUCCESS;
}
