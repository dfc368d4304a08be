#include "daemon/config/quota.h"

struct account *accounts;

static struct account **account_place(uid_t uid)
{
    struct account **place = &accounts;
    while (*place && (*place)->uid != uid)
        place = &(*place)->next;
    return place;
}

uint64_t quota_limit(uid_t uid, enum quota quota)
{
    for (size_t i = 0; i < settings.user_count; i++) {
        if (settings.users[i].uid == uid)
            return settings.users[i].limits[quota];
    }
    return settings.limits[quota];
}

int quota_check(uid_t uid, enum quota quota, uint64_t amount, struct failure *failure)
{
    const struct account *account = *account_place(uid);
    uint64_t used = account ? account->used[quota] : 0;
    uint64_t limit = quota_limit(uid, quota);

    if (used <= limit && amount <= limit - used)
        return 0;
    return failure_set(failure, SHMSYNC_EQUOTA,
                       "uid %u has %lu of its quota of %lu %s, and needs %lu more; free some, or "
                       "raise \"%s\" in shmsyncd's configuration",
                       uid, used, limit, quota_names[quota], amount, quota_names[quota]);
}

/* Without memory for an account the charge is lost, which errs on the side of serving. */
void quota_charge(uid_t uid, enum quota quota, uint64_t amount)
{
    struct account **place = account_place(uid);

    if (!*place && (*place = calloc(1, sizeof(**place))))
        (*place)->uid = uid;
    if (*place)
        (*place)->used[quota] += amount;
}

void quota_refund(uid_t uid, enum quota quota, uint64_t amount)
{
    struct account **place = account_place(uid);
    struct account *account = *place;
    if (!account)
        return;

    account->used[quota] -= MIN(amount, account->used[quota]);
    for (size_t i = 0; i < QUOTA_COUNT; i++) {
        if (account->used[i])
            return;
    }
    *place = account->next;
    free(account);
}
