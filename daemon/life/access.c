#include "daemon/life/access.h"

#include <string.h>

#include "daemon/config/settings.h"
#include "daemon/life/ending.h"
#include "daemon/model/member.h"

bool caller_is_operator(const struct caller *caller)
{
    return caller->peer.uid == 0 || caller->peer.uid == geteuid();
}

static bool is_listed(const struct id_list *list, uint32_t id)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->ids[i] == id)
            return true;
    }
    return false;
}

static bool has_listed_group(const struct caller *caller, const struct id_list *list)
{
    socklen_t size = 0;

    if (!list->count || is_listed(list, caller->peer.gid))
        return list->count;
    getsockopt(caller->socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size); /* only sets the size */
    AUTO_FREE gid_t *groups = size ? malloc(size) : NULL;
    if (!groups || getsockopt(caller->socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return false;

    for (size_t i = 0; i < size / sizeof(*groups); i++) {
        if (is_listed(list, groups[i]))
            return true;
    }
    return false;
}

static bool shares(const struct caller *caller, const char *space)
{
    for (size_t i = 0; i < settings.share_count; i++) {
        const struct share *share = &settings.shares[i];
        if (strcmp(share->space, space) == 0)
            return is_listed(&share->users, caller->peer.uid) ||
                   has_listed_group(caller, &share->groups);
    }
    return false;
}

bool caller_may_see(const struct caller *caller, uint32_t owner, const char *space)
{
    return caller_is_operator(caller) ||
           (owner == OWNER_SHARED ? shares(caller, space) : owner == caller->peer.uid);
}

/* A job that began in a private space stays there, even if a reload shares the name. */
uint32_t caller_owner_of(const struct caller *caller, const char *space)
{
    if (!shares(caller, space))
        return caller->peer.uid;

    struct space *own = space_find(caller->peer.uid, space);
    if (own)
        space_catch_up(own);
    return own && own->keeper_count ? caller->peer.uid : OWNER_SHARED;
}

int caller_check_split(const struct caller *caller, const char *space, struct failure *failure)
{
    struct space *shared = space_find(OWNER_SHARED, space);
    struct member *member;

    if (!shared || shares(caller, space))
        return 0;
    space_catch_up(shared);
    TAILQ_FOREACH(member, &shared->members, link) {
        if (member_state(member) == MEMBER_LIVE && member->record->uid == caller->peer.uid)
            return failure_set(failure, SHMSYNC_EPERM,
                               "space '%s' is not shared with this process, although its user has "
                               "members there; see \"shared_spaces\" in shmsyncd's configuration",
                               space);
    }
    return 0;
}
