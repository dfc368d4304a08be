#include "daemon/store/fence.h"

#include "daemon/base/log.h"
#include "daemon/store/home.h"

static size_t holds;

int fence_hold(struct failure *failure)
{
    int result = home_set_version(STATE_VERSION_FENCED, failure);
    holds += result == 0;
    return result;
}

void fence_hold_as_found(void)
{
    holds++;
}

void fence_drop(void)
{
    struct failure failure;

    if (--holds == 0 && home_set_version(STATE_VERSION, &failure) < 0)
        log_line(LOG_ERR, "%s", failure.message);
}
