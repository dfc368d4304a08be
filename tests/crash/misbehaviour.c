/* Clients that misbehave. The daemon stays up, and a space beside theirs notices nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "shm/arena.h"
#include "shm/futex.h"
#include "shm/wire.h"
#include "tests/support/test.h"

#define BAD "bad"
#define SCRIBBLES 300

static struct {
    shmsync_space *space;
    shmsync_sem *sem;
    pid_t peer;
} bystander;

static void bystander_start(void)
{
    bystander.space = attach("bystander", 0);
    bystander.sem = open_waiter(bystander.space, "s", 0);
    CHILD(bystander.peer) {
        OK(shmsync_sem_signal(open_signaler(attach("peer", 0), "s", 1, 0)));
        child_park();
    }
    OK(shmsync_sem_wait(bystander.sem, FOREVER));
}

/* It is still served, has seen no fault, and still hears of a death. */
static void bystander_check(void)
{
    open_once(bystander.space, "later");
    CHECK_EQ(shmsync_sem_wait(bystander.sem, 0), SHMSYNC_ETIMEDOUT);
    child_kill(bystander.peer);
    FAILS(shmsync_sem_wait(bystander.sem, FOREVER), SHMSYNC_EPEERDIED, "peer");
    CHECK_EQ(waitpid(daemon_pid, NULL, WNOHANG), 0);
}

/* Sends a request with `count` copies of a descriptor, and returns the result. */
static int raw_call(int socket, const struct wire_request *request, int fd, size_t count,
                    int fds[WIRE_FDS_ROOM], struct wire_reply *reply)
{
    int copies[] = {fd, fd, fd};
    struct wire_packet packet;

    wire_packet_to_send(&packet, request, sizeof(*request), copies, count);
    CHECK(sendmsg(socket, &packet.header, MSG_NOSIGNAL) > 0);
    wire_packet_to_receive(&packet, reply, sizeof(*reply));
    CHECK(recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC) > 0);
    for (size_t i = wire_packet_fds(&packet, fds); i < WIRE_FDS_ROOM; i++)
        fds[i] = -1;
    return reply->result;
}

/* The regions of the bad space, as any of its members gets them. */
struct regions {
    int socket;
    int fds[WIRE_FDS_ROOM];
    struct wire_reply reply;
    const struct catalog_header *catalog;
    char *arena;
};

static void regions_get(struct regions *regions, int pidfd, size_t count)
{
    struct wire_request hello = {.head = wire_head(WIRE_HELLO), .name = BAD, .label = "raw"};

    regions->socket = socket_connect("attach.sock", SOCK_SEQPACKET);
    OK(raw_call(regions->socket, &hello, pidfd, count, regions->fds, &regions->reply));
    regions->catalog =
        mmap(NULL, CATALOG_LIMIT, PROT_READ, MAP_SHARED, regions->fds[WIRE_FD_CATALOG], 0);
    regions->arena =
        mmap(NULL, ARENA_LIMIT, PROT_READ | PROT_WRITE, MAP_SHARED, regions->fds[WIRE_FD_ARENA], 0);
    CHECK(regions->catalog != MAP_FAILED && regions->arena != MAP_FAILED);
}

static void regions_drop(struct regions *regions)
{
    munmap((void *)regions->catalog, CATALOG_LIMIT);
    munmap(regions->arena, ARENA_LIMIT);
    close(regions->socket);
    for (size_t i = 0; i < WIRE_FDS_ROOM; i++)
        fd_close(&regions->fds[i]);
}

/* A member of the bad space that has one of everything open. */
static pid_t bad_member_start(uint32_t rank)
{
    pid_t pid;

    steps_reset();
    CHILD(pid) {
        shmsync_space *space = attach_with(BAD, (shmsync_options){.label = "bad"});
        open_signaler(space, "s", 2, SHMSYNC_RENEW | SHMSYNC_TRANSIENT);
        open_waiter(space, "s", SHMSYNC_BOUND);
        open_once(space, "o");
        open_lock(space, "l", 5);
        open_barrier(space, "b", 2, rank, SHMSYNC_RENEW);
        open_buffer(space, "m", 0);
        open_atomic(space, "a", 0);
        step_post();
        child_park();
    }
    step_await(1);
    return pid;
}

/* Small numbers are references and states, and so reach further than noise does. */
static void scribble(const struct regions *regions, uint64_t *seed, bool spare_members)
{
    for (const struct record *record = NULL; (record = catalog_next(regions->catalog, record));) {
        uint32_t *words = (uint32_t *)(regions->arena + record->cell);
        if (spare_members && record->type == RECORD_MEMBER)
            continue;
        for (size_t i = 0; i < MIN(record->cell_size, 256) / sizeof(*words); i++) {
            uint32_t noise = random_next(seed);
            uint32_t forms[] = {noise << 1, noise % 8, noise % 1024, 0, UINT32_MAX};
            words[i] = forms[random_next(seed) % COUNT_OF(forms)];
        }
    }
    for (size_t i = 0; i < sizeof(struct arena_header); i++)
        regions->arena[i] = (char)random_next(seed);
}

TEST(random_bytes_over_an_arena_harm_no_other_space)
{
    uint64_t seed = 1;

    daemon_is_quiet = true;
    daemon_restart();
    bystander_start();
    for (int round = 0; round < SCRIBBLES; round++) {
        pid_t pids[] = {bad_member_start(0), bad_member_start(1)};
        struct regions regions;

        regions_get(&regions, -1, 0);
        for (size_t i = 0; i < COUNT_OF(pids); i++) {
            scribble(&regions, &seed, round % 4);
            cJSON *status = cJSON_Parse(status_text());
            CHECK(status);
            cJSON_Delete(status);
            if (round % 4)
                scribble(&regions, &seed, true);
            child_kill(pids[i]);
        }
        regions_drop(&regions);
        EVENTUALLY(!status_has_space(BAD));
    }
    bystander_check();
}

static struct member_cell *cell_of(const struct regions *regions, const char *label)
{
    for (const struct record *record = NULL; (record = catalog_next(regions->catalog, record));) {
        if (record->type == RECORD_MEMBER &&
            !strcmp(((const struct member_record *)record)->label, label))
            return (struct member_cell *)(regions->arena + record->cell);
    }
    rig_fail(__FILE__, __LINE__, "no such member");
}

TEST(forged_life_word_ends_that_member_but_hands_over_nothing_while_it_runs)
{
    shmsync_space *space = attach_with(BAD, (shmsync_options){.label = "witness"});
    shmsync_sem *sem = open_waiter(space, "s", 0);
    shmsync_lock *lock = open_lock(space, "l", 1);
    struct regions regions;
    pid_t pid;

    bystander_start();
    CHILD(pid) {
        shmsync_space *own = attach_with(BAD, (shmsync_options){.label = "forged"});
        OK(shmsync_lock_acquire(open_lock(own, "l", 1), 0, NULL));
        OK(shmsync_sem_signal(open_signaler(own, "s", 1, 0)));
        child_park();
    }
    OK(shmsync_sem_wait(sem, FOREVER));
    regions_get(&regions, -1, 0);
    struct member_cell *cell = cell_of(&regions, "forged");

    for (int i = 0; i < 1000; i++)
        futex_wake(&cell->life, FUTEX_EVERYONE);
    CHECK_EQ(status_count("members"), 4);

    uint32_t armed = atomic_exchange(&cell->life, 12345);
    futex_wake(&cell->life, FUTEX_EVERYONE);
    FAILS(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED, "forged");
    atomic_store(&cell->life, armed);
    CHECK_TEXT(status_text(), "\"dying\":true");
    CHECK_EQ(shmsync_lock_acquire(lock, 0, NULL), SHMSYNC_ETIMEDOUT);

    child_kill(pid);
    CHECK_EQ(shmsync_lock_acquire(lock, FOREVER, NULL), SHMSYNC_OWNER_DIED);
    regions_drop(&regions);
    bystander_check();
}

/* Nothing then wakes the daemon's thread, and the closing of the connection has to do. */
TEST(member_that_hides_its_life_word_from_the_kernel_is_still_found_dead)
{
    shmsync_sem *sem = open_waiter(attach_with(BAD, (shmsync_options){0}), "s", 0);
    pid_t pid = bad_member_start(0);
    struct regions regions;

    regions_get(&regions, -1, 0);
    atomic_fetch_add(&cell_of(&regions, "bad")->life, 1);
    child_kill(pid);
    CHECK_EQ(shmsync_sem_wait(sem, FOREVER), SHMSYNC_EPEERDIED);
    regions_drop(&regions);
}

TEST(member_cannot_write_or_truncate_the_catalog)
{
    struct regions regions;

    regions_get(&regions, -1, 0);
    CHECK(ftruncate(regions.fds[WIRE_FD_CATALOG], 0) < 0);
    CHECK(mprotect((void *)regions.catalog, 4096, PROT_READ | PROT_WRITE) < 0);
    regions_drop(&regions);
}

TEST(arena_that_is_truncated_again_and_again_harms_no_other_space)
{
    struct regions regions;
    pid_t truncator;

    bystander_start();
    pid_t member = bad_member_start(0);
    regions_get(&regions, -1, 0);
    CHILD(truncator) {
        for (;;)
            OK(ftruncate(regions.fds[WIRE_FD_ARENA], 0));
    }
    EVENTUALLY(!status_has_space(BAD));
    child_kill(truncator);
    kill(member, SIGKILL); /* its own threads may have met SIGBUS first */
    child_reap(member);
    regions_drop(&regions);
    bystander_check();
}

TEST(stray_and_wrong_descriptors_are_closed_and_believed_in_nothing)
{
    AUTO_CLOSE int stray = memfd_create("stray", MFD_CLOEXEC);
    struct regions regions;
    int fds[WIRE_FDS_ROOM];
    pid_t pid;

    bystander_start();
    for (size_t count = 1; count <= WIRE_FDS_MAX; count++) {
        regions_get(&regions, stray, count);
        EVENTUALLY(fd_count(daemon_pid, "stray") == 0);
        regions_drop(&regions);
    }

    /* A stopped member's connection is taken over, to send what its library never would. */
    CHILD(pid) {
        shmsync_space *space = attach_with(BAD, (shmsync_options){.label = "true"});
        CHECK_EQ(shmsync_buffer_begin(open_buffer(space, "m", 0), 0), SHMSYNC_CHOSEN);
        step_post();
        child_park();
    }
    step_await(1);
    child_stop(pid);
    regions_get(&regions, -1, 0);
    struct wire_request request = {.head = wire_head(WIRE_RESUME),
                                   .space = regions.catalog->id,
                                   .generation = 1,
                                   .bytes = 1,
                                   .label = "child"};
    for (const struct record *record = NULL; (record = catalog_next(regions.catalog, record));) {
        uint32_t ref =
            (uint32_t)(((const char *)record - (const char *)regions.catalog) / RECORD_ALIGN);
        if (record->type == RECORD_MEMBER && record->state == MEMBER_LIVE)
            request.member = mention_make(ref, record->serial, 0);
        if (record->type == RECORD_HANDLE) {
            request.ref = ref;
            request.serial = record->serial;
        }
    }
    AUTO_CLOSE int socket = socket_connect("attach.sock", SOCK_SEQPACKET);
    OK(raw_call(socket, &request, stray, 1, fds, &regions.reply));
    request.head = wire_head(WIRE_EXPECT);
    request.head.number = 1000;
    CHECK_EQ(raw_call(socket, &request, stray, 1, fds, &regions.reply), SHMSYNC_ESYSTEM);
    request.head.type = WIRE_DEPOSIT;
    CHECK_EQ(raw_call(socket, &request, stray, 1, fds, &regions.reply), SHMSYNC_EPROTO);
    CHECK_TEXT(regions.reply.failure.message, "size-sealed");

    EVENTUALLY(fd_count(daemon_pid, "stray") == 0);
    child_kill(pid);
    regions_drop(&regions);
    bystander_check();
}

TEST(client_that_never_reads_its_replies_is_dropped)
{
    struct wire_request hello = {
        .head = wire_head(WIRE_HELLO), .name = BAD, .label = "deaf", .flags = SHMSYNC_JOIN};
    AUTO_CLOSE int socket = socket_connect("attach.sock", SOCK_SEQPACKET);

    bystander_start();
    while (send(socket, &hello, sizeof(hello), MSG_NOSIGNAL) > 0)
        continue;
    CHECK(errno == EPIPE || errno == ECONNRESET);
    bystander_check();
}
