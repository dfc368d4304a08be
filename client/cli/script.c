#include "client/cli/script.h"

#include "client/cli/query.h"
#include "client/handle.h"

int script_attach(struct script *script, const struct arguments *arguments)
{
    char label[NAME_SIZE] = "";

    *script = (struct script){
        .arguments = arguments,
        .name = arguments->names.items[0],
        .deadline = deadline_after(clock_now(), option_duration(arguments, OPTION_TIMEOUT, NEVER)),
    };
    if (option_given(arguments, OPTION_LABEL))
        text_append(label, sizeof(label), "%s", arguments->texts[OPTION_LABEL]);
    else
        text_append(label, sizeof(label), "shmsync-%s", arguments->command->name);

    shmsync_options options = {
        .dir = arguments->texts[OPTION_DIR],
        .label = label,
        .connect_timeout_ns = daemon_patience(arguments, 0),
    };
    return shmsync_attach(arguments->texts[OPTION_SPACE], &options, &script->space);
}

uint32_t script_flags(const struct script *script)
{
    return option_given(script->arguments, OPTION_IDLE) ? SHMSYNC_IDLE : 0;
}

/*
 * SHMSYNC_PERSIST on the first open would also change an object that exists. A script that merely
 * waited for a server's semaphore would then leave its count to the server's next run.
 */
int script_persist(struct script *script)
{
    const struct handle *handle = script->handle;
    const struct handle_record *record = catalog_at(script->space->catalog, handle->ref);

    bool creator = record->flags & HANDLE_CREATOR;
    bool inherited = handle->object->flags; /* a successor has its predecessor's lifetime */
    if (!creator || inherited || option_given(script->arguments, OPTION_NO_PERSIST))
        return 0;

    struct open_request request = {
        .kind = handle->object->kind,
        .name = script->name,
        .flags = SHMSYNC_PERSIST,
        .role = handle->object->kind == KIND_BARRIER ? HANDLE_ONLOOKER : 0,
        .size = handle->object->kind == KIND_SEMAPHORE ? 0 : handle->size,
    };
    struct handle *second = NULL;
    int result = handle_open(script->space, &request, sizeof(*second), &second);
    handle_close(second);
    return result;
}

int64_t script_timeout(const struct script *script)
{
    if (script->deadline == NEVER)
        return SHMSYNC_FOREVER;
    int64_t left = script->deadline - clock_now();
    return MAX(left, 0);
}

void script_leave(struct script *script)
{
    handle_close(script->handle);
    shmsync_detach(script->space);
    script->handle = NULL;
    script->space = NULL;
}
