#include "daemon/kinds/kind.h"

static void describe(cJSON *entry, const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    json_put_count(entry, "value", atomic_load(&cell->state));
}

const struct kind atomic_kind = {.describe = describe};
