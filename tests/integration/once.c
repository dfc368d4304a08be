#include <pthread.h>
#include <stdio.h>

#include "tests/support/test.h"

static int get_number(shmsync_once *once)
{
    int number;
    size_t size;
    OK(shmsync_once_get(once, &number, sizeof(number), &size, NULL));
    CHECK_EQ(size, sizeof(number));
    return number;
}

static int publish_number(shmsync_once *once, void *number)
{
    return shmsync_once_publish(once, number, sizeof(int));
}

/* Starts a child that is chosen and then hangs, or publishes a value bound to itself. */
static pid_t start_initialiser(bool publish_bound)
{
    _Atomic bool *chosen = shared_alloc(sizeof(*chosen));
    pid_t pid;

    CHILD(pid) {
        shmsync_once *once = open_once(attach("initialiser", 0), "o");
        CHECK(shmsync_once_begin(once, 0) > 0);
        if (publish_bound)
            OK(shmsync_once_publish_bound(once, &(int){1}, sizeof(int)));
        *chosen = true;
        child_park();
    }
    EVENTUALLY(*chosen);
    return pid;
}

TEST(once_publishes_up_to_4_kib)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *once = open_once(space, "o");
    shmsync_once *reader = open_once(space, "o");
    static char value[SHMSYNC_VALUE_MAX + 1];
    static char copy[SHMSYNC_VALUE_MAX];
    uint64_t generation;
    size_t size;

    for (size_t i = 0; i < sizeof(value); i++)
        value[i] = (char)(i * 7);
    FAILS(shmsync_once_get(reader, copy, sizeof(copy), NULL, NULL), SHMSYNC_EAGAIN, "no value");
    FAILS(shmsync_once_wait(reader, 0), SHMSYNC_ETIMEDOUT, "nobody is initialising");
    FAILS(shmsync_once_publish(once, value, 1), SHMSYNC_EPERM, "no attempt");

    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    CHECK_EQ(shmsync_once_publish(reader, value, 1), SHMSYNC_EPERM);
    FAILS(shmsync_once_publish(once, value, sizeof(value)), SHMSYNC_ERANGE, "4096");
    OK(shmsync_once_publish(once, value, sizeof(copy)));

    OK(shmsync_once_begin(reader, 0));
    FAILS(shmsync_once_get(reader, copy, 10, &size, NULL), SHMSYNC_ERANGE, "holds 4096 bytes");
    CHECK_EQ(size, sizeof(copy));
    OK(shmsync_once_get(reader, copy, sizeof(copy), NULL, &generation));
    OK(memcmp(copy, value, sizeof(copy)));
    CHECK_EQ(generation, 1);
}

static int count_and_publish(shmsync_once *once, void *runs)
{
    ++*(_Atomic int *)runs;
    sched_yield();
    return publish_number(once, &(int){getpid()});
}

TEST(once_runs_exactly_once_when_16_processes_race_for_200)
{
    enum {
        PROCESSES = 16,
        ONCES = 200
    };
    struct {
        _Atomic int runs[ONCES];
        int seen[PROCESSES][ONCES];
    } *shared = shared_alloc(sizeof(*shared));
    pid_t pids[PROCESSES];

    for (int process = 0; process < PROCESSES; process++) {
        CHILD(pids[process]) {
            shmsync_space *space = attach("racer", 0);
            shmsync_once *onces[ONCES];
            for (int i = 0; i < ONCES; i++) {
                char name[16];
                snprintf(name, sizeof(name), "o%d", i);
                onces[i] = open_once(space, name);
            }
            step_post();
            step_await(PROCESSES);
            for (int i = 0; i < ONCES; i++) {
                OK(shmsync_once_call(onces[i], count_and_publish, &shared->runs[i], FOREVER));
                shared->seen[process][i] = get_number(onces[i]);
            }
        }
    }
    children_join(pids, PROCESSES);
    for (int i = 0; i < ONCES; i++)
        CHECK_EQ(shared->runs[i], 1);
    for (int process = 1; process < PROCESSES; process++)
        OK(memcmp(shared->seen[process], shared->seen[0], sizeof(shared->seen[0])));
}

TEST(once_passes_from_a_killed_initialiser_to_exactly_one_waiter)
{
    enum {
        HEIRS = 4
    };
    _Atomic int *takeovers = shared_alloc(sizeof(*takeovers));
    pid_t victim = start_initialiser(false);
    pid_t pids[HEIRS + 1];

    for (int i = 0; i <= HEIRS; i++) {
        CHILD(pids[i]) {
            shmsync_once *once = open_once(attach("waiter", 0), "o");
            int result = (i < HEIRS ? shmsync_once_begin : shmsync_once_wait)(once, FOREVER);
            if (result != 0) {
                uint64_t attempt;
                CHECK_EQ(result, SHMSYNC_OWNER_DIED);
                CHECK_FAULT(SHMSYNC_EPEERDIED, "initialiser", victim);
                OK(shmsync_once_attempt(once, &attempt));
                CHECK_EQ(attempt, 2);
                ++*takeovers;
                OK(publish_number(once, &(int){42}));
            }
            CHECK_EQ(get_number(once), 42);
        }
    }
    await_waits(HEIRS + 1);
    child_kill(victim);
    children_join(pids, HEIRS + 1);
    CHECK_EQ(*takeovers, 1);
}

TEST(once_tells_a_consumer_when_nobody_takes_over)
{
    shmsync_space *space = attach("consumer", 0);
    shmsync_once *once = open_once(space, "o");
    pid_t victim = start_initialiser(false);

    OK(kill(victim, SIGKILL));
    FAILS(shmsync_once_wait(once, FOREVER), SHMSYNC_EPEERDIED, "nobody waits to take over");
    CHECK_FAULT(SHMSYNC_EPEERDIED, "initialiser", victim);
    CHECK_EQ(shmsync_once_wait(once, MILLISECOND), SHMSYNC_ETIMEDOUT);
    child_reap(victim);

    OK(shmsync_once_call(open_once(space, "o"), publish_number, &(int){5}, 0));
    OK(shmsync_once_wait(once, 0));
}

TEST(once_tells_a_consumer_when_the_heir_gives_up)
{
    shmsync_space *space = attach("heir", 0);
    shmsync_poller *poller = open_poller(space);
    shmsync_once *once = open_once(space, "o");
    pid_t victim = start_initialiser(false);

    OK(shmsync_once_begin_async(once, poller, 1));
    child_kill(victim);
    EVENTUALLY(strstr(status_text(), "\"state\":\"empty\""));
    CHECK_EQ(shmsync_once_wait(once, MILLISECOND), SHMSYNC_ETIMEDOUT);
    OK(shmsync_poller_cancel(poller, 1));
    CHECK_EQ(shmsync_once_wait(once, FOREVER), SHMSYNC_EPEERDIED);
}

TEST(once_never_displaces_a_stopped_initialiser)
{
    shmsync_space *space = attach("waiter", 0);
    shmsync_once *once = open_once(space, "o");
    pid_t pid;

    CHILD(pid) {
        shmsync_once *own = open_once(attach("slow", 0), "o");
        CHECK_EQ(shmsync_once_begin(own, 0), SHMSYNC_CHOSEN);
        step_post();
        step_await(2);
        OK(publish_number(own, &(int){7}));
    }
    step_await(1);
    child_stop(pid);
    FAILS(shmsync_once_begin(once, 300 * MILLISECOND), SHMSYNC_ETIMEDOUT, "held by slow (pid");
    daemon_restart();
    CHECK_EQ(shmsync_once_begin(once, 300 * MILLISECOND), SHMSYNC_ETIMEDOUT);
    OK(shmsync_once_call(open_once(space, "unrelated"), publish_number, &(int){1}, 0));

    step_post();
    OK(kill(pid, SIGCONT));
    OK(shmsync_once_begin(once, FOREVER));
    CHECK_EQ(get_number(once), 7);
    child_join(pid);
}

TEST(once_is_retried_after_a_failure_or_a_close)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *first = open_once(space, "o");
    shmsync_once *second = open_once(space, "o");
    uint64_t generation;
    pid_t pid;

    CHECK_EQ(shmsync_once_begin(first, 0), SHMSYNC_CHOSEN);
    CLOSE(first);
    CHECK_EQ(shmsync_once_begin(second, 0), SHMSYNC_CHOSEN);
    CHILD(pid)
        OK(shmsync_once_call(open_once(attach("b", 0), "o"), publish_number, &(int){3}, FOREVER));
    await_waits(1);
    OK(shmsync_once_fail(second));
    child_join(pid);

    OK(shmsync_once_get(second, NULL, 0, NULL, &generation));
    CHECK_EQ(generation, 3);
}

TEST(once_that_failed_for_good_tells_everyone_until_it_is_reset)
{
    shmsync_once *once = open_once(attach("a", 0), "o");
    uint64_t generation;
    pid_t pid;

    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    CHILD(pid)
        FAILS(shmsync_once_begin(open_once(attach("b", 0), "o"), FOREVER), SHMSYNC_EFAILED,
              "no such model: %s 100%");
    await_waits(1);
    OK(shmsync_once_fail_for_good(once, "no such model:\n%s 100%"));
    child_join(pid);

    FAILS(shmsync_once_wait(once, 0), SHMSYNC_EFAILED, "no such model");
    FAILS(shmsync_once_get(once, NULL, 0, NULL, &generation), SHMSYNC_EFAILED, "no such model");
    CHECK_EQ(shmsync_once_reset(once, generation, NULL, NULL), SHMSYNC_CHOSEN);
    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
}

static int return_code(shmsync_once *once, void *code)
{
    (void)once;
    return *(int *)code;
}

static int use_other_once(shmsync_once *once, void *other)
{
    FAILS(shmsync_once_call(once, return_code, &(int){0}, FOREVER), SHMSYNC_EDEADLK, "this thread");
    OK(shmsync_once_call(other, publish_number, &(int){20}, FOREVER));
    return publish_number(once, &(int){get_number(other) + 1});
}

TEST(once_call_returns_its_functions_code_and_needs_a_value)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *once = open_once(space, "o");

    CHECK_EQ(shmsync_once_call(once, return_code, &(int){1234}, 0), 1234);
    CHECK_EQ(shmsync_once_call(once, return_code, &(int){-999}, 0), -999);
    FAILS(shmsync_once_call(once, return_code, &(int){0}, 0), SHMSYNC_EFAILED,
          "without publishing");

    OK(shmsync_once_call(once, use_other_once, open_once(space, "other"), 0));
    OK(shmsync_once_call(once, return_code, &(int){1}, 0));
    CHECK_EQ(get_number(once), 21);
}

static void *begin_and_get(void *once)
{
    OK(shmsync_once_begin(once, FOREVER));
    CHECK_EQ(get_number(once), 9);
    return NULL;
}

TEST(once_refuses_reentry_but_lets_other_threads_wait)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *once = open_once(space, "o");
    pthread_t thread;

    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    CHECK_EQ(shmsync_once_begin(once, FOREVER), SHMSYNC_EDEADLK);
    CHECK_EQ(shmsync_once_wait(open_once(space, "o"), FOREVER), SHMSYNC_EDEADLK);

    OK(pthread_create(&thread, NULL, begin_and_get, once));
    await_waits(1);
    OK(publish_number(once, &(int){9}));
    OK(pthread_join(thread, NULL));
}

static void clean_up_slowly(const void *value, size_t size, void *cleanings)
{
    CHECK(size == sizeof(int) && *(const int *)value == 11);
    step_post();
    await_waits(1);
    ++*(_Atomic int *)cleanings;
}

TEST(once_reset_hands_the_value_to_one_caller_and_holds_back_the_next_init)
{
    enum {
        RESETTERS = 4
    };
    _Atomic int *cleanings = shared_alloc(sizeof(*cleanings));
    shmsync_once *once = open_once(attach("a", 0), "o");
    pid_t pids[RESETTERS];

    OK(shmsync_once_call(once, publish_number, &(int){11}, 0));
    OK(shmsync_once_reset(once, 2, clean_up_slowly, cleanings));
    for (int i = 0; i < RESETTERS; i++) {
        CHILD(pids[i])
            CHECK(shmsync_once_reset(open_once(attach("b", 0), "o"), 1, clean_up_slowly,
                                     cleanings) >= 0);
    }
    step_await(1);
    OK(shmsync_once_wait_dropped(once, 1, 0));
    CHECK_EQ(shmsync_once_begin(once, FOREVER), SHMSYNC_CHOSEN);
    CHECK_EQ(*cleanings, 1);

    OK(publish_number(once, &(int){12}));
    children_join(pids, RESETTERS);
    CHECK_EQ(get_number(once), 12);
}

static void die_cleaning(const void *value, size_t size, void *arg)
{
    (void)value, (void)size, (void)arg;
    raise(SIGKILL);
}

TEST(once_survives_a_death_during_clean_up)
{
    shmsync_once *once = open_once(attach("a", 0), "o");
    pid_t pid;

    OK(shmsync_once_call(once, publish_number, &(int){1}, 0));
    CHILD(pid)
        shmsync_once_reset(open_once(attach("cleaner", 0), "o"), 1, die_cleaning, NULL);
    CHECK_EQ(child_reap(pid), SIGKILL);
    CHECK_EQ(shmsync_once_begin(once, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "cleaner", pid);
}

TEST(once_reads_give_one_whole_generation)
{
    enum {
        GENERATIONS = 50000,
        WORDS = SHMSYNC_VALUE_MAX / 8
    };
    shmsync_once *once = open_once(attach("reader", 0), "o");
    uint64_t words[WORDS];
    pid_t pid;

    CHILD(pid) {
        shmsync_once *own = open_once(attach("writer", 0), "o");
        for (uint64_t generation = 1; generation <= GENERATIONS; generation++) {
            CHECK(shmsync_once_reset(own, generation - 1, NULL, NULL) >= 0);
            CHECK_EQ(shmsync_once_begin(own, 0), SHMSYNC_CHOSEN);
            words[0] = generation;
            OK(shmsync_once_publish(own, words, (generation % WORDS + 1) * 8));
            for (size_t i = 0; i < WORDS; i++)
                words[i] = generation + 1;
        }
    }
    for (uint64_t generation = 0; generation < GENERATIONS;) {
        size_t size;
        if (shmsync_once_get(once, words, sizeof(words), &size, &generation) == SHMSYNC_EAGAIN)
            continue;
        CHECK_EQ(size, (generation % WORDS + 1) * 8);
        CHECK(words[0] == generation && (generation == 1 || words[size / 8 - 1] == generation));
    }
    child_join(pid);
}

TEST(once_drops_a_bound_value_with_its_owner)
{
    shmsync_space *space = attach("reader", 0);
    shmsync_once *once = open_once(space, "o");
    pid_t owner = start_initialiser(true);

    CHECK_EQ(get_number(once), 1);
    CHECK_EQ(shmsync_once_wait_dropped(once, 1, MILLISECOND), SHMSYNC_ETIMEDOUT);
    OK(kill(owner, SIGKILL));
    CHECK_EQ(shmsync_once_wait_dropped(once, 1, FOREVER), SHMSYNC_OWNER_DIED);
    CHECK_FAULT(SHMSYNC_EPEERDIED, "initialiser", owner);
    CHECK_EQ(shmsync_once_get(once, NULL, 0, NULL, NULL), SHMSYNC_EAGAIN);
    child_reap(owner);

    shmsync_once *next = open_once(space, "o");
    CHECK_EQ(shmsync_once_begin(next, FOREVER), SHMSYNC_OWNER_DIED);
    OK(shmsync_once_publish_bound(next, NULL, 0));
    CLOSE(next);
    OK(shmsync_once_wait_dropped(once, 2, 0));
    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
}

TEST(once_is_replaced_only_at_its_present_generation)
{
    shmsync_space *space = attach("a", 0);
    shmsync_once *once = open_once(space, "o");
    static char large[SHMSYNC_VALUE_MAX + 1];
    uint64_t generation;
    size_t size;

    OK(shmsync_once_replace(once, 0, "early", 5));
    CHECK_EQ(shmsync_once_begin(once, 0), SHMSYNC_CHOSEN);
    OK(shmsync_once_replace(once, 0, "running", 7));
    OK(shmsync_once_publish_bound(once, "old", 3));
    FAILS(shmsync_once_replace(once, 1, large, sizeof(large)), SHMSYNC_ERANGE, "limit");
    CHECK_EQ(shmsync_once_replace(once, 1, large, SHMSYNC_VALUE_MAX), SHMSYNC_CHOSEN);
    OK(shmsync_once_replace(once, 1, "late", 4));
    OK(shmsync_once_wait_dropped(once, 1, 0));
    CLOSE(once);
    OK(shmsync_once_get(open_once(space, "o"), NULL, 0, &size, &generation));
    CHECK(size == SHMSYNC_VALUE_MAX && generation == 2);
}
