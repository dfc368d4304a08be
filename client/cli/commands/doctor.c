/* Checks of all that shmsync needs from the machine. Each that fails says how to mend it. */
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/cli/base/kernel.h"
#include "client/cli/base/logind.h"
#include "client/cli/base/process.h"
#include "client/cli/base/units.h"
#include "client/cli/commands/commands.h"
#include "client/cli/query/hosts.h"
#include "client/cli/query/query.h"
#include "client/cli/wrap/private.h"
#include "shmsync_cuda.h"

#define SHM_NEEDED (UINT64_C(64) << 10) /* an empty space */
#define SHM_AMPLE (UINT64_C(16) << 20)
#define DESCRIPTORS_PER_MEMBER 3
#define DAEMON_DESCRIPTORS_AMPLE 4096
#define OWN_DESCRIPTORS_AMPLE 256

enum verdict {
    VERDICT_OK,
    VERDICT_NOTE,
    VERDICT_WARNING,
    VERDICT_FAILURE,
};

struct machine {
    const struct arguments *arguments;
    char dir[DIR_SIZE]; /* empty unless it exists */
    cJSON *daemon;      /* NULL unless it answers */
    pid_t pid;          /* the daemon's, or 0 if it cannot be seen from here */
};

struct finding {
    char message[MESSAGE_SIZE];
    const char *remedy;
};

static enum verdict found(struct finding *finding, enum verdict verdict, const char *remedy,
                          const char *format, ...) PRINTF(4, 5);

static enum verdict found(struct finding *finding, enum verdict verdict, const char *remedy,
                          const char *format, ...)
{
    va_list args;
    va_start(args, format);
    text_append_list(finding->message, MESSAGE_SIZE, format, args);
    va_end(args);
    finding->remedy = remedy;
    return verdict;
}

/* The library's messages end with their remedy. `aside` follows the rest, and may be empty. */
static enum verdict found_error(struct finding *finding, enum verdict verdict, const char *error,
                                const char *aside, const char *otherwise)
{
    static char message[MESSAGE_SIZE];

    text_clean(message, sizeof(message), error);
    char *remedy = strrchr(message, ';');
    if (remedy)
        *remedy = '\0';
    return found(finding, verdict, remedy ? remedy + strlen("; ") : otherwise, "%s%s", message,
                 aside);
}

static enum verdict directory_check(struct machine *machine, struct finding *finding)
{
    static const char remedy[] = "start shmsyncd, which creates it, or give the right one with "
                                 "--dir or $SHMSYNC_DIR; shmsync daemons lists those in use";
    struct failure failure;
    struct stat status;
    char dir[DIR_SIZE];

    if (paths_choose_dir(machine->arguments->texts[OPTION_DIR], DIR_TO_FIND, dir, &failure) < 0)
        return found_error(
            finding, VERDICT_FAILURE, failure.message,
            access("/tmp", W_OK) < 0 ? ", and this user cannot create one in /tmp" : "", remedy);
    if (stat(dir, &status) < 0)
        return found(finding, VERDICT_FAILURE,
                     errno == EACCES ? "let this user search each directory above it" : remedy,
                     "%s: %s", dir, strerror(errno));
    if (!S_ISDIR(status.st_mode))
        return found(finding, VERDICT_FAILURE, remedy, "%s is not a directory", dir);

    memcpy(machine->dir, dir, DIR_SIZE);
    return found(finding, VERDICT_OK, NULL, "%s", dir);
}

static enum verdict permissions_check(struct machine *machine, struct finding *finding)
{
    static const char *const sockets[] = {ATTACH_SOCKET, CONTROL_SOCKET};
    struct stat status;

    if (stat(machine->dir, &status) < 0)
        return found(finding, VERDICT_NOTE, NULL, "not checked, for want of a directory");
    for (size_t i = 0; i < COUNT_OF(sockets); i++) {
        struct path socket = path_in(machine->dir, sockets[i]);
        if (access(socket.text, W_OK) < 0 && errno == EACCES)
            return found(finding, VERDICT_FAILURE,
                         "let this user search the directory (chmod a+x) and write to its sockets "
                         "(chmod a+w); the daemon itself keeps users apart",
                         "uid %u may not connect to %s", geteuid(), socket.text);
    }
    if ((status.st_mode & S_IWOTH) && !(status.st_mode & S_ISVTX))
        return found(finding, VERDICT_WARNING, "chmod o-w the directory",
                     "any user could replace the sockets in %s", machine->dir);
    return found(finding, VERDICT_OK, NULL, "nothing keeps uid %u from connecting", geteuid());
}

static enum verdict daemon_check(struct machine *machine, struct finding *finding)
{
    AUTO_QUERY struct query query = query_make(machine->arguments);

    if (!machine->dir[0])
        return found(finding, VERDICT_NOTE, NULL, "not checked, for want of a directory");
    if (query_call(&query, "daemon", NULL, &machine->daemon) < 0)
        return found(finding, VERDICT_FAILURE,
                     "start shmsyncd on this directory, or if it is running, see its log", "%s",
                     query.failure.message);

    machine->pid = process_of_daemon(machine->daemon);
    if (!json_is(machine->daemon, "version", SHMSYNC_VERSION))
        return found(finding, VERDICT_NOTE,
                     "after an upgrade, restart the daemon; its members keep running",
                     "shmsyncd is version %s, and this command " SHMSYNC_VERSION,
                     json_text(machine->daemon, "version"));
    return found(finding, VERDICT_OK, NULL, "shmsyncd " SHMSYNC_VERSION " answers (pid %s)",
                 json_text(machine->daemon, "pid"));
}

static enum verdict attach_try(const char *dir, const struct machine *machine,
                               struct finding *finding)
{
    shmsync_options options = {.dir = dir,
                               .label = DOCTOR_LABEL,
                               .connect_timeout_ns = daemon_patience(machine->arguments, 0)};
    shmsync_space *space = NULL;
    shmsync_lock *lock = NULL;
    char name[NAME_SIZE] = "";

    text_append(name, sizeof(name), DOCTOR_LABEL "-%ld", clock_wall());
    int result = shmsync_attach(name, &options, &space);
    if (result == 0)
        result = shmsync_lock_open(space, "trial", 1, 0, &lock);
    shmsync_lock_close(lock);
    shmsync_detach(space);
    if (result < 0)
        return found_error(finding, VERDICT_FAILURE, shmsync_last_error(), "",
                           "see shmsyncd's log");
    return found(finding, VERDICT_OK, NULL, "a trial member attached%s, and opened a lock",
                 machine->daemon ? "" : " to a private daemon");
}

/* Without a daemon, this shows whether one could work here. */
static enum verdict attach_check(struct machine *machine, struct finding *finding)
{
    struct private_daemon daemon;
    struct failure failure;

    if (machine->daemon)
        return attach_try(machine->dir, machine, finding);
    if (private_daemon_prepare(&daemon, &failure) < 0)
        return found_error(finding, VERDICT_FAILURE, failure.message, "", "set $TMPDIR");

    enum verdict verdict =
        private_daemon_start(&daemon, &failure) < 0
            ? found_error(finding, VERDICT_FAILURE, failure.message, "", "see what it wrote above")
            : attach_try(daemon.dir, machine, finding);
    private_daemon_finish(&daemon);
    return verdict;
}

/* The /dev/shm that matters is the daemon's. */
static enum verdict shm_check(struct machine *machine, struct finding *finding)
{
    static const char remedy[] =
        "free some, or enlarge it: mount -o remount,size=1G /dev/shm, or docker run --shm-size";
    struct statvfs room;
    bool daemons = statvfs(process_path(machine->pid, "root/dev/shm").text, &room) == 0;
    const char *whose = daemons ? "the daemon's" : "this process's";

    if (!daemons && statvfs("/dev/shm", &room) < 0)
        return found(finding, machine->daemon ? VERDICT_NOTE : VERDICT_FAILURE,
                     "mount a tmpfs there for the daemon; clients need none", "/dev/shm: %s",
                     strerror(errno));
    if ((room.f_flag & ST_RDONLY) && (daemons || !machine->daemon))
        return found(finding, VERDICT_FAILURE,
                     "mount a writable tmpfs there for the daemon; clients need none",
                     "%s /dev/shm is read-only", whose);
    if (!room.f_blocks)
        return found(finding, VERDICT_OK, NULL, "%s /dev/shm has no limit", whose);

    uint64_t left = room.f_bavail * room.f_frsize;
    bool matters = daemons || !machine->daemon;
    enum verdict verdict = left < SHM_NEEDED && matters ? VERDICT_FAILURE : VERDICT_WARNING;
    return found(finding, left < SHM_AMPLE ? verdict : VERDICT_OK, left < SHM_AMPLE ? remedy : NULL,
                 "%s /dev/shm has %s free of %s", whose, size_phrase(left).text,
                 size_phrase(room.f_blocks * room.f_frsize).text);
}

/* Unlike prlimit(), this works for another user's process. Returns 0 if it cannot be read. */
static uint64_t descriptor_limit_read(pid_t pid)
{
    static const char lead[] = "Max open files";
    FILE *file = fopen(process_path(pid, "limits").text, "re");
    uint64_t limit = 0;
    char line[128];

    if (!file)
        return 0;
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, lead, strlen(lead)) == 0)
            limit = strtoull(line + strlen(lead), NULL, 10);
    }
    fclose(file);
    return limit;
}

static enum verdict descriptors_check(struct machine *machine, struct finding *finding)
{
    struct rlimit own = {0};
    uint64_t daemons = descriptor_limit_read(machine->pid);

    getrlimit(RLIMIT_NOFILE, &own);
    if (own.rlim_cur < OWN_DESCRIPTORS_AMPLE)
        return found(finding, VERDICT_WARNING, "raise the limit with ulimit -n",
                     "a client started from here may open only %lu files", own.rlim_cur);

    /* A daemon raises its limit as far as it may. */
    uint64_t limit = daemons ? daemons : own.rlim_max;
    bool low = limit < DAEMON_DESCRIPTORS_AMPLE;
    return found(finding, low ? VERDICT_WARNING : VERDICT_OK,
                 low ? "raise the daemon's hard limit (ulimit -Hn, LimitNOFILE= in its unit, or "
                       "docker run --ulimit nofile), and restart it"
                     : NULL,
                 "%s may open %lu files: about %lu members, less one for every three buffers",
                 daemons ? "the daemon" : "a daemon started from here", limit,
                 limit / DESCRIPTORS_PER_MEMBER);
}

static enum verdict remove_ipc_check(struct machine *machine, struct finding *finding)
{
    uid_t uid = machine->daemon ? (uid_t)json_number(machine->daemon, "uid") : geteuid();

    switch (logind_policy_for(uid)) {
    case LOGIND_ABSENT:
        return found(finding, VERDICT_OK, NULL, "systemd is not running here");
    case LOGIND_KEEPS:
        return found(finding, VERDICT_OK, NULL, "logind has RemoveIPC=no");
    case LOGIND_SPARES_USER:
        return found(finding, VERDICT_OK, NULL, "logind spares the files of uid %u", uid);
    default:
        return found(finding, VERDICT_WARNING,
                     "run loginctl enable-linger as that user, set RemoveIPC=no in "
                     "/etc/systemd/logind.conf, or use the system's daemon",
                     "logind removes the spaces of a daemon of uid %u when that user logs out",
                     uid);
    }
}

static enum verdict kernel_check(struct machine *machine, struct finding *finding)
{
    char lacks[MESSAGE_SIZE] = "";

    (void)machine;
    kernel_describe_lacks(lacks, sizeof(lacks));
    if (!lacks[0])
        return found(finding, VERDICT_OK, NULL, "it has all that shmsync uses");
    return found(finding, VERDICT_WARNING,
                 "if that matters, run on Linux itself, or on a newer gVisor", "%s", lacks);
}

/* A driver shows its GPUs in /dev. Without one they are on the bus, as display controllers. */
static bool has_nvidia_gpu(void)
{
    bool has = access("/dev/nvidiactl", F_OK) == 0;
    glob_t devices;

    if (glob("/sys/bus/pci/devices/*/modalias", 0, NULL, &devices) != 0)
        return has;
    for (size_t i = 0; !has && i < devices.gl_pathc; i++) {
        char alias[64] = "";
        AUTO_CLOSE int fd = open(devices.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        has = read(fd, alias, sizeof(alias) - 1) > 0 && strstr(alias, "pci:v000010DE") &&
              strstr(alias, "bc03");
    }
    globfree(&devices);
    return has;
}

static enum verdict cuda_check(struct machine *machine, struct finding *finding)
{
    (void)machine;
    if (shmsync_gpu_probe() == 0)
        return found(finding, VERDICT_OK, NULL, "the driver starts, and finds a GPU");
    if (!has_nvidia_gpu())
        return found(finding, VERDICT_OK, NULL,
                     "there is no NVIDIA GPU, which only the GPU features need");
    return found_error(finding, VERDICT_NOTE, shmsync_last_error(),
                       "; only the GPU features need it", "see nvidia-smi");
}

int command_doctor(const struct arguments *arguments)
{
    /* In this order: each may use what those before it have found. */
    static const struct {
        const char *name;
        enum verdict (*check)(struct machine *machine, struct finding *finding);
    } checks[] = {
        {"directory", directory_check},
        {"permissions", permissions_check},
        {"daemon", daemon_check},
        {"attach", attach_check},
        {"shm", shm_check},
        {"descriptors", descriptors_check},
        {"remove_ipc", remove_ipc_check},
        {"kernel", kernel_check},
        {"cuda", cuda_check},
    };
    static const char *const verdicts[] = {"ok", "note", "warning", "failure"};
    static const enum style styles[] = {STYLE_GOOD, STYLE_FAINT, STYLE_WARNING, STYLE_BAD};
    struct machine machine = {.arguments = arguments};
    AUTO_JSON cJSON *json = cJSON_CreateObject();
    cJSON *results = cJSON_AddArrayToObject(json, "checks");
    struct page *page = page_standard();
    bool failed = false;

    for (size_t i = 0; i < COUNT_OF(checks); i++) {
        struct finding finding = {0};
        enum verdict verdict = checks[i].check(&machine, &finding);
        failed |= verdict == VERDICT_FAILURE;

        if (option_given(arguments, OPTION_JSON)) {
            cJSON *result = json_append_object(results);
            json_add_text(result, "name", checks[i].name);
            json_add_text(result, "result", verdicts[verdict]);
            json_add_text(result, "message", finding.message);
            json_add_text(result, "remedy", finding.remedy);
            continue;
        }
        page_styled(page, styles[verdict], "%-9s", verdicts[verdict]);
        page_line(page, STYLE_PLAIN, "%-13s%s", checks[i].name, finding.message);
        if (finding.remedy)
            page_line(page, STYLE_PLAIN, "%22sTo mend: %s", "", finding.remedy);
    }
    if (option_given(arguments, OPTION_JSON))
        json_print(json);
    cJSON_Delete(machine.daemon);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
