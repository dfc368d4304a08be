/*
 * What each user has. It is part of the index: adoption charges everything again, and refuses
 * nothing, so a lowered quota takes nothing away.
 */
#pragma once

#include "daemon/config/settings.h"

struct account {
    uid_t uid;
    uint64_t used[QUOTA_COUNT];
    struct account *next;
};

extern struct account *accounts;

uint64_t quota_limit(uid_t uid, enum quota quota);

/* Fails with EQUOTA, naming the quota, unless the user may have `amount` more. */
int quota_check(uid_t uid, enum quota quota, uint64_t amount, struct failure *failure);

void quota_charge(uid_t uid, enum quota quota, uint64_t amount);
void quota_refund(uid_t uid, enum quota quota, uint64_t amount);
