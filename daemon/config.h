/* The configuration's text, and what it means. */
#pragma once

#include "daemon/settings.h"

/* Fills `*out` if all is well. A failure names the place, as "PATH:LINE:COLUMN: ". */
int config_parse(const char *path, const char *bytes, size_t size, struct settings *out,
                 struct failure *failure);
