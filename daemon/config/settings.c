#include "daemon/config/settings.h"

#include <syslog.h>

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
            [QUOTA_SHM_BYTES] = UINT64_C(4) << 30,     \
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
    [QUOTA_SHM_BYTES] = "shm_bytes",
};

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
