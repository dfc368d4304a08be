#include "client/cli/bridge/bridge.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "client/cli/base/exit.h"

#define LEASE_USUAL (10 * SECOND)
#define LEASE_LEAST (2 * SECOND)
#define LEASE_MOST (3600 * SECOND)
#define RETRY_PAUSE (100 * MILLISECOND)
#define BOOT_ID_SIZE 36
#define GO_ON (-1)

struct bridge bridge;

static _Atomic uint32_t own_bell; /* until there is a space */
static _Atomic bool told_to_stop;
static _Atomic bool job_is_over;
static cJSON *_Atomic command_failure; /* a fault, which `shmsync run` sends on the lifeline */
static int lifeline = -1;
static bool is_in;

static _Atomic uint32_t *bell(void)
{
    shmsync_space *space = atomic_load(&bridge.space);
    return space ? &space->arena->bridge.bell : &own_bell;
}

void bridge_wake(void)
{
    futex_change_and_wake(bell(), FUTEX_OP_ADD, 1);
}

/* ---- One turn ---- */

/* Onces come first, so that whoever has passed a barrier finds what was published before it. */
static void objects_step(void)
{
    for (size_t i = 0; i < bridge.onces.count; i++)
        once_step(bridge.onces.items[i]);
    for (size_t i = 0; i < bridge.barriers.count;) {
        if (!barrier_step(bridge.barriers.items[i])) {
            i++;
            continue;
        }
        barrier_let_go(i);
        bridge.next_turn = 0; /* a successor may have waited for this */
    }
}

static void plan_drop(void)
{
    cJSON_Delete(bridge.plan);
    bridge.plan = cJSON_CreateArray();
}

/* Under `shmsync run`, a job that has yet to attach must still find its space ended. */
static void end_bring_in(const cJSON *fault)
{
    bridge.end = bridge.end ?: cJSON_Duplicate(fault, true);
    if (bridge.space && !space_has_ended(bridge.space) && !fault_bring_in(bridge.end, NULL))
        bridge.next_turn = clock_now() + RETRY_PAUSE;
}

static void space_mark(shmsync_space *space)
{
    static bool marked;

    if (!space || marked)
        return;
    answers_start(); /* whoever finds the space bridged may ask at once */
    atomic_store(&space->arena->bridge.host, bridge.id);
    atomic_store(&space->arena->bridge.epoch, space->epoch);
    marked = true;
}

static bool job_has_finished(void)
{
    static bool caught_up;

    if (lifeline < 0)
        return !bridge.members && (bridge.served || atomic_load(&told_to_stop));
    if (caught_up || !atomic_load(&job_is_over))
        return caught_up;
    local_catch_up();
    caught_up = true;
    bridge.next_turn = 0;
    return false;
}

static void turn_as_host(bool has_all_objects)
{
    AUTO_JSON cJSON *own = record_make();
    const struct stored *end = mirror_find(END_KEY);

    if (!host_is_in(own)) {
        AUTO_JSON cJSON *fault = host_fault(own);
        if (!bridge.leaving)
            end_bring_in(fault);
        bridge.leaving = true;
        return;
    }

    bool finished = job_has_finished();
    objects_step();
    AUTO_JSON cJSON *fault = end ? NULL : local_end();
    if (!fault && finished && !bridge.took_part && !bridge.resumed && command_failure) {
        shmsync_fault failure = fault_import(command_failure);
        fault = fault_export(&failure);
    }
    if (end || fault)
        plan_drop();
    if (end) {
        end_bring_in(end->value ?: own);
        bridge.leaving = true;
    } else if (fault) {
        txn_share(txn_as_host(), END_KEY, cJSON_Duplicate(fault, true));
    } else if (finished) {
        bridge.leaving |= !cJSON_GetArraySize(bridge.plan);
    } else {
        if (bridge.resumed && has_all_objects) {
            barriers_sweep();
            onces_sweep();
        }
        hosts_tend();
        host_stay();
        answers_step();
        if (clock_now() >= mirror_heard_at() + bridge.lease && local_has_waiter())
            mirror_doubt();
    }
}

static int exit_code(void)
{
    if (!bridge.end)
        return EXIT_SUCCESS;
    shmsync_fault fault = fault_import(bridge.end);
    char message[MESSAGE_SIZE] = "";
    fault_describe(&fault, message, sizeof(message));
    if (fault.code == SHMSYNC_ECLOSED)
        return EXIT_SUCCESS;
    complain("cluster '%s' has ended: %s", bridge.cluster, message);
    return EXIT_FAULT;
}

/* Plans what is to be sent, and returns GO_ON or the exit code. */
static int turn(void)
{
    static int64_t give_up_at = NEVER;

    if (mirror_flaw() && !is_in)
        return exit_for(SHMSYNC_ERANGE, mirror_flaw());
    if (mirror_flaw() && !bridge.leaving) { /* every host finds the same */
        bridge.end = fault_make(SHMSYNC_EABORTED, "", "%s", mirror_flaw());
        bridge.leaving = true;
    }
    if (!is_in && mirror_revision()) {
        int result = host_join();
        if (result < 0)
            return exit_for(result, shmsync_last_error());
        is_in = result;
        if (is_in && lifeline >= 0)
            send(lifeline, "", 1, MSG_NOSIGNAL);
    }
    if (!is_in && !atomic_load(&told_to_stop) && !atomic_load(&job_is_over))
        return GO_ON;

    bool has_all_objects = local_look();
    if (is_in) {
        space_mark(bridge.space);
        if (!bridge.leaving)
            turn_as_host(has_all_objects);
    }
    if (bridge.end)
        end_bring_in(bridge.end);
    if (lifeline < 0 && atomic_load(&told_to_stop) && bridge.members && !bridge.leaving)
        return EXIT_SUCCESS; /* for the next bridge to go on */

    /* Without etcd there is no telling the others, who will find this host lost. */
    bool is_done = bridge.leaving || !is_in || job_has_finished();
    give_up_at = is_done ? MIN(give_up_at, clock_now() + bridge.lease) : NEVER;
    if (clock_now() >= give_up_at) {
        complain("cannot tell etcd that host '%s' has left", bridge.host);
        return EXIT_FAILURE;
    }
    if (!bridge.leaving && is_in)
        return GO_ON;
    plan_drop();
    return mirror_revision() && host_leave() ? exit_code() : GO_ON;
}

/* Such as for want of space or of a permission. The lease's thread tells of an outage. */
static void refusal_tell(void)
{
    static int told;

    if (bridge.etcd.refusal && bridge.etcd.refusal != ETCD_NOT_FOUND && bridge.etcd.refusal != told)
        complain("%s", bridge.etcd.failure.message);
    told = bridge.etcd.refusal;
}

static int loop(void)
{
    for (;;) {
        _Atomic uint32_t *word = bell();
        uint32_t rings = atomic_load(word);

        bridge.next_turn = NEVER;
        plan_drop();
        pthread_mutex_lock(&mirror_lock);
        int code = turn();
        uint64_t revision = mirror_revision();
        pthread_mutex_unlock(&mirror_lock);
        if (code != GO_ON)
            return code;

        if (revision && plan_run(&bridge.etcd, bridge.plan, revision) < 0) {
            struct timespec pause = timespec_of(RETRY_PAUSE);
            if (bridge.etcd.refusal && bridge.etcd.refusal != ETCD_NOT_FOUND && !is_in)
                return exit_for(SHMSYNC_EPERM, bridge.etcd.failure.message);
            refusal_tell();
            nanosleep(&pause, NULL);
        } else if (word == bell()) {
            futex_wait(word, rings, FUTEX_EVERYONE, bridge.next_turn);
        }
    }
}

/* ---- Starting and stopping ---- */

static void on_stop(int number)
{
    (void)number;
    atomic_store(&told_to_stop, true);
    bridge_wake();
}

static void *lifeline_watch(void *unused)
{
    FILE *stream = memory_check(fdopen(lifeline, "r"));

    command_failure = json_read(stream, NULL);
    while (getc(stream) != EOF)
        continue;
    atomic_store(&job_is_over, true);
    bridge_wake();
    return unused;
}

static void options_read(const struct arguments *arguments)
{
    bridge.arguments = arguments;
    bridge.cluster = arguments->texts[OPTION_CLUSTER];
    bridge.lease = option_duration(arguments, OPTION_LEASE, LEASE_USUAL);
    if (option_given(arguments, OPTION_HOST))
        text_clean(bridge.host, NAME_SIZE, arguments->texts[OPTION_HOST]);
    else
        gethostname(bridge.host, NAME_SIZE - 1);

    if (!bridge.cluster || strchr(bridge.cluster, '/'))
        usage_fail(arguments, "--cluster must name the job, without a '/'");
    if (name_flaw(bridge.host) || strlen(bridge.host) > HOST_MAX)
        usage_fail(arguments, "the host's name must be 1 to %d bytes of text; give --host",
                   HOST_MAX);
    if (bridge.lease < LEASE_LEAST || bridge.lease > LEASE_MOST)
        usage_fail(arguments, "--lease needs a duration from 2s to 1h");
    if (option_given(arguments, OPTION_LIFELINE))
        lifeline = (int)arguments->numbers[OPTION_LIFELINE];
}

/* A space's own id would not do: it is there to recognise a bridge whose space has gone. */
static int identity_find(void)
{
    shmsync_space *space = bridge.space;
    char boot[BOOT_ID_SIZE + 1] = "";
    AUTO_CLOSE int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    struct stat dir;

    if (read(fd, boot, BOOT_ID_SIZE) < 0 ||
        stat(lifeline < 0 ? space->link.dir : bridge.arguments->texts[OPTION_DIR] ?: "", &dir) < 0)
        return FAIL_ERRNO(errno, "cannot identify this host");
    text_append(bridge.home, NAME_SIZE, "%s %lu %lu %u %s", boot, dir.st_dev, dir.st_ino, getuid(),
                lifeline < 0 ? space->name : bridge.arguments->texts[OPTION_DIR]);

    /* The id ends in a checksum, by which the space's next bridge can tell a mistyped name. */
    bridge.resumed = space && space_is_bridged(space->catalog, space->arena);
    bridge.id = bridge.resumed
                    ? atomic_load(&space->arena->bridge.host)
                    : (lease_invent() & ~(uint64_t)UINT16_MAX) | checksum(bridge.cluster);
    if (bridge.resumed && (uint16_t)bridge.id != checksum(bridge.cluster))
        return FAIL(SHMSYNC_EBUSY,
                    "space '%s' is part of another cluster than '%s'; give the --cluster that its "
                    "last bridge had",
                    space->name, bridge.cluster);
    if (!bridge.resumed && lifeline < 0)
        return shmsync_check(space);
    return 0;
}

/* A running job must outlast an outage. One that is starting is told of a wrong endpoint. */
static int etcd_reach(void)
{
    struct timespec pause = timespec_of(RETRY_PAUSE);

    for (bool mirrored = false;; nanosleep(&pause, NULL)) {
        if (!mirrored &&
            (mirrored = mirror_start(&bridge.etcd, bridge.cluster, bridge_wake) == 0)) {
            LOCKED(&mirror_lock);
            host_recognise(lifeline >= 0);
        }
        if (mirrored && lease_start() == 0)
            return 0;
        if (!bridge.resumed || bridge.etcd.refusal || atomic_load(&told_to_stop) ||
            atomic_load(&job_is_over))
            return FAIL(SHMSYNC_ESYSTEM, "%s", bridge.etcd.failure.message);
        if (bridge.space)
            atomic_store(&atomic_load(&bridge.space)->arena->bridge.cut_off, true);
    }
}

/*
 * Under `shmsync run` the space stays as it is until the command has ended. Elsewhere a member that
 * has come just now must not take the space for a bridged one.
 */
static void space_let_go(void)
{
    while (lifeline >= 0 && bridge.end && !atomic_load(&job_is_over)) {
        _Atomic uint32_t *word = bell();
        uint32_t rings = atomic_load(word);

        pthread_mutex_lock(&mirror_lock);
        local_look();
        end_bring_in(bridge.end);
        pthread_mutex_unlock(&mirror_lock);
        if (word == bell() && !atomic_load(&job_is_over))
            futex_wait(word, rings, FUTEX_EVERYONE, clock_now() + SECOND);
    }
    if (lifeline >= 0 || !bridge.leaving)
        return;
    LOCKED(&mirror_lock);
    atomic_store(&atomic_load(&bridge.space)->arena->bridge.epoch, 0);
    local_look();
    if (bridge.members)
        shmsync_abort(bridge.space, "it was just leaving its cluster; start the bridge again");
}

/* It never detaches, since other threads use the space. A hidden member's exit is no death. */
int bridge_run(const struct arguments *arguments)
{
    options_read(arguments);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, lifeline < 0 ? on_stop : SIG_IGN);
    signal(SIGTERM, lifeline < 0 ? on_stop : SIG_IGN);
    if (lifeline >= 0)
        thread_run(lifeline_watch, NULL);

    int64_t timeout = MIN(MAX(bridge.lease / 4, SECOND / 2), 5 * SECOND);
    int result = etcd_configure(arguments, timeout, last_failure());
    if (result == SHMSYNC_EINVAL)
        usage_fail(arguments, "%s", shmsync_last_error());
    result = result ?: local_start() ?: identity_find() ?: etcd_reach();
    if (result < 0)
        return exit_for(result, shmsync_last_error());

    int code = loop();
    if (!is_in && code != EXIT_SUCCESS)
        lease_end();
    space_let_go();
    return code;
}
