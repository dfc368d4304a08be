#include "daemon/log.h"

#include <stdio.h>

void log_line(const char *format, ...)
{
    char line[2 * MESSAGE_SIZE] = "";
    va_list args;

    va_start(args, format);
    text_append_list(line, sizeof(line), format, args);
    va_end(args);
    fprintf(stderr, "shmsyncd: %s\n", line);
}

void log_fault(const char *space, const char *what, const shmsync_fault *fault)
{
    char description[MESSAGE_SIZE] = "";
    fault_describe(fault, description, sizeof(description));
    log_line("space '%s'%s: %s", space, what, description);
}
