/* The JSON form of each thing; docs/control.md lists the fields. Each fills in `entry`. */
#pragma once

#include "daemon/kinds/naming.h"
#include "daemon/life/access.h"
#include "daemon/store/history.h"

/* Says how this daemon was started, and when. */
void describe_init(const char *mode);

void describe_daemon(cJSON *entry, const struct caller *caller);
void describe_place(cJSON *entry, const char *key, const char *space, uint32_t owner,
                    uint32_t creator);
void describe_member(cJSON *entry, const struct member *member);
void describe_object(cJSON *entry, const struct object *object);
void describe_fault(cJSON *entry, const shmsync_fault *fault);
void describe_history(cJSON *entry, const struct history_entry *history);
void describe_tally(cJSON *entry, const struct tally *tally);
