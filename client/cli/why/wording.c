#include "client/cli/why/wording.h"

#include <string.h>

#include "client/cli/report/kinds.h"

#define UNOPENED_READERS                                    \
    .absent = "reader{s} {ranks}, which nobody has opened", \
    .root_absent = "nobody has opened reader{s} {ranks} of {object}"

static const struct wording wordings[] = {
    {"holders", .several = ", which hold its {permits} permits"},
    {"signalers", .absent = "{absent} signaler{s} yet to come",
     .root_absent = "only {opened} of {declared} signalers opened {object}",
     .waiters_are_done = true},
    {"owner", .nobody = " for its value to be dropped"},
    {"ranks", .absent = "rank{s} {ranks}, which nobody has opened",
     .root_absent = "nobody has opened rank{s} {ranks} of {object}"},
    {"no_signaler", .nobody = ", which has no signaler", .root = "nobody signals {object}"},
    {"no_initialiser", .nobody = ", which nobody is initialising",
     .root = "nobody initialises {object}"},
    {"not_woken", .nobody = ", and could go on",
     .root = "{waiters} {have} not run since the wait ended", .any_kind = true},

    {"other_hosts", .nobody = " for other hosts",
     .root = "{object} waits for other hosts, which --all-hosts shows if they answer"},
    {"no_etcd", .nobody = " for etcd", .root = "the bridge of {waiters} cannot reach etcd"},
    {"no_bridge", .nobody = " for a bridge", .root = "the bridge of {waiters} is not running"},

    {"not_set", .nobody = ", which is not set", .root = "nobody has set {object}"},

    {"writer", .about = " to send message {wanted}", .label = "message {wanted}"},
    {"readers", UNOPENED_READERS, .about = ", which {is} {behind} behind",
     .label = "{behind} behind"},
    {"unopened", UNOPENED_READERS},
    {"no_writer", .nobody = ", which has no writer", .root = "nobody writes to {object}"},

    {"worker", .lead = ": job {wanted} has been with ", .about = " for {held}",
     .nobody = " for the worker that has job {wanted}", .label = "job {wanted}"},
    {"caller", .about = " to read the reply to job {wanted}",
     .nobody = " for the caller of job {wanted}", .label = "job {wanted}"},
    {"replies", .nobody = " for room for the reply to job {wanted}",
     .root = "unread replies take up the limit of {object}"},
    {"workers", .aside = " ({queued} queued, {taken} taken)", .about = " to take a job",
     .label = "{queued} queued", .newcomer_would_do = true},
    {"full", .aside = " ({queued} queued, {taken} taken)", .about = " to make room",
     .label = "full", .newcomer_would_do = true},
    {"unfinished", .aside = " ({queued} queued, {taken} taken)", .about = " to empty it",
     .label = "{used} unfinished", .newcomer_would_do = true},
    {"no_worker", .aside = " ({queued} queued)", .nobody = ", which has no worker",
     .root = "{object} has no worker{last}"},
    {"no_job", .nobody = ", where no job is queued", .root = "nobody sends a job to {object}"},
};

struct wording wording_of(const struct stall *stall)
{
    struct wording wording = {stall->cause, .aside = " (cause: {cause})"};

    for (size_t i = 0; i < COUNT_OF(wordings); i++) {
        if (strcmp(wordings[i].cause, stall->cause) == 0 &&
            (wordings[i].any_kind || kind_is_known(stall->object)))
            wording = wordings[i];
    }
    if (!wording.lead)
        wording.lead = " for ";
    if (!wording.absent)
        wording.absent = "{absent} member{s} yet to come";
    if (!wording.root_absent)
        wording.root_absent = "{object} lacks {absent} member{s}";
    if (!wording.root)
        wording.root = "no member in particular holds up {object}";
    return wording;
}
