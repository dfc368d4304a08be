#include <math.h>
#include <stdio.h>

#include "tests/bench/bench.h"

#define SAMPLES_MAX 200000

struct samples {
    _Atomic size_t count;
    double values[SAMPLES_MAX];
};

struct summary {
    double median;
    double p99;
    double max;
};

static struct samples *current;
static size_t cpus[2];

void rig_fail(const char *file, int line, const char *message)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, message);
    _exit(EXIT_FAILURE);
}

void sample(double value)
{
    size_t index = current->count++;
    CHECK(index < SAMPLES_MAX);
    current->values[index] = value;
}

void pin(pid_t thread, int cpu)
{
    cpu_set_t set;

    CPU_ZERO(&set);
    CPU_SET(cpus[cpu == 1], &set);
    CPU_SET(cpus[cpu != 0], &set);
    OK(sched_setaffinity(thread, sizeof(set), &set));
}

shmsync_space *member(void)
{
    return attach_with(NULL, (shmsync_options){0});
}

int game_start(pid_t *peer, int cpu)
{
    *peer = child_fork();
    pin(0, *peer ? 0 : cpu);
    return *peer == 0;
}

void game_end(pid_t peer)
{
    if (!peer)
        child_exit();
    child_join(peer);
}

void sleep_for(int64_t duration)
{
    struct timespec time = timespec_of(duration);
    nanosleep(&time, NULL);
}

static bool cpus_choose(void)
{
    cpu_set_t allowed;
    size_t found = 0;

    OK(sched_getaffinity(0, sizeof(allowed), &allowed));
    for (size_t cpu = 0; cpu < CPU_SETSIZE && found < COUNT_OF(cpus); cpu++) {
        if (CPU_ISSET(cpu, &allowed))
            cpus[found++] = cpu;
    }
    return found == COUNT_OF(cpus);
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static void value_print(double value, const char *unit)
{
    if (!unit && value >= 1e6)
        printf(" %8.2f ms", value / 1e6);
    else if (!unit && value >= 1e3)
        printf(" %8.2f us", value / 1e3);
    else
        printf(" %8.2f %s", value, unit ? unit : "ns");
}

static struct summary summarise(const char *name, struct samples *samples, const char *unit)
{
    size_t count = samples->count;
    CHECK(count > 0);
    qsort(samples->values, count, sizeof(double), compare);
    struct summary summary = {samples->values[count / 2], samples->values[count * 99 / 100],
                              samples->values[count - 1]};

    printf("  %-28s median", name);
    value_print(summary.median, unit);
    printf("   p99");
    value_print(summary.p99, unit);
    printf("   (%zu samples)\n", count);
    samples->count = 0;
    return summary;
}

static int verdict(bool met)
{
    printf(": %s\n", met ? "met" : "MISSED");
    return !met;
}

static int row_judge(const struct row *row, struct summary subject, double best)
{
    int missed = 0;

    if (row->at_most > 0) {
        printf("  %.2fx the reference; the target is at most %.2fx", subject.median / best,
               row->at_most);
        missed += verdict(subject.median <= best * row->at_most);
    } else if (row->faster_by > 0) {
        printf("  %.2fx as fast as the best; the target is at least %gx", best / subject.median,
               row->faster_by);
        missed += verdict(best >= subject.median * row->faster_by);
    } else if (row->slower_by > 0) {
        printf("  %.0f us later than the reference; the target is at most %.0f us",
               (subject.median - best) / MICROSECOND, row->slower_by / MICROSECOND);
        missed += verdict(subject.median <= best + row->slower_by);
    }
    if (row->limit > 0 || row->limit_on_max) {
        double value = row->limit_on_max ? subject.max : subject.median;
        printf("  the %s is", row->limit_on_max ? "worst" : "median");
        value_print(value, row->unit);
        printf("; the target is at most");
        value_print(row->limit, row->unit);
        missed += verdict(value <= row->limit);
    }
    if (row->limit_on_p99 > 0) {
        printf("  the target for the p99 is at most");
        value_print(row->limit_on_p99, row->unit);
        missed += verdict(subject.p99 <= row->limit_on_p99);
    }
    return missed;
}

/* Returns how many of its targets were missed. */
static int row_run(const struct row *row, struct samples *samples)
{
    size_t count = 0;
    while (count < REFERENCES_MAX && row->references[count].name)
        count++;

    printf("%s\n", row->name);
    for (int round = 0; round < row->rounds; round++) {
        for (size_t i = 0; i <= count; i++) {
            pid_t pid;
            current = &samples[i];
            steps_reset();
            CHILD(pid)
                (i ? row->references[i - 1] : row->subject).run();
            child_join(pid);
        }
    }

    struct summary subject = summarise(row->subject.name, samples, row->unit);
    double best = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double median = summarise(row->references[i].name, &samples[i + 1], row->unit).median;
        best = MIN(best, median);
    }
    int missed = row_judge(row, subject, best);
    putchar('\n');
    return missed;
}

static bool is_chosen(const char *name, char **patterns)
{
    bool chosen = !*patterns;
    for (; *patterns; patterns++)
        chosen |= strcasestr(name, *patterns) != NULL;
    return chosen;
}

int main(int argc, char **argv)
{
    struct samples *samples = shared_alloc((REFERENCES_MAX + 1) * sizeof(*samples));
    int rows = 0;
    int missed = 0;

    if (!cpus_choose()) {
        fputs("the benchmarks need two CPUs\n", stderr);
        return EXIT_FAILURE;
    }
    pin(0, ANY_CPU);
    rig_create();
    daemon_is_quiet = true;
    daemon_start();

    for (size_t i = 0; row_lists[i]; i++) {
        for (const struct row *row = row_lists[i]; row->name; row++) {
            if (is_chosen(row->name, argv + MIN(argc, 1))) {
                missed += row_run(row, samples);
                rows++;
            }
        }
    }

    daemon_stop(SIGTERM);
    rig_destroy();
    printf("%d rows, %d targets missed\n", rows, missed);
    return rows ? EXIT_SUCCESS : EXIT_FAILURE;
}
