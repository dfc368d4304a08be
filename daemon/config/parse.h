/* The configuration's text, and what it means. */
#pragma once

#include "daemon/config/settings.h"

/*
 * Fills `*out` if all is well. A failure names the place, as "PATH:LINE:COLUMN: ". `lenient` is for
 * a text that was accepted before: a user or a group that has gone since then matches nobody.
 */
int config_parse(const char *path, const char *bytes, size_t size, bool lenient,
                 struct settings *out, struct failure *failure);
