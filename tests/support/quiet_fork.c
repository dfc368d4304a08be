/*
 * Linked in under ASan alone, so that a test with threads can fork.
 *
 * GCC's ASan does not lock its allocator around a fork, as libc does. If another thread is inside
 * it at that moment, as one that Python has just joined often is, the child hangs in malloc. So a
 * fork here first waits until the other threads sleep or are gone.
 */
#include <dirent.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PAUSE_US 1000
#define MAX_PAUSES 1000 /* a thread may also compute for ever */

static bool thread_is_busy(long tid)
{
    char path[64], state = 'X';

    snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", tid);
    FILE *stat = fopen(path, "re");
    if (!stat)
        return false;
    bool known = fscanf(stat, "%*[^)]) %c", &state) == 1;
    fclose(stat);
    return known && (state == 'R' || state == 'D');
}

static int busy_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;

    if (!tasks)
        return 0;
    for (struct dirent *task; (task = readdir(tasks));)
        count += thread_is_busy(strtol(task->d_name, NULL, 10));
    closedir(tasks);
    return count;
}

static void await_quiet(void)
{
    for (int i = 0; i < MAX_PAUSES && busy_threads() > 1; i++) /* this thread is one */
        usleep(PAUSE_US);
}

__attribute__((constructor)) static void install(void)
{
    pthread_atfork(await_quiet, NULL, NULL);
}
