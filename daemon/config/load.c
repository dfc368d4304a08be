#include "daemon/config/load.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/base/log.h"
#include "daemon/config/parse.h"
#include "shm/paths.h"

#define FILE_LIMIT ((size_t)1 << 20)

static struct {
    char path[PATH_MAX]; /* empty if no file is ever read */
    bool optional;
    bool loaded;
    char *text; /* of the settings in force, or NULL */
    size_t size;
    char copy[PATH_MAX]; /* empty until the daemon has started */
} source;

/* A pipe could hold up the loop, so it is refused. */
static int file_read(int fd, char *text, size_t *size, struct failure *failure)
{
    struct stat status;

    if (fstat(fd, &status) < 0 || S_ISDIR(status.st_mode) || S_ISFIFO(status.st_mode))
        return failure_set(failure, SHMSYNC_EINVAL, "%s is not a file; name a JSON file",
                           source.path);
    for (ssize_t got; (got = read(fd, text + *size, FILE_LIMIT + 1 - *size));
         *size += (size_t)got) {
        if (got < 0)
            return failure_set_errno(failure, errno, "cannot read %s", source.path);
    }
    if (*size > FILE_LIMIT)
        return failure_set(failure, SHMSYNC_ERANGE, "%s is larger than the limit of 1 MiB",
                           source.path);
    return 0;
}

static void copy_save(void)
{
    char draft[PATH_MAX + sizeof(".new")];

    if (!source.copy[0])
        return;
    snprintf(draft, sizeof(draft), "%s.new", source.copy);
    AUTO_CLOSE int fd =
        source.text ? open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600) : -1;
    if (fd < 0 || write(fd, source.text, source.size) != (ssize_t)source.size ||
        rename(draft, source.copy) < 0) {
        unlink(draft);
        unlink(source.copy);
    }
}

/* With -1 for `fd`, the defaults. */
static int settings_take(int fd, bool lenient, struct failure *failure)
{
    AUTO_FREE char *text = fd < 0 ? NULL : malloc(FILE_LIMIT + 1);
    struct settings fresh = default_settings;
    size_t size = 0;

    if (fd >= 0 && !text)
        return failure_set_errno(failure, ENOMEM, "cannot read %s", source.path);
    int result = text ? file_read(fd, text, &size, failure) : 0;
    /* An editor may have only just emptied or moved the file, to write it anew. */
    if (result == 0 && !size && source.size && source.path[0])
        return failure_set(failure, SHMSYNC_EINVAL,
                           "%s is empty or gone; for the defaults, write {}", source.path);
    if (result == 0 && text)
        result = config_parse(source.path, text, size, lenient, &fresh, failure);
    if (result < 0)
        return result;

    settings_free(&settings);
    settings = fresh;
    log_level = settings.log_level;
    free(source.text);
    source.text = text;
    source.size = size;
    text = NULL;
    return 0;
}

int settings_reload(struct failure *failure)
{
    AUTO_CLOSE int fd = open(source.path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && !(source.optional && errno == ENOENT))
        return failure_set_errno(failure, errno, "cannot open %s", source.path);

    int result = settings_take(fd, false, failure);
    if (result == 0) {
        source.loaded = true;
        copy_save();
    }
    return result;
}

void settings_recall(const char *copy)
{
    struct failure ignored;

    AUTO_CLOSE int fd = open(copy, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    settings_take(fd, true, &ignored);
}

void settings_keep_copy(const char *copy)
{
    snprintf(source.copy, sizeof(source.copy), "%s", copy);
    if (source.loaded)
        copy_save();
}

int settings_load(const char *given, bool look, struct failure *failure)
{
    const char *dir = environment_get("CONFIGURATION_DIRECTORY");
    char cwd[PATH_MAX] = "";
    int length = 0;

    /* The daemon may leave its directory before a reload. */
    if (given && given[0] && given[0] != '/' && !getcwd(cwd, sizeof(cwd)))
        return failure_set_errno(failure, errno, "cannot resolve '%s'", given);
    if (given)
        length = snprintf(source.path, PATH_MAX, "%s%s%s", cwd, cwd[0] ? "/" : "", given);
    else if (look)
        length = snprintf(source.path, PATH_MAX, "%s/shmsyncd.json", dir ? dir : "/etc/shmsync");
    if (length >= PATH_MAX)
        return failure_set_errno(failure, ENAMETOOLONG, "cannot open the configuration");

    source.optional = !given;
    return settings_reload(failure);
}

const char *settings_path(void)
{
    return source.text ? source.path : NULL;
}
