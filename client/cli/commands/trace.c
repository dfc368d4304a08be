#include "client/cli/commands/commands.h"
#include "client/cli/trace/timeline.h"

int command_trace(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make(arguments);
    __attribute__((cleanup(timeline_free))) struct timeline timeline = {0};

    int result = timeline_read(&timeline, &query, arguments);
    if (result < 0)
        return exit_for(result, query.failure.message);
    if (option_given(arguments, OPTION_SPACE) && !option_given(arguments, OPTION_SINCE) &&
        !timeline.members.count) {
        complain("nothing is known of a space '%s'; see shmsync status",
                 arguments->texts[OPTION_SPACE]);
        return EXIT_NO_SUCH;
    }
    timeline_arrange(&timeline);
    timeline_print(&timeline);
    return EXIT_SUCCESS;
}
