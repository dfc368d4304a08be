/* What systemd-logind does to a user's files in /dev/shm. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

enum logind_policy {
    LOGIND_ABSENT,
    LOGIND_KEEPS,       /* RemoveIPC=no */
    LOGIND_SPARES_USER, /* it is a system user, or lingers */
    LOGIND_REMOVES,     /* when the user's last session ends */
};

enum logind_policy logind_policy_for(uid_t uid);
