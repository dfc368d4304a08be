/* A judge of JSON that is as strict as RFC 8259, and shares no parser with the daemon. */
#pragma once

#include <stdbool.h>

/* Whether `text` is one value. It allows no white space, since the daemon writes none. */
bool json_is_valid(const char *text);
