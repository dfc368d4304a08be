#include "client/cli/base/logind.h"

#include <glob.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/base/list.h"

#define SYSTEM_UID_MAX 999

/* Each overrides those after it. */
static const char *const config_dirs[] = {"/etc/systemd", "/run/systemd", "/usr/local/lib/systemd",
                                          "/usr/lib/systemd"};

static bool word_is_false(const char *word)
{
    static const char *const words[] = {"0", "no", "n", "false", "f", "off"};

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcasecmp(word, words[i]) == 0)
            return true;
    }
    return false;
}

/* Returns whether there is such a file. */
static bool file_apply(const char *path, bool *removes)
{
    FILE *file = fopen(path, "re");
    char line[256];
    char value[8];

    if (!file)
        return false;
    while (fgets(line, sizeof(line), file)) {
        if (sscanf(line, " RemoveIPC = %7s", value) == 1)
            *removes = !word_is_false(value);
    }
    fclose(file);
    return true;
}

/* By file name, and then as config_dirs has them, which is the order of glob()'s own array. */
static int drop_in_compare(const void *a, const void *b)
{
    int order = strcmp(basename(*(char *const *)a), basename(*(char *const *)b));
    return order ? order : COMPARE(a, b);
}

static void drop_ins_apply(bool *removes)
{
    AUTO_LIST struct list paths = {0};
    glob_t found = {0};

    for (size_t i = 0; i < COUNT_OF(config_dirs); i++) {
        char pattern[64];
        snprintf(pattern, sizeof(pattern), "%s/logind.conf.d/*.conf", config_dirs[i]);
        glob(pattern, i ? GLOB_APPEND : 0, NULL, &found);
    }
    for (size_t i = 0; i < found.gl_pathc; i++)
        list_add(&paths, &found.gl_pathv[i]);
    list_sort(&paths, drop_in_compare);

    const char *previous = "";
    for (size_t i = 0; i < paths.count; i++) {
        const char *path = *(char **)paths.items[i];
        if (strcmp(basename(path), previous) != 0)
            file_apply(path, removes);
        previous = basename(path);
    }
    globfree(&found);
}

static bool user_lingers(uid_t uid)
{
    const struct passwd *user = getpwuid(uid);
    char path[PATH_MAX];

    if (!user)
        return false;
    snprintf(path, sizeof(path), "/var/lib/systemd/linger/%s", user->pw_name);
    return access(path, F_OK) == 0;
}

enum logind_policy logind_policy_for(uid_t uid)
{
    bool removes = true;

    if (access("/run/systemd/system", F_OK) < 0)
        return LOGIND_ABSENT;
    if (uid <= SYSTEM_UID_MAX || user_lingers(uid))
        return LOGIND_SPARES_USER;

    for (size_t i = 0; i < COUNT_OF(config_dirs); i++) {
        char path[64];
        snprintf(path, sizeof(path), "%s/logind.conf", config_dirs[i]);
        if (file_apply(path, &removes))
            break;
    }
    drop_ins_apply(&removes);
    return removes ? LOGIND_REMOVES : LOGIND_KEEPS;
}
