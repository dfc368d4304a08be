#include "daemon/kinds/kind.h"

static void describe(cJSON *entry, const struct object *object)
{
    struct object_cell *cell = object_cell(object);
    json_put_count(entry, "marks", atomic_load(&cell->state));
}

const struct kind tally_kind = {.describe = describe};
