#include "client/cli/commands/commands.h"
#include "client/cli/query/hosts.h"
#include "client/cli/report/report.h"
#include "client/cli/why/explain.h"
#include "client/cli/why/merge.h"
#include "client/cli/why/stacks.h"
#include "client/cli/why/survey.h"

static void status_explain(const struct arguments *arguments, const cJSON *status, uint64_t blur)
{
    bool as_json = option_given(arguments, OPTION_JSON);
    bool as_dot = option_given(arguments, OPTION_DOT);
    AUTO_LIST struct list spaces = json_sorted(status, "spaces", space_compare);
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    cJSON *explained = cJSON_AddArrayToObject(json, "spaces");
    size_t count = 0;

    if (as_dot)
        puts("digraph waits {");
    for (size_t i = 0; i < spaces.count; i++) {
        AUTO_GRAPH struct graph graph;
        graph_build(&graph, status, spaces.items[i]);
        graph_solve(&graph, blur);
        if (!graph.stalls.count && !json_length(graph.space, "unheard") &&
            (as_json || as_dot || !json_has(graph.space, "fault")))
            continue;
        if (option_given(arguments, OPTION_STACKS))
            stacks_add(&graph);

        if (as_json) {
            explain_in_json(explained, &graph);
        } else if (as_dot) {
            explain_in_dot(stdout, &graph, count);
        } else {
            fputs(count ? "\n" : "", stdout);
            explain_in_words(page_standard(), &graph);
        }
        count++;
    }

    if (as_json)
        json_print(json);
    else if (as_dot)
        puts("}");
    else if (!count)
        puts("Nobody is waiting.");
}

int command_why(const struct arguments *arguments)
{
    options_exclude(arguments, OPTION_JSON, OPTION_DOT);
    options_exclude(arguments, OPTION_STACKS, OPTION_DOT);

    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_SURVEY struct survey survey = {.keeps_bridged = option_given(arguments, OPTION_ALL_HOSTS)};
    int result = survey_take(&survey, &query, arguments);
    if (result < 0)
        return exit_for(result, query.failure.message);
    if (survey.keeps_bridged) {
        int64_t start = clock_now();
        hosts_add(arguments, survey.status);
        hosts_merge(survey.status);
        survey.blur += (uint64_t)(clock_now() - start);
    }
    /* A probe must not pass for a job that has vanished, or whose name is misspelt. */
    if (option_given(arguments, OPTION_SPACE) && !survey.spaces) {
        complain("there is no space '%s'; see shmsync status", arguments->texts[OPTION_SPACE]);
        return EXIT_NO_SUCH;
    }
    status_explain(arguments, survey.status, survey.blur);

    const cJSON *spaces = json_item(survey.status, "spaces");
    const cJSON *space;
    cJSON_ArrayForEach(space, spaces) {
        if (space_longest_wait(space) > option_number(arguments, OPTION_OLDER_THAN, UINT64_MAX))
            return EXIT_TOO_LONG;
    }
    return EXIT_SUCCESS;
}
