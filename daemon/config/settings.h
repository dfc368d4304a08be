/* What the configuration sets; docs/operations.md describes it. */
#pragma once

#include <sys/types.h>

#include "shm/failure.h"

enum quota {
    QUOTA_CONNECTIONS,
    QUOTA_CONTROL_CONNECTIONS,
    QUOTA_SPACES,
    QUOTA_OBJECTS,
    QUOTA_HANDLES,
    QUOTA_BUFFERS,
    QUOTA_BUFFER_BYTES, /* from here on they are sizes */
    QUOTA_SHM_BYTES,
    QUOTA_COUNT,
};

#define UNLIMITED UINT64_MAX

/* As the configuration spells them. The list ends with NULL. */
extern const char *const quota_names[QUOTA_COUNT + 1];

struct user_limits {
    uid_t uid;
    uint64_t limits[QUOTA_COUNT];
};

struct id_list {
    uint32_t *ids;
    size_t count;
};

struct share {
    char space[NAME_SIZE];
    struct id_list users;
    struct id_list groups;
};

struct settings {
    int log_level; /* a LOG_* priority */
    uint64_t limits[QUOTA_COUNT];
    struct user_limits *users;
    size_t user_count;
    struct share *shares;
    size_t share_count;
};

extern const struct settings default_settings;

/* Those in force. A reload replaces them, so no pointer into them outlasts a callback. */
extern struct settings settings;

void settings_free(struct settings *unwanted);
