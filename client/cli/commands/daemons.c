/* Finding daemons: in the default directories, and among this user's processes. */
#include <dirent.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/base/process.h"
#include "client/cli/base/units.h"
#include "client/cli/commands/commands.h"
#include "client/cli/query/query.h"
#include "client/cli/report/table.h"

#define ANSWER_TIMEOUT (2 * SECOND) /* one that is stopped should not hold up the list for long */

struct sighting {
    char dir[PATH_MAX];
    struct stat identity;
    pid_t pid;                  /* 0 if only the directory was found */
    char command[MESSAGE_SIZE]; /* the job of a private daemon */
};

/* Returns the entry for a directory that has a control socket, however it is spelled. */
static struct sighting *sighting_add(struct list *sightings, const char *dir)
{
    AUTO_CLOSE int fd = open(dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat identity;

    if (fd < 0 || fstat(fd, &identity) < 0 || faccessat(fd, CONTROL_SOCKET, F_OK, 0) < 0)
        return NULL;
    for (size_t i = 0; i < sightings->count; i++) {
        struct sighting *sighting = sightings->items[i];
        if (sighting->identity.st_dev == identity.st_dev &&
            sighting->identity.st_ino == identity.st_ino)
            return sighting;
    }

    struct sighting *sighting = memory_allocate(sizeof(*sighting));
    snprintf(sighting->dir, sizeof(sighting->dir), "%s", dir);
    sighting->identity = identity;
    list_add(sightings, sighting);
    return sighting;
}

static void defaults_search(struct list *sightings, const char *given)
{
    const char *runtime = environment_get("XDG_RUNTIME_DIR");
    struct failure failure;
    char dir[PATH_MAX];

    if (paths_choose_dir(given, DIR_TO_FIND, dir, &failure) == 0)
        sighting_add(sightings, dir);
    for (size_t rank = 0; default_dir_at(rank, runtime, dir); rank++)
        sighting_add(sightings, dir);
}

/*
 * A daemon keeps its state file open, which tells its directory however that was chosen. The path
 * is the daemon's own: if it has other mounts, as in a container, the way leads through its root.
 */
static bool descriptor_tells_dir(pid_t pid, int fds, const char *fd, char dir[PATH_MAX])
{
    char path[PATH_MAX] = "";
    struct stat opened;
    struct stat here;

    if (readlinkat(fds, fd, path, sizeof(path) - 1) <= 0 || !strrchr(path, '/') ||
        strcmp(strrchr(path, '/'), "/" STATE_FILE) != 0 || fstatat(fds, fd, &opened, 0) < 0)
        return false;

    bool same =
        stat(path, &here) == 0 && here.st_dev == opened.st_dev && here.st_ino == opened.st_ino;
    return snprintf(dir, PATH_MAX, "%s%s", same ? "" : process_path(pid, "root").text,
                    dirname(path)) < PATH_MAX;
}

static bool process_tells_dir(pid_t pid, char dir[PATH_MAX])
{
    DIR *fds = opendir(process_path(pid, "fd").text);
    bool found = false;

    if (!fds)
        return false;
    for (struct dirent *entry; !found && (entry = readdir(fds));)
        found = descriptor_tells_dir(pid, dirfd(fds), entry->d_name, dir);
    closedir(fds);
    return found;
}

/* If the process is `shmsync run -- COMMAND`, gives the command. */
static void job_read(pid_t pid, char command[MESSAGE_SIZE])
{
    AUTO_CLOSE int fd = open(process_path(pid, "cmdline").text, O_RDONLY | O_CLOEXEC);
    char words[MESSAGE_SIZE] = "";
    ssize_t size = fd < 0 ? -1 : read(fd, words, sizeof(words) - 2);
    const char *word = words + strlen(words) + 1;

    if (size <= 0 || strcmp(word, "run") != 0)
        return;
    for (word += sizeof("run"); word < words + size; word += strlen(word) + 1) {
        if (command[0] || strcmp(word, "--") != 0)
            text_append(command, MESSAGE_SIZE, "%s%s", command[0] ? " " : "", word);
    }
}

static void processes_search(struct list *sightings)
{
    DIR *processes = opendir("/proc");

    if (!processes)
        return;
    for (struct dirent *entry; (entry = readdir(processes));) {
        struct process process;
        char dir[PATH_MAX];
        uint64_t pid;

        if (!number_parse(entry->d_name, &pid) || !process_read((pid_t)pid, &process) ||
            strcmp(process.name, "shmsyncd") != 0 || (geteuid() && process.uid != geteuid()) ||
            !process_tells_dir((pid_t)pid, dir))
            continue;

        struct sighting *sighting = sighting_add(sightings, dir);
        if (sighting && !sighting->pid) {
            sighting->pid = (pid_t)pid;
            job_read(process.parent, sighting->command);
        }
    }
    closedir(processes);
}

static int name_compare(const void *a, const void *b)
{
    return json_compare(a, b, "name");
}

static bool keeps_spaces_alone(void *context, const char *path, cJSON *item)
{
    (void)context, (void)item;
    return strcmp(path, ".result.spaces") == 0;
}

static void sighting_ask(cJSON *daemons, const struct sighting *sighting, int64_t timeout)
{
    AUTO_QUERY struct query query = {.dir = sighting->dir, .answer_timeout = timeout};
    AUTO_JSON cJSON *status = NULL;
    int result =
        query_sift(&query, "status", NULL, &(struct sieve){.keeps = keeps_spaces_alone}, &status);
    const cJSON *daemon = json_item(status, "daemon");
    cJSON *json = json_append_object(daemons);

    json_add_text(json, "dir", sighting->dir);
    if (sighting->pid)
        json_add_number(json, "pid", (uint64_t)sighting->pid);
    else
        json_add_copy(json, daemon, "pid");
    json_add_copy(json, daemon, "uid");
    json_add_copy(json, daemon, "mode");
    json_add_copy(json, daemon, "version");
    json_add_copy(json, daemon, "started_ns");
    json_add_text(json, "command", sighting->command[0] ? sighting->command : NULL);
    json_add_text(json, "error", result < 0 ? query.failure.message : NULL);

    cJSON *names = cJSON_AddArrayToObject(json, "spaces");
    AUTO_LIST struct list spaces = json_sorted(status, "spaces", name_compare);
    for (size_t i = 0; i < spaces.count; i++)
        cJSON_AddItemToArray(names, cJSON_CreateString(json_text(spaces.items[i], "name")));
}

static void daemons_print(const cJSON *daemons)
{
    struct table table = {.headings = {"DIR", "PID", "MODE", "UP", "SPACES", "COMMAND"}};
    const cJSON *daemon;

    cJSON_ArrayForEach(daemon, daemons) {
        bool silent = json_has(daemon, "error");
        size_t spaces = json_length(daemon, "spaces");

        table_row(&table, silent ? STYLE_BAD : STYLE_PLAIN);
        table_cell(&table, "%s", json_text(daemon, "dir"));
        table_cell(&table, "%s", json_text(daemon, "pid"));
        table_cell(&table, "%s", silent ? "no answer" : json_text(daemon, "mode"));
        table_cell(&table, "%s", silent ? "" : age_phrase(json_number(daemon, "started_ns")).text);
        table_cell(&table, "%s", spaces ? json_item(daemon, "spaces")->child->valuestring : "");
        if (spaces > 1)
            table_append(&table, " and %zu more", spaces - 1);
        table_cell(&table, "%s", json_text(daemon, "command"));
    }
    if (table.rows.count)
        table_print(&table, page_standard());
    else
        puts("No daemons.");
}

int command_daemons(const struct arguments *arguments)
{
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    cJSON *daemons = cJSON_AddArrayToObject(json, "daemons");
    struct list sightings = {0};

    defaults_search(&sightings, arguments->texts[OPTION_DIR]);
    processes_search(&sightings);
    for (size_t i = 0; i < sightings.count; i++)
        sighting_ask(daemons, sightings.items[i], daemon_patience(arguments, ANSWER_TIMEOUT));
    list_free_items(&sightings);

    if (option_given(arguments, OPTION_JSON))
        json_print(json);
    else
        daemons_print(daemons);
    return EXIT_SUCCESS;
}
