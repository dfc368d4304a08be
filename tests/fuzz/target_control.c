/* Any bytes on the control socket of a daemon that has the scene to show, abort and unlink. */
#include "daemon/model/object.h"
#include "tests/fuzz/host.h"
#include "tests/fuzz/script.h"

#define CALL(id, method, params) \
    "{\"jsonrpc\":\"2.0\",\"id\":" id ",\"method\":\"" method "\",\"params\":{" params "}}"

/* The names, and the spaces that have not ended. An unlink or an abort lowers it. */
static size_t scene_measure(void)
{
    const struct space *space;
    const struct object *object;
    size_t count = 0;

    LIST_FOREACH(space, &spaces, link) {
        count += !space_fault(space);
        LIST_FOREACH(object, &space->objects, link)
            count += object_is_named(object);
    }
    return count;
}

static void scene_strike(void)
{
    script_finish();
    host_reset();
}

void target_prepare(void)
{
    static const char *const seeds[] = {
        CALL("1", "status", "\"space\":\"job\",\"name\":\"a\",\"uid\":0"),
        CALL("-1.5e+3", "daemon", "") "\n" CALL("null", "reload", "") "\r\n",
        CALL("\"\\u00e9\\ud83d\\ude00\\n\"", "subscribe",
             "") "\n" CALL("18446744073709551616", "unlink", "\"space\":\"job\",\"name\":\"f\""),
        CALL("2", "subscribe", "\"space\":\"job\"") "\n" CALL(
            "3", "abort", "\"space\":\"job\",\"reason\":\"é\\t\",\"shared\":false"),
        "[" CALL("4", "status", "\"shared\":true") ", 5, " CALL("6", "unsubscribe", "") "]",
        "{\"jsonrpc\":\"2.0\",\"method\":\"status\",\"params\":[[{}],true]}\n\n[]",
    };

    host_open();
    script_play(scene, scene_size);
    atexit(scene_strike);
    seeds_add_texts(seeds, COUNT_OF(seeds));
}

/* The scene costs many times what a request does, so it is kept until an input changes it. */
void target_run(const uint8_t *data, size_t size)
{
    size_t whole = scene_measure();

    host_control(data, size);
    if (scene_measure() == whole)
        return;
    scene_strike();
    script_play(scene, scene_size);
}
