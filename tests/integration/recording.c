/* `doing` spans, and the recording that holds them. */
#include <pthread.h>

#include "tests/support/test.h"

static size_t count_of(const char *part)
{
    size_t count = 0;
    for (const char *text = status_text(); (text = strstr(text, part)); text++)
        count++;
    return count;
}

TEST(doing_shows_until_it_ends_and_a_second_end_harms_no_other)
{
    shmsync_space *space = attach("main", 0);
    uint64_t first;
    uint64_t second;

    OK(shmsync_doing_begin(space, "one", (const char *[]){"a", "", "b*", NULL}, &first));
    CHECK_EQ(count_of("\"waits_for\":[\"a\",\"b*\"]"), 1);
    shmsync_doing_end(space, first);
    OK(shmsync_doing_begin(space, "two", NULL, &second));
    shmsync_doing_end(space, first);
    shmsync_doing_end(space, 0);
    CHECK_EQ(count_of("\"what\":\"two\""), 1);
    CHECK_EQ(count_of("\"what\":\"one\""), 0);

    FAILS(shmsync_doing_begin(space, NULL, NULL, &first), SHMSYNC_EINVAL, "the text");
    FAILS(shmsync_doing_begin(NULL, "x", NULL, &first), SHMSYNC_EINVAL, "the space");
    shmsync_doing_end(NULL, second);
}

TEST(doing_beyond_the_limit_goes_unrecorded_and_a_wait_still_shows)
{
    uint64_t span;
    pid_t pid;

    CHILD(pid) {
        shmsync_space *own = attach("full", 0);
        for (int i = 0; i < 100; i++)
            OK(shmsync_doing_begin(own, "nested", NULL, &span));
        shmsync_sem_wait(open_waiter(own, "s", 0), SHMSYNC_FOREVER);
    }
    EVENTUALLY(count_of("\"unlisted\":1"));
    CHECK_EQ(count_of("\"what\":\"nested\""), 64);
    child_kill(pid);
}

static _Atomic bool done;

static void *record_spans(void *space)
{
    char text[] = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
    uint64_t span;

    for (unsigned turn = 0; !done; turn++) {
        memset(text, 'a' + (int)(turn % 26), sizeof(text) - 1);
        OK(shmsync_doing_begin(space, text, (const char *[]){text, NULL}, &span));
        for (unsigned pause = turn % 512; pause--;)
            cpu_relax();
        shmsync_doing_end(space, span);
    }
    return NULL;
}

TEST(threads_that_record_at_full_speed_are_never_read_torn)
{
    shmsync_space *space = attach("main", 0);
    pthread_t threads[2];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        OK(pthread_create(&threads[i], NULL, record_spans, space));
    for (int seen = 0; seen < 200;) {
        const char *text = strstr(status_text(), "\"what\":\"");
        if (!text)
            continue;
        text += strlen("\"what\":\"");
        const char *peer = strstr(text, "[\"") + 2;
        CHECK_EQ(strspn(text, (char[]){*text, 0}), 64);
        CHECK_EQ(strspn(peer, (char[]){*text, 0}), 64);
        seen++;
    }
    done = true;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        OK(pthread_join(threads[i], NULL));
}
