#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/cli/report/report.h"

int command_status(const struct arguments *arguments)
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
