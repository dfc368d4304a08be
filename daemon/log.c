#include "daemon/log.h"

#include <poll.h>
#include <stdio.h>

/* A reader that has stalled must not stall the reports of deaths, so its lines are dropped. */
void log_line(const char *format, ...)
{
    static unsigned long dropped;
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    char line[2 * MESSAGE_SIZE] = "";
    va_list args;

    if (poll(&room, 1, 0) == 0) {
        dropped++;
        return;
    }
    va_start(args, format);
    text_append_list(line, sizeof(line), format, args);
    va_end(args);
    if (dropped)
        text_append(line, sizeof(line), " (%lu earlier lines found no reader)", dropped);
    dropped = 0;
    fprintf(stderr, "shmsyncd: %s\n", line);
}

void log_fault(const char *space, const char *what, const shmsync_fault *fault)
{
    char description[MESSAGE_SIZE] = "";
    fault_describe(fault, description, sizeof(description));
    log_line("space '%s'%s: %s", space, what, description);
}
