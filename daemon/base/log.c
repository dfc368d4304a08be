#include "daemon/base/log.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "shm/paths.h"

int log_level = LOG_INFO;

static bool goes_to_journal(void)
{
    const char *stream = environment_get("JOURNAL_STREAM");
    char own[48] = "";
    struct stat status;

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    text_append(own, sizeof(own), "%lu:%lu", status.st_dev, status.st_ino);
    return strcmp(stream, own) == 0;
}

/* A reader that has stalled must not stall the reports of deaths, so its lines are dropped. */
void log_line(int priority, const char *format, ...)
{
    static unsigned long dropped;
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    char line[2 * MESSAGE_SIZE] = "";
    char shown[ESCAPED_SIZE(sizeof(line))];
    va_list args;

    if (priority > log_level)
        return;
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
    text_escape(shown, sizeof(shown), line);
    if (goes_to_journal())
        fprintf(stderr, "<%d>%s\n", priority, shown);
    else
        fprintf(stderr, "shmsyncd: %s\n", shown);
}

void log_fault(const char *space, const char *what, const shmsync_fault *fault)
{
    char description[MESSAGE_SIZE] = "";
    fault_describe(fault, description, sizeof(description));
    log_line(LOG_WARNING, "space '%s'%s: %s", space, what, description);
}
