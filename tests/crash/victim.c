#include "tests/crash/victim.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>

#include "tests/crash/tracer.h"

/* How far a trial is, for step_await(). */
enum {
    ENTERED = 1,
    STARTED,
    OPERATED,
    DISMISSED
};

const struct scenario *scenario;
shmsync_space *self;

static enum points points;
static bool (*ending)(void);
static _Atomic bool *operated;
static size_t survivors;
static uintptr_t trail[POINTS_MAX]; /* the address of each point so far */

static const char *const formatter_names[] = {"text_append", "text_append_list"};
static uintptr_t formatters[COUNT_OF(formatter_names)]; /* 0 if not found, and then it is stepped */

static struct victim {
    pid_t pid;
    struct tracee tracee;
    uintptr_t frame;  /* the stack pointer at the start of the operation */
    uintptr_t caller; /* where that returns to */
    bool returned;
    bool killed;
} victim;

static void run_hook(void (*hook)(void))
{
    if (hook)
        hook();
}

static shmsync_space *attach_sleepy(const char *label)
{
    return attach_with(
        NULL,
        (shmsync_options){.label = label, .spin_ns = SHMSYNC_NONE, .connect_timeout_ns = PATIENCE});
}

shmsync_space *survivor_attach(void)
{
    survivors++;
    return attach_sleepy("survivor");
}

static void victim_play(void)
{
    self = scenario->plot->attaches ? NULL : attach_sleepy("victim");
    run_hook(scenario->plot->enter);
    step_post();
    step_await(STARTED);

    scenario->operate();

    tracer_finish(operated);
    step_post();
    step_await(DISMISSED);
    run_hook(scenario->plot->leave);
}

/* ---- Leading it to a point ---- */

static const void *module_of(uintptr_t address)
{
    Dl_info info;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return dladdr((const void *)address, &info) ? info.dli_fbase : NULL;
}

static void formatters_find(void)
{
    char command[PATH_MAX + 64];

    for (size_t i = 0; i < COUNT_OF(formatters); i++) {
        snprintf(command, sizeof(command), "nm '%s' | grep ' %s$'", program("libshmsync.so"),
                 formatter_names[i]);
        if (shell(command) == 0)
            formatters[i] =
                (uintptr_t)module_of((uintptr_t)shmsync_attach) + strtoul(shell_output, NULL, 16);
    }
}

/* The victim is a fork of this process, so it has everything at the same address. */
static bool is_stepped(uintptr_t address)
{
    const void *module = module_of(address);

    for (size_t i = 0; i < COUNT_OF(formatters); i++) {
        if (address == formatters[i])
            return false;
    }
    return module == module_of((uintptr_t)shmsync_attach) ||
           module == module_of((uintptr_t)victim_play);
}

static enum stop victim_run(void)
{
    if (victim.tracee.sleeping)
        run_hook(scenario->plot->unblock);
    return tracee_run(&victim.tracee);
}

static void victim_run_to(uintptr_t address)
{
    tracee_break_at(&victim.tracee, address);
    for (enum stop stop; (stop = victim_run()) != STOP_TRAP;)
        CHECK(stop != STOP_END);
    tracee_break_at(&victim.tracee, 0);
}

static void victim_step(void)
{
    struct tracee *tracee = &victim.tracee;

    tracee_step(tracee);
    if (!is_stepped(tracee->pc))
        victim_run_to(tracee_return_address(tracee));
    victim.returned = tracee->sp > victim.frame;
}

/* How often the trail has come to `address`, up to and with `point`. */
static size_t trail_visits(uintptr_t address, size_t point)
{
    size_t visits = 0;

    for (size_t i = 1; i <= point; i++)
        visits += trail[i] == address;
    return visits;
}

/* Runs at full speed to a point of the trail. Returns false if the operation went another way. */
static bool victim_retrace(size_t point)
{
    struct tracee *tracee = &victim.tracee;
    size_t visits = trail_visits(trail[point], point);

    tracee_break_at_all(tracee, (uintptr_t[]){trail[point], victim.caller}, 2);
    while (visits && !victim.returned) {
        visits -= victim_run() == STOP_TRAP;
        CHECK(tracee->tid);
        victim.returned = tracee->sp > victim.frame;
    }
    tracee_break_at(tracee, 0);
    return !victim.returned;
}

/*
 * Stepping from the start each time would take the square of the length. So a trial retraces the
 * steps of the last one and adds its own. It can miss, since a lock's path depends on the clock.
 */
static bool victim_lead_by_steps(size_t point, bool retrace)
{
    size_t known = retrace && point > 1 ? point - 1 : 0;
    size_t most = scenario->plot->visits_most;

    if (known && !victim_retrace(known))
        return false;
    while (known < point && !victim.returned) {
        victim_step();
        if (!most || trail_visits(victim.tracee.pc, known) < most)
            trail[++known] = victim.tracee.pc;
    }
    return true;
}

static void victim_lead_by_calls(size_t point)
{
    for (size_t passed = 0; passed < point && !victim.returned; passed++) {
        enum stop stop = victim_run();
        victim.returned = stop != STOP_ENTRY && stop != STOP_EXIT;
    }
}

static pid_t keeper_of(pid_t pid)
{
    char pattern[32];
    glob_t threads;
    pid_t keeper = 0;

    snprintf(pattern, sizeof(pattern), "/proc/%d/task/*", pid);
    OK(glob(pattern, 0, NULL, &threads));
    CHECK_EQ(threads.gl_pathc, 2);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        pid_t tid = (pid_t)strtol(strrchr(threads.gl_pathv[i], '/') + 1, NULL, 10);
        keeper = tid == pid ? keeper : tid;
    }
    globfree(&threads);
    return keeper;
}

static void trace_keeper(void)
{
    bool unborn = scenario->plot->attaches;

    tracee_seize(&victim.tracee, unborn ? victim.pid : keeper_of(victim.pid));
    step_post();
    if (unborn)
        tracee_follow_clone(&victim.tracee);
    victim.tracee.finished = operated;
}

static void trace_operation(void)
{
    struct tracee *tracee = &victim.tracee;

    tracee_seize(tracee, victim.pid);
    tracee_break_at(tracee, (uintptr_t)scenario->operate);
    step_post();
    tracee_run_until(tracee, STOP_TRAP);
    victim.frame = tracee->sp;
    victim.caller = tracee_return_address(tracee);
    tracee_break_at(tracee, points == EVERY_INSTRUCTION ? 0 : victim.caller);
}

/* ---- What becomes of it ---- */

void victim_kill(void)
{
    tracee_kill(&victim.tracee, victim.pid);
    CHECK_EQ(child_reap(victim.pid), SIGKILL);
    victim.killed = true;
}

/* A member's lock file is removed after its handles. */
void victim_await_gone(void)
{
    SOON(rig_regions("member*", NULL) == survivors);
}

void victim_resume(void)
{
    if (points != EVERY_LIFE_THREAD_CALL && !victim.returned)
        victim_run_to(victim.caller);
    tracee_release(&victim.tracee);
    step_await(OPERATED);
}

bool victim_is_listed(const char *field)
{
    char key[32];

    snprintf(key, sizeof(key), "\"%s\":", field);
    const char *value = strstr(status_text(), key);
    if (!value)
        return false;
    size_t length = strcspn(value, value[strlen(key)] == '[' ? "]" : "}");
    return memmem(value, length, "victim", strlen("victim"));
}

static bool victim_is_blamed(const shmsync_fault *fault, int code)
{
    return fault && fault->code == code && fault->pid == victim.pid &&
           strcmp(fault->label, "victim") == 0;
}

static void check_result(const char *file, int line, int result, const shmsync_fault *fault,
                         int expected)
{
    int code = expected == SHMSYNC_OWNER_DIED ? SHMSYNC_EPEERDIED : expected;
    bool has_fault =
        code == SHMSYNC_EPEERDIED || code == SHMSYNC_ECLOSED || code == SHMSYNC_EABORTED;

    check_equal(file, line, "the result", result, expected);
    if (has_fault && !victim_is_blamed(fault, code))
        rig_failf(file, line, "result %d does not blame the victim", result);
}

void check_woken(const char *file, int line, struct sleeper *sleeper, int expected)
{
    check_result(file, line, sleeper_join(sleeper), &sleeper->fault, expected);
}

void check_told(const char *file, int line, int result, int expected)
{
    check_result(file, line, result, shmsync_last_fault(), expected);
}

/* ---- Trials ---- */

static void trial_begin(void)
{
    victim = (struct victim){0};
    atomic_store(operated, false);
    steps_reset();

    survivors = 0;
    self = survivor_attach();
    run_hook(scenario->plot->prepare);
    CHILD(victim.pid)
        victim_play();
    step_await(ENTERED);
    run_hook(scenario->plot->gather);

    if (points == EVERY_LIFE_THREAD_CALL)
        trace_keeper();
    else
        trace_operation();
}

static bool trial_end(void)
{
    bool outcome = ending();

    if (!victim.killed) {
        step_post();
        child_join(victim.pid);
    }
    rig_close_all();
    SOON(rig_regions("", NULL) == 0);
    return outcome;
}

static bool trial(size_t point, bool *last)
{
    trial_begin();
    if (points != EVERY_INSTRUCTION) {
        victim_lead_by_calls(point);
    } else if (!victim_lead_by_steps(point, true)) {
        trial_end();
        trial_begin();
        victim_lead_by_steps(point, false);
    }
    *last = victim.returned;
    return trial_end();
}

void victim_sweep(const struct scenario *scenarios, size_t count, enum points wanted)
{
    if (wanted == EVERY_INSTRUCTION && !tracer_code_is_plain())
        test_skip("stepping through instructions needs an optimised build without sanitizers");
    tracer_require();
    formatters_find();
    points = wanted;
    operated = shared_alloc(sizeof(*operated));
    sweep_prepare();

    for (scenario = scenarios; scenario < scenarios + count; scenario++) {
        bool one_outcome = scenario->one_outcome;

        ending = scenario->plot->killed;
        sweep_run(&(struct sweep){scenario->name, "killed", scenario->least, one_outcome, trial});
        ending = scenario->plot->stopped;
        sweep_run(&(struct sweep){scenario->name, "stopped", scenario->least, one_outcome, trial});
    }
}
