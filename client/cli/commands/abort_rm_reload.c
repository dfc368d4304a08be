/*
 * abort, rm and reload.
 *
 * They use the control socket. Attaching would start a space that is not there, is refused by one
 * that has ended, and gives root no way into another user's.
 */
#include "client/cli/query/query.h"
#include "client/internal.h"

#define OFFER_UID OPTION_UID, "that user's space, for root and the daemon's user"
#define OFFER_SHARED OPTION_SHARED, "the shared space, for root and the daemon's user"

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

static int abort_run(const struct arguments *arguments)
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

static int rm_run(const struct arguments *arguments)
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

static int reload_run(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make_patient(arguments);

    int result = query_call(&query, "reload", NULL, NULL);
    return result < 0 ? exit_for(result, query.failure.message) : EXIT_SUCCESS;
}

const struct command command_abort = {
    .name = "abort",
    .summary = "end a space, and so every wait in it",
    .about =
        "Ends a space: every wait in it fails, and so does attaching, until its last member has\n"
        "left.\n",
    .offers = {{OPTION_REASON, "what the members are told"},
               {OFFER_SPACE},
               {OFFER_UID},
               {OFFER_SHARED},
               {OFFER_DIR},
               {OFFER_PATIENCE}},
    .exits =
        "Exits with 0, 1 on an error, 2 on bad usage, 3 if no daemon answers, or 6 if there is\n"
        "no such space.\n",
    .run = abort_run,
};

const struct command command_rm = {
    .name = "rm",
    .summary = "remove objects",
    .about =
        "Removes the names of objects. Those who have one open keep it; the next to use its name\n"
        "gets a new one.\n",
    .operands = OPERANDS_NAMES,
    .offers = {{OPTION_FORCE, "a missing object or space is no error"},
               {OFFER_SPACE},
               {OFFER_UID},
               {OFFER_SHARED},
               {OFFER_DIR},
               {OFFER_PATIENCE}},
    .exits = "Exits with 0, 1 on an error, 2 on bad usage, 3 if no daemon answers, or 6 if one of\n"
             "the objects does not exist.\n",
    .run = rm_run,
};

const struct command command_reload = {
    .name = "reload",
    .summary = "have the daemon read its configuration again",
    .about =
        "Has the daemon read its configuration again, and returns when it has. After an error the\n"
        "old settings stay. Only root and the daemon's user may do this.\n",
    .offers = {{OFFER_DIR}, {OFFER_PATIENCE}},
    .exits = EXITS_OF_QUERY,
    .run = reload_run,
};
