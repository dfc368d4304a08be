#include "client/cli/wrap/script.h"

#include "client/cli/query/query.h"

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
        text_append(label, sizeof(label), "shmsync-%s", arguments->command);

    shmsync_options options = {
        .dir = arguments->texts[OPTION_DIR],
        .label = label,
        .connect_timeout_ns = daemon_patience(arguments, 0),
    };
    return shmsync_attach(arguments->texts[OPTION_SPACE], &options, &script->space);
}

/*
 * SHMSYNC_PERSIST would also change an object that exists. A script that merely waited for a
 * server's semaphore would then leave its count to the server's next run.
 */
struct open_request script_request(const struct script *script, enum object_kind kind)
{
    return (struct open_request){
        .kind = kind,
        .name = script->name,
        .flags = option_given(script->arguments, OPTION_IDLE) ? SHMSYNC_IDLE : 0,
        .role = option_given(script->arguments, OPTION_NO_PERSIST) ? 0 : HANDLE_KEEP_NEW,
    };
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
    kind_close(script->handle);
    shmsync_detach(script->space);
    script->handle = NULL;
    script->space = NULL;
}
