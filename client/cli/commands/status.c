#include "client/cli/commands/commands.h"
#include "client/cli/query/hosts.h"
#include "client/cli/report/report.h"

static void host_print(struct page *page, const cJSON *host)
{
    page_break(page);
    page_styled(page, STYLE_STRONG, "Host %s of cluster %s", json_text(host, "host"),
                json_text(host, "cluster"));
    if (json_flag(host, "local"))
        page_line(page, STYLE_PLAIN, " is this one.");
    else if (json_has(host, "error"))
        page_line(page, STYLE_WARNING, ": %s", json_text(host, "error"));
    else if (!json_has(host, "status"))
        page_line(page, STYLE_WARNING,
                  json_is(host, "state", "lost") ? " was lost." : " has left.");
    else
        page_line(page, STYLE_PLAIN, ":");
    if (json_has(host, "status")) {
        page_break(page);
        report_print(page, json_item(host, "status"));
    }
}

static int host_compare(const void *a, const void *b)
{
    return COMPARE(json_flag(b, "local"), json_flag(a, "local")) ?: json_compare(a, b, "host");
}

static void hosts_print(struct page *page, const cJSON *status)
{
    const cJSON *spaces = json_item(status, "spaces");
    const cJSON *space;

    cJSON_ArrayForEach(space, spaces) {
        AUTO_LIST struct list hosts = json_sorted(space, "hosts", host_compare);
        if (json_has(space, "hosts_error"))
            complain("space '%s': %s", json_text(space, "name"), json_text(space, "hosts_error"));
        for (size_t i = 0; i < hosts.count; i++)
            host_print(page, hosts.items[i]);
    }
}

int command_status(const struct arguments *arguments)
{
    AUTO_QUERY struct query query = query_make(arguments);
    AUTO_JSON cJSON *status = NULL;

    int result = query_status(&query, arguments, &status);
    if (result < 0)
        return exit_for(result, query.failure.message);

    if (option_given(arguments, OPTION_ALL_HOSTS))
        hosts_add(arguments, status);
    if (option_given(arguments, OPTION_JSON)) {
        json_print(status);
    } else {
        report_print(page_standard(), status);
        hosts_print(page_standard(), status);
    }
    return EXIT_SUCCESS;
}
