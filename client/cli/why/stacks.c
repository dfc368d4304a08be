#include "client/cli/why/stacks.h"

#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "client/cli/base/page.h"
#include "shm/text.h"

#define STACKS_MOST 8
#define OUTPUT_MOST ((size_t)64 << 10)
#define NOT_FOUND 127

/* A tool may wait for ever to stop a process that cannot run. */
#define LIMITED "timeout", "-s", "KILL", "10"

/* Returns the tool's exit status, with what it printed in `output`. */
static int tool_run(const char *const words[], char output[OUTPUT_MOST])
{
    posix_spawn_file_actions_t actions;
    FILE *file = tmpfile();
    int status = W_EXITCODE(NOT_FOUND, 0);
    pid_t pid;

    output[0] = '\0';
    if (!file)
        return NOT_FOUND;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(file), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(file), STDERR_FILENO);
    if (posix_spawnp(&pid, words[0], &actions, NULL, (char *const *)words, environ) == 0)
        waitpid(pid, &status, 0);
    posix_spawn_file_actions_destroy(&actions);

    rewind(file);
    output[fread(output, 1, OUTPUT_MOST - 1, file)] = '\0';
    fclose(file);
    return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

/* Each line is cleaned by itself, since that would make a space of a newline. */
static void lines_print(struct page *page, char *text)
{
    char clean[MESSAGE_SIZE];

    for (const char *line; (line = strsep(&text, "\n"));) {
        text_clean(clean, sizeof(clean), line);
        if (clean[0])
            page_line(page, STYLE_PLAIN, "%s", clean);
    }
}

static void stack_print(struct page *page, pid_t pid)
{
    AUTO_FREE char *python = memory_allocate(OUTPUT_MOST);
    AUTO_FREE char *native = memory_allocate(OUTPUT_MOST);
    char number[16] = "";

    text_append(number, sizeof(number), "%d", pid);
    int spied = tool_run(
        (const char *[]){LIMITED, "py-spy", "dump", "--nonblocking", "--pid", number, NULL},
        python);
    if (spied == 0) {
        lines_print(page, python);
        return;
    }
    int unwound = tool_run((const char *[]){LIMITED, "eu-stack", "-p", number, NULL}, native);
    if (unwound != NOT_FOUND)
        lines_print(page, native);
    else
        page_line(page, STYLE_PLAIN, "For native code, install eu-stack (package elfutils).");
    if (spied == NOT_FOUND)
        page_line(page, STYLE_PLAIN, "For Python code, install py-spy (pip install py-spy).");
    else if (unwound != 0)
        lines_print(page, python);
}

static void stack_add(struct member *member)
{
    struct page page;

    page_open(&page);
    if (member->local_pid)
        stack_print(&page, member->halted_pid ?: member->local_pid);
    else
        page_line(&page, STYLE_PLAIN, "Run this in its PID namespace, or in the daemon's.");
    member->stack = page_take(&page);
}

void stacks_add(const struct graph *graph)
{
    AUTO_LIST struct list members = {0};

    for (size_t i = 0; i < graph->roots.count; i++) {
        const struct root *root = graph->roots.items[i];
        AUTO_LIST struct list cycle = deadlock_members(root);
        for (size_t j = 0; j < cycle.count; j++)
            list_add(&members, cycle.items[j]);
        if (root->vertex && root->vertex->member)
            list_add(&members, root->vertex);
    }
    for (size_t i = 0; i < MIN(members.count, STACKS_MOST); i++) {
        if (!((struct member *)members.items[i])->stack)
            stack_add(members.items[i]);
    }
}
