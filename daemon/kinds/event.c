#include "daemon/kinds/kind.h"
#include "shm/counter.h"

static uint64_t count_of(const struct object *object)
{
    return counter_read(object_cell(object), memory_order_acquire);
}

static void describe(cJSON *entry, const struct object *object)
{
    cJSON_AddBoolToObject(entry, "set", count_of(object) % 2 == 1);
}

static const char *cause(const struct object *object, uint32_t goal, uint64_t count)
{
    (void)goal;
    return count_of(object) >= count ? CAUSE_NOT_WOKEN : "not_set";
}

const struct kind event_kind = {.describe = describe, .cause = cause};
