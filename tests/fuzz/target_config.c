/* Any bytes as the configuration. A refusal must give its place, and leave nothing allocated. */
#include <grp.h>
#include <pwd.h>
#include <syslog.h>

#include "daemon/config/parse.h"
#include "tests/fuzz/fuzz.h"

#define PATH "shmsyncd.json"

/* The linker puts these in the real ones' place, so that no name service sees what is made up. */
struct passwd *__wrap_getpwnam(const char *name);
struct group *__wrap_getgrnam(const char *name);

struct passwd *__wrap_getpwnam(const char *name)
{
    static struct passwd alice = {.pw_uid = 1000};
    return strcmp(name, "alice") == 0 ? &alice : NULL;
}

struct group *__wrap_getgrnam(const char *name)
{
    static struct group staff = {.gr_gid = 50};
    return strcmp(name, "staff") == 0 ? &staff : NULL;
}

void target_prepare(void)
{
    static const char *const seeds[] = {
        "{\"log_level\": \"warning\", \"quotas\": {\"connections\": 1, \"control_connections\": 2,"
        " \"spaces\": \"3\", \"objects\": 4e1, \"handles\": \"unlimited\", \"buffers\": 0}}",
        "{\"user_quotas\": {\"alice\": {\"buffer_bytes\": \"1.5 GiB\"}, \"7\": {}}}",
        "{\"shared_spaces\": {\"m\\u00f6dels\": {\"users\": [\"alice\", 7], \"groups\": "
        "[\"staff\"]}}}",
        "\xef\xbb\xbf// one\r\n# two\r{/* three */ \"quotas\": {\"bufer_bytes\": \"2KB\",},}",
    };
    static const uint16_t wide[] = u"\ufeff{\"log_level\": \"\U0001f600\"}";

    seeds_add_texts(seeds, COUNT_OF(seeds));
    seed_add(wide, sizeof(wide) - sizeof(wide[0]));
}

void target_run(const uint8_t *data, size_t size)
{
    struct settings parsed;
    struct failure failure;

    if (config_parse(PATH, (const char *)data, size, false, &parsed, &failure) < 0) {
        require_fit_to_show(failure.message, MESSAGE_SIZE);
        REQUIRE(strncmp(failure.message, PATH ":", strlen(PATH ":")) == 0);
        return;
    }

    REQUIRE(parsed.log_level >= LOG_ERR && parsed.log_level <= LOG_INFO);
    for (size_t i = 0; i < parsed.share_count; i++)
        REQUIRE(!name_flaw(parsed.shares[i].space));
    settings_free(&parsed);
}
