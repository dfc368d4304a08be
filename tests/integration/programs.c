/* The control socket, and the two programs as a user runs them. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tests/support/test.h"

#define STATUS_REQUEST "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"status\"}\n"

static const char *control(const char *text)
{
    return control_exchange(text, strlen(text));
}

TEST(control_answers_each_line_as_json_rpc)
{
    CHECK_TEXT(control("{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"method\":\"status\"}"),
               "{\"jsonrpc\":\"2.0\",\"id\":\"x\",\"result\":{");
    CHECK_TEXT(control("{nonsense\r\n\n" STATUS_REQUEST), "-32700");
    CHECK_TEXT(control("{nonsense\r\n\n" STATUS_REQUEST),
               "}\n{\"jsonrpc\":\"2.0\",\"id\":1,\"result");
    CHECK_TEXT(control("{\"id\":2,\"method\":\"status\"}\n"),
               "\"id\":2,\"error\":{\"code\":-32600");
    CHECK_TEXT(control("{\"jsonrpc\":\"2.0\",\"id\":3,\"method\":\"x\"}\n"), "-32601");
    CHECK_TEXT(control("{\"jsonrpc\":\"2.0\",\"id\":4,\"method\":\"status\",\"params\":[1]}\n"),
               "-32602");
    CHECK_TEXT(control("[1,{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"status\"}]\n"),
               "}},{\"jsonrpc\":\"2.0\",\"id\":5,\"result\"");
    OK(strlen(control("{\"jsonrpc\":\"2.0\",\"method\":\"status\"}\n")));
}

TEST(control_refuses_an_endless_line_and_outlasts_a_reader_that_never_reads)
{
    static char line[70000];
    AUTO_CLOSE int deaf = socket_connect("control.sock", SOCK_STREAM);

    while (send(deaf, STATUS_REQUEST, strlen(STATUS_REQUEST), MSG_DONTWAIT) > 0)
        continue;
    memset(line, '[', sizeof(line));
    CHECK_TEXT(control_exchange(line, sizeof(line)), "limited to 65536 bytes");
    attach("a", 0);
    CHECK_EQ(status_count("members"), 1);
}

TEST(status_command_keeps_names_and_counts_exact)
{
    shmsync_space *space = attach_with("job \"1\"", (shmsync_options){.label = "r\xc3\xa4nk\\0"});
    char member[64];

    OK(shmsync_atomic_store(open_atomic(space, "n 12", 0), UINT64_MAX));
    CLOSE(open_signaler(space, "s", 1, 0));
    OK(shmsync_lock_acquire(open_lock(space, "gpus", 4), 0, NULL));

    OK(shell("shmsync status --json"));
    cJSON *status = cJSON_Parse(shell_output);
    const cJSON *first = cJSON_GetArrayItem(cJSON_GetObjectItem(status, "spaces"), 0);
    OK(strcmp(cJSON_GetStringValue(cJSON_GetObjectItem(first, "name")), "job \"1\""));
    cJSON_Delete(status);
    snprintf(member, sizeof(member), "\"label\":\"r\xc3\xa4nk\\\\0\",\"pid\":%d,", getpid());
    CHECK_TEXT(shell_output, member);
    CHECK_TEXT(shell_output, "{\"name\":\"n 12\",\"kind\":\"atomic\",");
    CHECK_TEXT(shell_output, "\"value\":18446744073709551615}");

    OK(shell("shmsync status"));
    CHECK_TEXT(shell_output, "Space job \"1\"");
    CHECK_TEXT(shell_output, "  n 12    atomic     1        value 18446744073709551615\n");
    CHECK_TEXT(shell_output, "1 of 4 held");
    CHECK_TEXT(shell_output, "value 0, closed: r\xc3\xa4nk\\0 (pid");
}

TEST(programs_explain_bad_usage_and_a_missing_daemon)
{
    OK(shell("shmsync --version && shmsyncd --version && shmsync run --help && shmsyncd --help"));
    CHECK_TEXT(shell_output, "shmsync " SHMSYNC_VERSION "\nshmsyncd " SHMSYNC_VERSION "\nUsage:");

    static const char *const misuses[] = {
        "shmsync",     "shmsync stats",  "shmsync status --jsn", "shmsync status --dir",
        "shmsync run", "shmsyncd extra", "shmsyncd --dir",       "shmsyncd --lifeline 1",
    };
    for (size_t i = 0; i < COUNT_OF(misuses); i++)
        CHECK_EQ(shell(misuses[i]), 2 << 8);

    CHECK_EQ(shell("shmsyncd --dir /dev/null/x"), 1 << 8);
    CHECK_TEXT(shell_output, "cannot create /dev/null/x");
    CHECK_EQ(shell("shmsync status >/dev/full"), 1 << 8);
    CHECK_EQ(shell("shmsync status --dir /nonexistent"), 3 << 8);
    CHECK_TEXT(shell_output, "start shmsyncd");
}

/* The private directories go inside the rig's, where the tests can see that they are removed. */
#define RUN "XDG_RUNTIME_DIR=$SHMSYNC_DIR exec shmsync run -- "

static bool private_dir_exists(void)
{
    return shell("ls -d $SHMSYNC_DIR/shmsync-run.*") == 0;
}

TEST(run_ends_as_its_command_did)
{
    OK(shell(RUN "sh -c 'shmsync status; echo \"$SHMSYNC_DIR\"'"));
    CHECK_TEXT(shell_output, "No spaces.\n");
    CHECK_TEXT(shell_output, "/shmsync-run.");
    CHECK_EQ(shell(RUN "sh -c 'exit 42'"), 42 << 8);
    CHECK_EQ(shell(RUN "sh -c 'kill -USR2 $$'"), SIGUSR2);
    CHECK_EQ(shell(RUN "sh -c 'kill -TERM $PPID; exec sleep 1000'"), SIGTERM);
    CHECK_EQ(shell(RUN "/no/such/program"), 127 << 8);
    CHECK_TEXT(shell_output, "cannot run '/no/such/program'");
    CHECK_EQ(shell(RUN "/dev/null"), 126 << 8);
    CHECK(!private_dir_exists());
}

/* Starts `run` on a command that waits to be told to exit, and points the rig at its daemon. */
static pid_t run_start(int *tell, char rig_before[64])
{
    int input[2];
    int output[2];
    pid_t pid;

    CHECK(pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0);
    CHILD(pid) {
        dup2(input[0], STDIN_FILENO);
        dup2(output[1], STDOUT_FILENO);
        setenv("XDG_RUNTIME_DIR", rig_dir, true);
        execl(program("shmsync"), "shmsync", "run", "--", "sh", "-c",
              "printf %s \"$SHMSYNC_DIR\"; exec /bin/cat", NULL);
        rig_fail(__FILE__, __LINE__, "exec failed");
    }
    memcpy(rig_before, rig_dir, 64);
    CHECK(read(output[0], rig_dir, 63) > 0);
    close(input[0]);
    close(output[0]);
    close(output[1]);
    *tell = input[1];
    return pid;
}

static pid_t private_daemon_pid(void)
{
    const char *field = strstr(status_text(), "\"pid\":");
    CHECK(field);
    return (pid_t)strtol(field + strlen("\"pid\":"), NULL, 10);
}

static char region_path[128];

static void note_region(const char *path)
{
    snprintf(region_path, sizeof(region_path), "%s", path);
}

static void check_run_cleans_up(bool kill_run)
{
    char own_dir[64];
    int tell;
    pid_t run = run_start(&tell, own_dir);
    shmsync_space *space =
        attach_with(NULL, (shmsync_options){.dir = rig_dir, .connect_timeout_ns = FOREVER});
    shmsync_sem *sem = open_signaler(space, "s", 1, SHMSYNC_PERSIST);

    OK(shmsync_sem_signal(sem));
    if (kill_run)
        child_kill(run);
    else
        OK(kill(private_daemon_pid(), SIGKILL));
    CHECK_EQ(value_of(open_waiter(space, "s", 0)), 1);
    CHECK_EQ(rig_regions("catalog", note_region), 1);

    close(tell);
    FAILS(shmsync_sem_wait_value(sem, 2, FOREVER), SHMSYNC_EABORTED, "private daemon");
    /* Either `run` ends, or its two orphans do. */
    for (int children = kill_run ? 2 : 1, status; children; children--)
        CHECK(wait(&status) > 0 && status == 0);
    CHECK(access(rig_dir, F_OK) < 0 && access(region_path, F_OK) < 0);
    memcpy(rig_dir, own_dir, sizeof(own_dir));
}

TEST(run_restarts_its_daemon_and_removes_everything)
{
    check_run_cleans_up(false);
}

TEST(run_may_be_killed_without_harming_the_job_or_leaving_anything)
{
    check_run_cleans_up(true);
}
