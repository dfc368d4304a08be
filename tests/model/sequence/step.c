#include "tests/model/sequence/step.h"

const char *const kind_names[KIND_COUNT] = {
    [SEMAPHORE] = "semaphore", [BARRIER] = "barrier", [LOCK] = "lock",
    [ONCE] = "once",           [ATOMIC] = "atomic",   [BUFFER] = "buffer",
    [EVENT] = "event",         [CHANNEL] = "channel", [QUEUE] = "queue",
};

const char *const object_names[NAMES] = {"a", "b", "c"};

static const char *const verbs[VERB_COUNT] = {
    [RESTART] = "restart the daemon",
    [ATTACH] = "attach",
    [DETACH] = "detach",
    [ABANDON] = "abandon",
    [DIE] = "die",
    [ABORT_SPACE] = "abort the space",
    [CHECK_SPACE] = "check the space",
    [UNLINK] = "unlink",
    [OPEN] = "open",
    [CLOSE_HANDLE] = "close",
    [RENEW] = "renew",
    [ABORT_OBJECT] = "abort",
    [SIGNAL] = "signal",
    [WAIT] = "wait",
    [ARRIVE] = "arrive",
    [ACQUIRE] = "acquire",
    [RELEASE] = "release",
    [BEGIN] = "begin",
    [PUBLISH] = "publish",
    [PUBLISH_BOUND] = "publish bound",
    [FAIL] = "fail",
    [FAIL_FOR_GOOD] = "fail for good",
    [GET] = "get",
    [RESET] = "reset",
    [ADD] = "add",
    [SET] = "set",
    [CLEAR] = "clear",
    [ASK] = "ask",
    [SEND] = "send",
    [RECEIVE] = "receive",
    [CONNECT] = "wait for the other ends",
    [PUT] = "put",
    [START] = "start a call",
    [NEXT] = "read a part",
    [CLOSE_CALL] = "close a call",
    [TAKE] = "take",
    [SEND_PART] = "send a part",
    [REPLY] = "reply",
    [FINISH] = "finish",
};

void step_print(const struct step *step, const struct outcome *outcome, FILE *file)
{
    if (step->verb != RESTART)
        fprintf(file, "member %u: ", step->member);
    fputs(verbs[step->verb], file);
    if (step->verb >= OPEN)
        fprintf(file, " %s in slot %u", kind_names[step->kind], step->slot);
    if (step->verb == OPEN || step->verb == UNLINK)
        fprintf(file, " '%s'", object_names[step->name]);
    if (step->size)
        fprintf(file, ", size %d", (int)step->size);
    if (step->flags)
        fprintf(file, ", flags %#x", step->flags);
    if (step->message.bytes)
        fprintf(file, ", %u bytes of %u", step->message.bytes, step->message.fill);
    fprintf(file, " (%u) -> %d, value %lu, culprit %u", step->argument, outcome->result,
            outcome->value, outcome->culprit);
    if (outcome->message.bytes)
        fprintf(file, ", %u bytes of %u", outcome->message.bytes, outcome->message.fill);
    fputc('\n', file);
}
