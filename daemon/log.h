/* One line on standard error for each thing that an operator should know. */
#pragma once

#include "shm/failure.h"

void log_line(const char *format, ...) PRINTF(1, 2);

/* Logs "space 'NAME'", then `what`, then the fault. */
void log_fault(const char *space, const char *what, const shmsync_fault *fault);
