#include <sys/random.h>

#include "client/cli/bridge/bridge.h"

#define RENEWAL_PERIOD SECOND
#define RETRY_PAUSE (200 * MILLISECOND)

/* How many of a host's leases the cluster's keys outlast the last bridge that could reach etcd. */
#define CLUSTER_LEASES 30

static pthread_mutex_t renewing = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool ended;
static _Atomic int64_t renewed_at;
static _Atomic int64_t steady_from;

/* One period more, so that a bridge has the whole lease from its death, and not from its last
 * renewal. */
static uint64_t lease_of_host(void)
{
    return (uint64_t)((bridge.lease + RENEWAL_PERIOD + SECOND - 1) / SECOND);
}

uint64_t lease_of_cluster(void)
{
    return (uint64_t)(CLUSTER_LEASES * bridge.lease / SECOND);
}

/* A gap in which another host's lease could have run out through no fault of its own. */
static bool is_overdue(int64_t now)
{
    return now - atomic_load(&renewed_at) >= bridge.lease - bridge.lease / 10;
}

bool lease_is_steady(void)
{
    int64_t now = clock_now();
    return !is_overdue(now) && now >= atomic_load(&steady_from);
}

uint64_t lease_invent(void)
{
    uint64_t bits = (uint64_t)clock_wall();

    while (getrandom(&bits, sizeof(bits), 0) < 0 && errno == EINTR)
        continue;
    return bits >> 1 | 1;
}

bool lease_grant(struct etcd *etcd, uint64_t lease, uint64_t seconds)
{
    AUTO_JSON cJSON *reply = etcd_call_lease(etcd, "lease/grant", lease, seconds);
    return reply || etcd->refusal == ETCD_EXISTS;
}

void lease_revoke(uint64_t lease)
{
    cJSON_Delete(etcd_call_lease(&bridge.etcd, "lease/revoke", lease, 0));
}

/* Renewing a lease that has expired succeeds, with no time to live. */
static bool lease_renew(struct etcd *etcd)
{
    LOCKED(&renewing);
    AUTO_JSON cJSON *reply = etcd_call_lease(etcd, "lease/keepalive", bridge.id, 0);
    return reply && (json_number(reply, "TTL") || lease_grant(etcd, bridge.id, lease_of_host()));
}

static void contact_note(const struct etcd *etcd, bool renewed)
{
    static bool cut_off;
    shmsync_space *space = atomic_load(&bridge.space);
    int64_t now = clock_now();

    if (renewed && is_overdue(now))
        atomic_store(&steady_from, now + (int64_t)lease_of_host() * SECOND);
    if (renewed)
        atomic_store(&renewed_at, now);
    if (renewed == cut_off)
        complain("%s", renewed ? "etcd answers again" : etcd->failure.message);
    cut_off = !renewed;
    if (space)
        atomic_store(&space->arena->bridge.cut_off, cut_off || atomic_load(&mirror_is_stale));
}

static void *lease_run(void *unused)
{
    struct etcd etcd = {0};

    for (int64_t cluster_due = 0; !atomic_load(&ended);) {
        int64_t start = clock_now();
        bool renewed = lease_renew(&etcd);
        uint64_t shared = atomic_load(&bridge.cluster_lease);

        contact_note(&etcd, renewed);
        bridge_wake();
        if (renewed && shared && start >= cluster_due) {
            AUTO_JSON cJSON *reply = etcd_call_lease(&etcd, "lease/keepalive", shared, 0);
            cluster_due = reply ? start + bridge.lease : 0;
        }
        struct timespec next = timespec_of(start + (renewed ? RENEWAL_PERIOD : RETRY_PAUSE));
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    return unused;
}

int lease_start(void)
{
    if (!lease_grant(&bridge.etcd, bridge.id, lease_of_host()))
        return SHMSYNC_ESYSTEM;
    thread_run(lease_run, NULL);
    return 0;
}

void lease_end(void)
{
    if (atomic_exchange(&ended, true))
        return;
    pthread_mutex_lock(&renewing); /* for good */
    lease_revoke(bridge.id);
}
