/* Finding out whether the kernel can be relied on to wake the daemon when it marks a life word. */
#pragma once

#include <stdbool.h>

/*
 * gVisor takes bit 7 of the thread's id for FUTEX_PRIVATE_FLAG, and then wakes nobody. So this has
 * a thread with such an id end, which may take 129 threads. In doubt it returns false.
 */
bool marks_wake(void);
