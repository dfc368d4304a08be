#include "tests/crash/outage.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "daemon/store/store.h"
#include "shm/queue.h"
#include "tests/crash/tracer.h"

#define CATALOG_MOST (1 << 20)
#define BYSTANDER_FILES 4 /* two regions, and the locks of the witness and the stopped member */

/* How far a trial is, for step_await(). */
enum {
    ENTERED = 1,
    STARTED,
    RESTARTED
};

static const struct outage *outage;
static bool (*advance)(void);
static _Atomic bool *acted;

/* ---- Leading the daemon to a point ---- */

/* The functions that are stepped through. The later ones may have a commit inlined in them. */
enum {
    COMMIT,
    ALLOCATE,
    REPLAY,
    RELEASE, /* this one changes a queue's cell, and not the catalog */
    WRITER_COUNT,
    MAIN = WRITER_COUNT,
    ENTRY,
    END,
    SYMBOL_COUNT
};

static const char *const symbol_names[SYMBOL_COUNT] = {
    [COMMIT] = "store_commit",
    [ALLOCATE] = "store_allocate",
    [REPLAY] = "journal_apply",
    [RELEASE] = "queue_release",
    [MAIN] = "main",
    [ENTRY] = "_start",
    [END] = "_end",
};
static uintptr_t symbols[SYMBOL_COUNT]; /* as in the file; 0 if one has been inlined away */

static struct {
    pid_t pid;
    struct tracee tracee;
    uintptr_t base;     /* where its program was loaded */
    uintptr_t frame;    /* the stack pointer at the start of the writer that it is in, or 0 */
    uintptr_t catalog;  /* which that writer changes, */
    struct queue queue; /* unless this has a `cell` */
    bool has_written;
    int lifeline; /* if it is not the rig's daemon */
} target;

static void symbols_find(void)
{
    char command[PATH_MAX + 64];

    for (size_t i = 0; i < SYMBOL_COUNT; i++) {
        snprintf(command, sizeof(command), "nm '%s' | grep ' %s$'", program("shmsyncd"),
                 symbol_names[i]);
        symbols[i] = shell(command) == 0 ? strtoul(shell_output, NULL, 16) : 0;
    }
    if (!symbols[MAIN])
        test_skip("finding the daemon's commits needs nm, and a daemon that has its symbols");
    CHECK(symbols[COMMIT] && symbols[ALLOCATE] && symbols[RELEASE] && symbols[ENTRY] &&
          symbols[END]);
}

static void target_find_base(void)
{
    char path[32];
    Elf64_auxv_t entry;

    snprintf(path, sizeof(path), "/proc/%d/auxv", target.pid);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    do
        CHECK_EQ(read(fd, &entry, sizeof(entry)), sizeof(entry));
    while (entry.a_type != AT_ENTRY);
    target.base = entry.a_un.a_val - symbols[ENTRY];
}

static void target_break_at_writers(void)
{
    uintptr_t addresses[WRITER_COUNT];
    size_t count = 0;

    for (size_t i = 0; i < WRITER_COUNT; i++) {
        if (symbols[i])
            addresses[count++] = target.base + symbols[i];
    }
    tracee_break_at_all(&target.tracee, addresses, count);
}

/* A replay is handed the catalog, a release the queue, and the other writers the store. */
static void writer_enter(void)
{
    const struct tracee *tracee = &target.tracee;

    target.frame = tracee->sp;
    target.catalog = tracee_first_argument(tracee);
    target.queue.cell = NULL;
    if (tracee->pc == target.base + symbols[RELEASE]) {
        tracee_read(tracee, target.catalog, &target.queue, sizeof(target.queue));
        target.catalog = (uintptr_t)target.queue.catalog;
    } else if (tracee->pc != target.base + symbols[REPLAY]) {
        tracee_read(tracee, target.catalog + offsetof(struct store, catalog), &target.catalog,
                    sizeof(target.catalog));
    }
}

static uint32_t catalog_word(size_t offset)
{
    uint32_t word;
    tracee_read(&target.tracee, target.catalog + offset, &word, sizeof(word));
    return word;
}

static bool journal_is_committed(void)
{
    return target.frame && catalog_word(offsetof(struct catalog_header, journal_length));
}

/* One instruction, or a whole call into the C library, whose memset() takes a step for a byte. */
static void writer_step(void)
{
    struct tracee *tracee = &target.tracee;

    tracee_step(tracee);
    if (tracee->pc - target.base < symbols[END])
        return;
    tracee_break_at(tracee, tracee_return_address(tracee));
    tracee_run_until(tracee, STOP_TRAP);
    target_break_at_writers();
}

/* Returns false if the writer returns without another change. Any change at all counts. */
static bool writer_run_to_store(void)
{
    static char before[CATALOG_MOST];
    static char after[CATALOG_MOST];
    uintptr_t start = (uintptr_t)target.queue.cell ?: target.catalog;
    size_t size = target.queue.cell ? (uintptr_t)(target.queue.used + 1) - start
                                    : catalog_word(offsetof(struct catalog_header, used));

    CHECK(size <= CATALOG_MOST);
    tracee_read(&target.tracee, start, before, size);
    while (target.tracee.sp <= target.frame) {
        writer_step();
        tracee_read(&target.tracee, start, after, size);
        if (memcmp(before, after, size) != 0)
            return true;
    }
    target.frame = 0;
    return false;
}

/* These two lead it to the next point of their kind, and return false if there is none. */
static bool advance_by_store(void)
{
    if (target.frame && writer_run_to_store())
        return true;

    for (enum stop stop; (stop = tracee_run(&target.tracee)) != STOP_TRAP;) {
        if (stop == STOP_END)
            return false;
    }
    writer_enter();
    return true;
}

static bool advance_by_call(void)
{
    enum stop stop;
    while ((stop = tracee_run(&target.tracee)) == STOP_TRAP)
        target.has_written = true;
    return stop != STOP_END;
}

static void target_seize(pid_t pid)
{
    target.pid = pid;
    target.frame = 0;
    target.has_written = false;
    tracee_seize(&target.tracee, pid);
    target.tracee.finished = acted;
}

static void target_kill(void)
{
    if (target.pid == daemon_pid) {
        CHECK_EQ(daemon_stop(SIGKILL), SIGKILL);
    } else {
        child_kill(target.pid);
        close(target.lifeline);
    }
}

/* Starts a daemon as the rig would, and stops it at main(). */
static void target_start(void)
{
    int ends[2];
    char seized;
    pid_t pid;

    OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    CHILD(pid) {
        CHECK_EQ(read(ends[1], &seized, 1), 1);
        daemon_exec(ends[1]);
    }
    close(ends[1]);
    target_seize(pid);
    CHECK_EQ(write(ends[0], "", 1), 1);
    tracee_run_until(&target.tracee, STOP_EXEC);
    target_find_base();
    tracee_break_at(&target.tracee, target.base + symbols[MAIN]);
    tracee_run_until(&target.tracee, STOP_TRAP);
    target_break_at_writers();
    target.lifeline = ends[0];
}

/* ---- The bystanders ---- */

struct bystander {
    pid_t pid;
    shmsync_sem *sem; /* which it signals and the witness waits on */
};

static shmsync_space *witness;
static struct bystander stopped;

static shmsync_space *bystander_attach(const char *label)
{
    return attach_with("bystanders",
                       (shmsync_options){.label = label, .connect_timeout_ns = PATIENCE});
}

static struct bystander bystander_start(const char *label)
{
    struct bystander bystander = {.sem = open_waiter(witness, label, SHMSYNC_TRANSIENT)};

    CHILD(bystander.pid) {
        OK(shmsync_sem_signal(open_signaler(bystander_attach(label), label, 1, 0)));
        child_park();
    }
    OK(shmsync_sem_wait(bystander.sem, PATIENCE));
    return bystander;
}

/* A daemon has caught up with the deaths before it serves, so this need not wait. */
static void bystanders_check(const struct bystander *doomed)
{
    shmsync_member members[3];
    size_t count;

    CHECK_EQ(shmsync_sem_poll(doomed->sem), SHMSYNC_EPEERDIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "doomed", doomed->pid);
    CLOSE(doomed->sem);

    CHECK_EQ(shmsync_sem_poll(stopped.sem), 0);
    OK(shmsync_members(witness, members, COUNT_OF(members), &count));
    CHECK(count == 2 && members[1].pid == stopped.pid);
}

/* ---- Trials ---- */

static pid_t actor_start(void)
{
    pid_t pid;

    atomic_store(acted, false);
    steps_reset();
    CHILD(pid) {
        if (outage->enter)
            outage->enter();
        step_post();
        step_await(STARTED);
        outage->act();
        tracer_finish(acted);
        step_await(RESTARTED);
        if (outage->check)
            outage->check();
    }
    step_await(ENTERED);
    return pid;
}

static void actor_cue(pid_t actor)
{
    if (outage->occasion == WHILE_RECONNECTING) {
        child_stop(actor);
        daemon_restart();
    }
    /* The answer comes after all that the daemon had left to do for the witness. */
    CHECK_EQ(shmsync_unlink(witness, "nothing"), SHMSYNC_ENOENT);

    target_seize(daemon_pid);
    target_find_base();
    target_break_at_writers();
    step_post();
    OK(kill(actor, SIGCONT));
}

/* Leaves the next daemon a journal to apply, and the rest of the work to do as it adopts. */
static void target_kill_in_commit(void)
{
    while (!journal_is_committed())
        CHECK(advance_by_store());
    target_kill();
}

static bool trial(size_t point, bool *last)
{
    static const _Atomic bool at_once = true;
    bool starting = outage->occasion == WHILE_STARTING;
    struct bystander doomed = bystander_start("doomed");
    pid_t actor = actor_start();

    actor_cue(actor);
    if (starting) {
        target_kill_in_commit();
        child_kill(doomed.pid);
        target_start();
        target.tracee.finished = &at_once;
    }
    for (size_t passed = 0; passed < point && !*last; passed++)
        *last = !advance();
    bool outcome = advance == advance_by_call ? target.has_written : journal_is_committed();

    target_kill();
    if (!starting)
        child_kill(doomed.pid);
    daemon_start();
    bystanders_check(&doomed);
    step_post();
    child_join(actor);
    SOON(rig_regions("", NULL) == BYSTANDER_FILES);
    return outcome;
}

static void outage_run(const char *fate, size_t least)
{
    witness = bystander_attach("witness");
    stopped = bystander_start("stopped");
    child_stop(stopped.pid);

    sweep_run(&(struct sweep){outage->name, fate, least, false, trial});

    child_kill(stopped.pid);
    CHECK_EQ(shmsync_sem_wait(stopped.sem, PATIENCE), SHMSYNC_EPEERDIED);
    rig_close_all();
    SOON(rig_regions("", NULL) == 0);
}

void outage_sweep(const struct outage *outages, size_t count)
{
    tracer_require();
    symbols_find();
    acted = shared_alloc(sizeof(*acted));
    OK(setenv("LD_BIND_NOW", "1", true)); /* a lazy call hides its return address */
    sweep_prepare();

    for (outage = outages; outage < outages + count; outage++) {
        advance = advance_by_call;
        outage_run("daemon killed at system calls", outage->least_calls);
        advance = advance_by_store;
        if (tracer_code_is_plain())
            outage_run("daemon killed at stores", outage->least_stores);
    }
}
