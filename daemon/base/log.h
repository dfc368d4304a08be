/* One line on standard error for each thing that an operator should know. */
#pragma once

#include <syslog.h>

#include "shm/failure.h"

/* The least urgent priority that is written. */
extern int log_level;

/* `priority` is LOG_ERR, LOG_WARNING or LOG_INFO. */
void log_line(int priority, const char *format, ...) PRINTF(2, 3);

/* Logs "space 'NAME'", then `what`, then the fault. */
void log_fault(const char *space, const char *what, const shmsync_fault *fault);
