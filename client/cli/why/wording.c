#include "client/cli/why/wording.h"

#include <string.h>

#include "client/cli/report/kinds.h"

static const struct wording wordings[] = {
    {"holders", .several = ", which hold its {permits} permits"},
    {"signalers", .absent = "{absent} signaler{s} yet to come",
     .root_absent = "only {opened} of {declared} signalers opened {object}",
     .waiters_are_done = true},
    {"owner", .nobody = " for its value to be dropped"},
    {"ranks", .absent = "{ranks}, which nobody has opened",
     .root_absent = "nobody has opened {ranks} of {object}"},
    {"no_signaler", .nobody = ", which has no signaler", .root = "nobody signals {object}"},
    {"no_initialiser", .nobody = ", which nobody is initialising",
     .root = "nobody initialises {object}"},
    {"not_woken", .nobody = ", and could go on",
     .root = "{waiters} {have} not run since the wait ended", .any_kind = true},
};

struct wording wording_of(const struct stall *stall)
{
    struct wording wording = {stall->cause, .aside = " (cause: {cause})"};

    for (size_t i = 0; i < COUNT_OF(wordings); i++) {
        if (strcmp(wordings[i].cause, stall->cause) == 0 &&
            (wordings[i].any_kind || kind_is_known(stall->object)))
            wording = wordings[i];
    }
    if (!wording.absent)
        wording.absent = "{absent} member{s} yet to come";
    if (!wording.root_absent)
        wording.root_absent = "{object} lacks {absent} member{s}";
    if (!wording.root)
        wording.root = "no member in particular holds up {object}";
    return wording;
}
