#include "tests/model/sequence/step.h"

const char *const kind_names[KIND_COUNT] = {
    [SEMAPHORE] = "semaphore", [BARRIER] = "barrier", [LOCK] = "lock",
    [ONCE] = "once",           [ATOMIC] = "atomic",   [BUFFER] = "buffer",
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
    fprintf(file, " (%u) -> %d, value %lu, culprit %u\n", step->argument, outcome->result,
            outcome->value, outcome->culprit);
}
