#include "daemon/base/service.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/loop.h"

#ifdef HAVE_SYSTEMD
#include <systemd/sd-daemon.h>
#else
#define SD_LISTEN_FDS_START 3
#define sd_listen_fds_with_names(unset, names) 0
#define sd_watchdog_enabled(unset, microseconds) 0
#define sd_pid_notify_with_fds(pid, unset, state, fds, count) ((void)(state), (void)(fds))
#endif

#define STATE_SIZE 320
#define PINGS_PER_TIMEOUT 3

static struct {
    bool active;
    int passed;
    char **names; /* of the passed descriptors; NULL once one is taken */
    uv_timer_t watchdog;
} service;

void service_init(void)
{
    int passed = sd_listen_fds_with_names(false, &service.names);
    service.passed = MAX(passed, 0);
    service.active = true;
}

static int passed_take(int index)
{
    free(service.names[index]);
    service.names[index] = NULL;
    return SD_LISTEN_FDS_START + index;
}

int service_take_listener(int type)
{
    for (int i = 0; i < service.passed; i++) {
        int found;
        socklen_t size = sizeof(found);
        if (service.names[i] && service.names[i][0] != STORED_PREFIX[0] &&
            getsockopt(SD_LISTEN_FDS_START + i, SOL_SOCKET, SO_TYPE, &found, &size) == 0 &&
            found == type)
            return passed_take(i);
    }
    return -1;
}

int service_take_stored(const char *name)
{
    for (int i = 0; i < service.passed; i++) {
        if (service.names[i] && strcmp(service.names[i], name) == 0)
            return passed_take(i);
    }
    return -1;
}

static void notify(const char *state, const int *fd)
{
    if (service.active)
        sd_pid_notify_with_fds(0, false, state, fd, fd ? 1 : 0);
}

void service_notify(const char *state)
{
    notify(state, NULL);
}

void service_store(const char *name, int fd)
{
    char state[STATE_SIZE];
    snprintf(state, sizeof(state), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name);
    notify(state, &fd);
}

void service_unstore(const char *name)
{
    char state[STATE_SIZE];
    snprintf(state, sizeof(state), "FDSTOREREMOVE=1\nFDNAME=%s", name);
    notify(state, NULL);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    service_notify("WATCHDOG=1");
}

void service_ready(void)
{
    uint64_t microseconds = 0;

    for (int i = 0; i < service.passed; i++) {
        if (service.names[i]) {
            service_unstore(service.names[i]);
            int fd = passed_take(i);
            fd_close_later(&fd);
        }
    }
    free(service.names);
    service.names = NULL;
    service.passed = 0;

    if (service.active && sd_watchdog_enabled(false, &microseconds) > 0) {
        uint64_t interval = MAX(microseconds / 1000 / PINGS_PER_TIMEOUT, 1);
        uv_timer_init(uv_default_loop(), &service.watchdog);
        uv_timer_start(&service.watchdog, on_watchdog, interval, interval);
    }
    service_notify("READY=1\nSTATUS=Serving");
}
