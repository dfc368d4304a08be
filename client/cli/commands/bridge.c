#include "client/cli/bridge/bridge.h"
#include "client/cli/commands/commands.h"

/* Its threads are still running, so nothing may be torn down. */
int command_bridge(const struct arguments *arguments)
{
    _exit(bridge_run(arguments));
}
