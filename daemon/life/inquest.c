#include "daemon/life/inquest.h"

#include <fcntl.h>

#include "daemon/base/loop.h"
#include "daemon/base/process.h"
#include "daemon/store/history.h"

/* A parent may never reap its child, and older kernels do not say when it does. */
#define PATIENCE (60 * SECOND)

struct inquest {
    struct source *source;
    int pidfd;
    int32_t outer_pid;
    uint64_t space;
    uint64_t member;
    int64_t deadline;
    shmsync_fault fault;
};

static void space_amend(struct space *space, const struct inquest *inquest, uint32_t ending)
{
    struct store *store = &space->store;
    struct member *member = member_find(space, inquest->member);

    if (member)
        STORE_STAGE(store, member->record->ending, ending);
    for (size_t i = 0; i < COUNT_OF(store->catalog->ends); i++) {
        shmsync_fault *end = &store->catalog->ends[i];
        if (fault_is_same(end, &inquest->fault)) {
            STORE_STAGE(store, end->signal, (uint32_t)inquest->fault.signal);
            STORE_STAGE(store, end->exit_status, (uint32_t)inquest->fault.exit_status);
        }
    }
    store_commit(store);
}

/* An `ending` of 0 leaves the fault as it is. */
static void inquest_close(struct inquest *inquest, uint32_t ending)
{
    struct space *space = space_find_by_id(inquest->space);
    struct member *member = space ? member_find(space, inquest->member) : NULL;

    if (ending) {
        fault_set_ending(&inquest->fault, ending);
        history_amend(&inquest->fault);
        if (space)
            space_amend(space, inquest, ending);
    }
    if (member)
        member->inquest = NULL;
    source_close(inquest->source);
    free(inquest);
}

static void on_news(void *context, int pidfd)
{
    struct inquest *inquest = context;
    bool reaped = process_is_reaped(pidfd);
    uint32_t ending = process_ending(pidfd, inquest->outer_pid);

    if (ending || reaped || clock_now() >= inquest->deadline)
        inquest_close(inquest, ending);
    else
        source_want(inquest->source, 0); /* the pidfd hangs up when the process is reaped */
}

void inquest_open(struct member *member, int pidfd, const shmsync_fault *fault)
{
    if (member->record->ending || member->record->has_reason || pidfd < 0)
        return;

    AUTO_CLOSE int fd = fcntl(pidfd, F_DUPFD_CLOEXEC, 0);
    struct inquest *inquest = fd < 0 ? NULL : malloc(sizeof(*inquest));
    struct source *source = inquest ? source_open(fd, on_news, inquest) : NULL;
    if (!source) {
        free(inquest);
        return;
    }
    *inquest = (struct inquest){
        .source = source,
        .pidfd = fd_take(&fd),
        .outer_pid = member->record->outer_pid,
        .space = member->space->store.id,
        .member = member_id(member),
        .deadline = clock_now() + PATIENCE,
        .fault = *fault,
    };
    source_set_deadline(source, (PATIENCE + SECOND) / MILLISECOND);
    member->inquest = inquest;
}

void inquest_conclude(struct member *member)
{
    struct inquest *inquest = member->inquest;
    if (!inquest)
        return;

    /* After an exec the process runs on, and how it ends is no longer the member's story. */
    uint32_t ending = process_ending(inquest->pidfd, inquest->outer_pid);
    if (ending || process_has_memory(inquest->outer_pid))
        inquest_close(inquest, ending);
}
