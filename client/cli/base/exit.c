#include "client/cli/base/exit.h"

#include "client/cli/base/page.h"

int exit_for(int result, const char *message)
{
    complain("%s", message);
    switch (result) {
    case SHMSYNC_ENODAEMON:
        return EXIT_NO_DAEMON;
    case SHMSYNC_ETIMEDOUT:
        return EXIT_TOO_LONG;
    case SHMSYNC_EPEERDIED:
    case SHMSYNC_EABORTED:
    case SHMSYNC_ECLOSED:
    case SHMSYNC_ELOST:
        return EXIT_FAULT;
    case SHMSYNC_ENOENT:
        return EXIT_NO_SUCH;
    default:
        return EXIT_FAILURE;
    }
}
