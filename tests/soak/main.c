/*
 * Runs every load while it kills workers and the daemon at random.
 *
 * Half the client kills come among the daemon kills. A restart would hide a leak, so the other half
 * come under the last daemon, which must end as it was before them. The seed fixes the victims and
 * what each worker does, but not how the kernel schedules them.
 */
#include <getopt.h>
#include <stdio.h>
#include <sys/wait.h>

#include "shm/catalog.h"
#include "tests/soak/crew.h"
#include "tests/soak/footprint.h"
#include "tests/support/test.h"

#define EXIT_USAGE 2
#define LONGEST_BURST 8
#define STATUS_SECONDS 10
#define SHM_SLACK_BYTES (256 << 10) /* for a higher peak of members and objects */

/* The allocator keeps some of its peak. ASan keeps far more, and has the daemon report its own
 * leaks when it exits. */
#ifdef __SANITIZE_ADDRESS__
#define MEMORY_SLACK_KIB INT_MAX
#else
#define MEMORY_SLACK_KIB 512
#endif

static struct {
    uint64_t client_kills;
    uint64_t daemon_kills;
    uint64_t seed;
} plan = {.client_kills = 10000, .daemon_kills = 200};

static pid_t supervisor;
static uint64_t dice;

/* In a child, since the daemon may be what hangs. */
static void status_dump(void)
{
    pid_t pid;

    CHILD(pid) {
        alarm(STATUS_SECONDS);
        fputs(status_text(), stderr);
    }
    waitpid(pid, NULL, 0);
}

void rig_fail(const char *file, int line, const char *message)
{
    static bool failing;

    fflush(stdout);
    fprintf(stderr, "%s:%d: %s\n", file, line, message);
    if (getpid() != supervisor || failing)
        _exit(EXIT_FAILURE);

    failing = true;
    if (daemon_pid)
        status_dump();
    crew_dismiss();
    if (daemon_pid)
        daemon_stop(SIGKILL);
    rig_destroy();
    fprintf(stderr, "FAILED with --seed %lu\n", plan.seed);
    _exit(EXIT_FAILURE);
}

_Noreturn static void usage_error(void)
{
    fputs("Usage: shmsync-soak [--client-kills N] [--daemon-kills N] [--seed N]\n", stderr);
    exit(EXIT_USAGE);
}

static void plan_parse(int argc, char **argv)
{
    static const struct option options[] = {
        {"client-kills", required_argument, NULL, 0},
        {"daemon-kills", required_argument, NULL, 0},
        {"seed", required_argument, NULL, 0},
        {0},
    };
    uint64_t *const values[] = {&plan.client_kills, &plan.daemon_kills, &plan.seed};
    int index = 0;

    plan.seed = (uint32_t)clock_wall();
    for (int option; (option = getopt_long(argc, argv, "", options, &index)) != -1;) {
        if (option != 0 || !optarg[0] || optarg[strspn(optarg, "0123456789")])
            usage_error();
        *values[index] = strtoull(optarg, NULL, 10);
    }
    if (optind < argc || plan.client_kills > INT_MAX)
        usage_error();
}

static void doom(uint64_t count)
{
    while (count--)
        crew_doom_one();
}

/* Deaths come in bursts, so that some fall in another's repair, and some while no daemon runs. */
static void havoc(uint64_t client_kills, uint64_t daemon_kills)
{
    crew_start(&dice);
    while (client_kills || daemon_kills) {
        uint64_t burst = 1 + random_next(&dice) % LONGEST_BURST;
        burst = MIN(burst, client_kills);
        uint64_t early = random_next(&dice) % (burst + 1);
        bool restart = !client_kills || random_next(&dice) % client_kills < daemon_kills * burst;

        doom(early);
        if (restart)
            CHECK_EQ(daemon_stop(SIGKILL), SIGKILL);
        doom(burst - early);
        if (restart)
            daemon_start();
        client_kills -= burst;
        daemon_kills -= restart;

        crew_replace_doomed();
        /* Without a roll call, the next burst finds workers that are still attaching. */
        if (random_next(&dice) % 2)
            crew_call_roll();
    }
    crew_call_roll();
    crew_dismiss();
}

/* A space keeps the records of its latest departures, so it grows until it has them all. */
static void departures_fill(const char *name)
{
    for (int i = 0; i < DEPARTED_KEPT; i++) {
        shmsync_space *visitor;
        OK(shmsync_attach(name, NULL, &visitor));
        shmsync_detach(visitor);
    }
}

/* A space takes its leaks along when it goes, so here observers keep the workers' spaces. */
static void soak_in_kept_spaces(uint64_t client_kills)
{
    shmsync_space *anchors[SPACES];
    shmsync_options options = {.label = "anchor", .flags = SHMSYNC_OBSERVER};
    uint64_t to_warm_up = client_kills / 5;

    for (uint32_t i = 0; i < SPACES; i++)
        OK(shmsync_attach(job_name(i).text, &options, &anchors[i]));
    struct footprint limit = footprint_read();
    limit.memory_kib = limit.shm_bytes = LONG_MAX;

    for (uint32_t i = 0; i < SPACES; i++)
        departures_fill(job_name(i).text);
    havoc(to_warm_up, 0);
    struct footprint warm = footprint_await("warmed up", &limit);
    limit.memory_kib = warm.memory_kib + MEMORY_SLACK_KIB;
    limit.shm_bytes = warm.shm_bytes + SHM_SLACK_BYTES;
    havoc(client_kills - to_warm_up, 0);
    footprint_await("before the spaces go", &limit);

    for (uint32_t i = 0; i < SPACES; i++)
        shmsync_detach(anchors[i]);
}

static void soak(void)
{
    struct footprint limit = {.descriptors = INT_MAX, .threads = INT_MAX, .memory_kib = INT_MAX};
    uint64_t among_restarts = plan.client_kills / 2;

    limit = footprint_await("at the start", &limit);
    limit.memory_kib += 3L * MEMORY_SLACK_KIB; /* the kept faults and events fill 800 KiB */
    havoc(among_restarts, plan.daemon_kills);
    footprint_await("after the restarts", &limit);
    soak_in_kept_spaces(plan.client_kills - among_restarts);
    footprint_await("at the end", &limit);
}

int main(int argc, char **argv)
{
    int64_t start = clock_now();

    plan_parse(argc, argv);
    printf("seed %lu\n", plan.seed);
    dice = plan.seed;
    supervisor = getpid();
    ledger_create(plan.client_kills + 3 * (size_t)CREW_MAX);
    rig_create();
    daemon_is_quiet = true;
    daemon_start();

    soak();

    OK(daemon_stop(SIGTERM));
    rig_destroy();
    printf("passed: %lu client kills and %lu daemon kills in %ld s; %lu steps, %lu faults checked, "
           "%u roll calls\n",
           plan.client_kills, plan.daemon_kills, (clock_now() - start) / SECOND, ledger->steps,
           ledger->faults, ledger->roll_call);
    printf("%lu messages read; %lu jobs, of which %lu were tried again and %lu lost by right\n",
           ledger->messages, ledger->jobs, ledger->retries, ledger->losses);
    return EXIT_SUCCESS;
}
