/* Reading the configuration file into the settings that are in force. */
#pragma once

#include "daemon/config/settings.h"

/* Reads `given`, or if that is NULL the default file, unless `look` is false or there is none. */
int settings_load(const char *given, bool look, struct failure *failure);

/* From now on keeps a copy of the file that is in force at this path. */
void settings_keep_copy(const char *copy);

/* Takes up the copy that the last daemon kept, so that it stays in force if a load fails. */
void settings_recall(const char *copy);

/* Loads again. After a failure the old settings stay. */
int settings_reload(struct failure *failure);

/* The file that they came from, or NULL. */
const char *settings_path(void);
