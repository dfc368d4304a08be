#include "daemon/settings.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>

#include "daemon/config.h"
#include "shm/paths.h"

#define FILE_LIMIT ((size_t)1 << 20)

#define DEFAULTS                                       \
    {                                                  \
        .log_level = LOG_INFO, .limits = {             \
            [QUOTA_CONNECTIONS] = 8192,                \
            [QUOTA_CONTROL_CONNECTIONS] = 64,          \
            [QUOTA_SPACES] = 1024,                     \
            [QUOTA_OBJECTS] = 1000000,                 \
            [QUOTA_HANDLES] = 4000000,                 \
            [QUOTA_BUFFERS] = 65536,                   \
            [QUOTA_BUFFER_BYTES] = UINT64_C(16) << 40, \
        }                                              \
    }

const struct settings default_settings = DEFAULTS;
struct settings settings = DEFAULTS;

const char *const quota_names[QUOTA_COUNT + 1] = {
    [QUOTA_CONNECTIONS] = "connections",
    [QUOTA_CONTROL_CONNECTIONS] = "control_connections",
    [QUOTA_SPACES] = "spaces",
    [QUOTA_OBJECTS] = "objects",
    [QUOTA_HANDLES] = "handles",
    [QUOTA_BUFFERS] = "buffers",
    [QUOTA_BUFFER_BYTES] = "buffer_bytes",
};

static struct {
    char path[PATH_MAX]; /* empty if no file is ever read */
    bool optional;
    bool found;
} source;

void settings_free(struct settings *unwanted)
{
    for (size_t i = 0; i < unwanted->share_count; i++) {
        free(unwanted->shares[i].users.ids);
        free(unwanted->shares[i].groups.ids);
    }
    free(unwanted->shares);
    free(unwanted->users);
    *unwanted = default_settings;
}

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

static int file_parse(int fd, struct settings *out, struct failure *failure)
{
    AUTO_FREE char *text = malloc(FILE_LIMIT + 1);
    size_t size = 0;

    if (!text)
        return failure_set_errno(failure, ENOMEM, "cannot read %s", source.path);
    int result = file_read(fd, text, &size, failure);
    return result < 0 ? result : config_parse(source.path, text, size, out, failure);
}

int settings_reload(struct failure *failure)
{
    struct settings fresh = default_settings;
    AUTO_CLOSE int fd = open(source.path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

    if (fd < 0 && !(source.optional && errno == ENOENT))
        return failure_set_errno(failure, errno, "cannot open %s", source.path);
    int result = fd < 0 ? 0 : file_parse(fd, &fresh, failure);
    if (result < 0)
        return result;

    settings_free(&settings);
    settings = fresh;
    source.found = fd >= 0;
    return 0;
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
    return source.found ? source.path : NULL;
}
