#include "client/cli/query/query.h"
#include "client/cli/report/report.h"

static int status_run(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_JSON cJSON *status = NULL;

    int result = query_status(&query, arguments, &status);
    if (result < 0)
        return exit_for(result, query.failure.message);

    if (option_given(arguments, OPTION_JSON))
        json_print(status);
    else
        report_print(page_standard(), status);
    return EXIT_SUCCESS;
}

const struct command command_status = {
    .name = "status",
    .summary = "show waits, members, objects and recent faults",
    .about = "Shows each space with its waits, members and objects, and the recent faults.\n",
    .offers = {{OPTION_JSON, "print the daemon's answer as one line of JSON"},
               {OFFER_SPACE_FILTER},
               {OPTION_NAME, "only the objects of this name, and the waits on them"},
               {OFFER_UID_FILTER},
               {OFFER_SHARED_FILTER},
               {OFFER_DIR},
               {OFFER_PATIENCE}},
    .exits = EXITS_OF_QUERY,
    .run = status_run,
};
