#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/cli.h"
#include "client/cli/query.h"
#include "client/cli/table.h"

static const char usage[] =
    "Usage: shmsync status [--json] [--dir DIR]\n"
    "\n"
    "Shows the spaces, their members, their objects and who waits.\n"
    "\n"
    "  --json     print the daemon's answer as one line of JSON\n"
    "  --dir DIR  the daemon's directory (default: $SHMSYNC_DIR, else the first of\n"
    "             $XDG_RUNTIME_DIR/shmsync and /run/shmsync that exists)\n"
    "\n"
    "Exits with 0, 1 on an error, 2 on bad usage, or 3 if no daemon answers.\n";

static bool has_text(const cJSON *object, const char *key, const char *text)
{
    return strcmp(query_text(object, key), text) == 0;
}

static void describe_member(const cJSON *member, struct row *row)
{
    CELL_APPEND(row, 0, "%s", query_text(member, "label"));
    CELL_APPEND(row, 1, "%s", query_text(member, "pid"));
    if (cJSON_IsTrue(query_item(member, "vital")))
        CELL_APPEND(row, 2, "vital");
    if (cJSON_IsTrue(query_item(member, "observer")))
        CELL_APPEND(row, 2, "observer");
}

static void describe_object(const cJSON *object, struct row *row)
{
    const cJSON *fault = query_item(object, "fault");

    CELL_APPEND(row, 0, "%s", query_text(object, "name"));
    CELL_APPEND(row, 1, "%s", query_text(object, "kind"));
    CELL_APPEND(row, 2, "%s", query_text(object, "handles"));

    if (has_text(object, "kind", "lock"))
        CELL_APPEND(row, 3, "%s of %s held", query_text(object, "held"),
                    query_text(object, "permits"));
    else if (has_text(object, "kind", "barrier"))
        CELL_APPEND(row, 3, "%s ranks, %s rounds done", query_text(object, "ranks"),
                    query_text(object, "rounds"));
    else if (query_item(object, "state"))
        CELL_APPEND(row, 3, "%s", query_text(object, "state"));
    else
        CELL_APPEND(row, 3, "value %s", query_text(object, "value"));

    if (query_item(object, "bytes") && !has_text(object, "bytes", "0"))
        CELL_APPEND(row, 3, ", %s bytes", query_text(object, "bytes"));
    if (query_item(object, "device"))
        CELL_APPEND(row, 3, " on %s", query_text(object, "device"));
    const cJSON *mappers = query_item(object, "mapped_by");
    const cJSON *mapper;
    cJSON_ArrayForEach(mapper, mappers)
        CELL_APPEND(row, 3, mapper == mappers->child ? ", mapped by %s" : " %s",
                    query_text(mapper, "label"));
    if (!has_text(object, "lifetime", "space"))
        CELL_APPEND(row, 3, ", %s", query_text(object, "lifetime"));
    if (fault)
        CELL_APPEND(row, 3, ", %s: %s", has_text(fault, "cause", "closed") ? "closed" : "broken",
                    query_text(fault, "message"));
}

static void describe_wait(const cJSON *wait, struct row *row)
{
    uint64_t tenths = strtoull(query_text(wait, "waited_ns"), NULL, 10) / (SECOND / 10);

    CELL_APPEND(row, 0, "%s (pid %s)", query_text(wait, "label"), query_text(wait, "pid"));
    CELL_APPEND(row, 1, "%s", query_text(wait, "object"));
    CELL_APPEND(row, 2, "%s", query_text(wait, "for"));
    if (!has_text(wait, "target", "0"))
        CELL_APPEND(row, 2, " %s", query_text(wait, "target"));
    CELL_APPEND(row, 3, "%lu.%lu s%s", tenths / 10, tenths % 10,
                cJSON_IsTrue(query_item(wait, "idle")) ? ", idle" : "");
}

static void space_print(const cJSON *space)
{
    static const char *const members[] = {"MEMBER", "PID", "ROLE", ""};
    static const char *const expected[] = {"EXPECTED", "PID", "", ""};
    static const char *const objects[] = {"OBJECT", "KIND", "HANDLES", "STATE"};
    static const char *const waits[] = {"WAITER", "AT", "FOR", "WAITED"};
    char title[2 * MESSAGE_SIZE] = "";

    text_append(title, sizeof(title), "Space %s (uid %s)", query_text(space, "name"),
                query_text(space, "uid"));
    if (query_item(space, "fault"))
        text_append(title, sizeof(title), " has ended: %s",
                    query_text(query_item(space, "fault"), "message"));
    puts(title);

    table_print(members, query_item(space, "members"), describe_member);
    table_print(expected, query_item(space, "expected"), describe_member);
    table_print(objects, query_item(space, "objects"), describe_object);
    table_print(waits, query_item(space, "waits"), describe_wait);
}

static bool status_print(const char *json)
{
    cJSON *status = query_parse(json);
    const cJSON *spaces = query_item(status, "spaces");
    bool readable = cJSON_IsArray(spaces);
    const cJSON *space;

    setlocale(LC_CTYPE, "C.UTF-8"); /* for the widths of names */
    if (readable && !spaces->child)
        puts("No spaces.");
    cJSON_ArrayForEach(space, spaces) {
        space_print(space);
        if (space->next)
            putchar('\n');
    }
    cJSON_Delete(status);
    return readable;
}

int command_status(int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"dir", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *dir = NULL;
    bool as_json = false;

    for (int option; (option = option_next(argc, argv, options, usage)) != -1;) {
        if (option == 'j')
            as_json = true;
        else
            dir = optarg;
    }
    if (optind < argc) {
        complain("unexpected argument '%s'; see shmsync status --help", argv[optind]);
        return EXIT_USAGE;
    }

    struct failure failure;
    AUTO_FREE char *json = NULL;
    int result = query_call(dir, "status", &json, &failure);
    if (result < 0) {
        complain("%s", failure.message);
        return result == SHMSYNC_ENODAEMON ? EXIT_NO_DAEMON : EXIT_FAILURE;
    }

    if (as_json) {
        puts(json);
    } else if (!status_print(json)) {
        complain("cannot read the daemon's answer; try --json");
        return EXIT_FAILURE;
    }
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    complain("cannot write the output: %s", strerror(errno));
    return EXIT_FAILURE;
}
