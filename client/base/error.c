#include "client/base/error.h"

static _Thread_local struct failure failure;

struct failure *last_failure(void)
{
    return &failure;
}

const char *shmsync_last_error(void)
{
    return failure.message;
}

const shmsync_fault *shmsync_last_fault(void)
{
    return failure.fault.code ? &failure.fault : NULL;
}

const char *shmsync_strerror(int code)
{
    return result_describe(code);
}

const char *shmsync_version(void)
{
    return SHMSYNC_VERSION;
}
