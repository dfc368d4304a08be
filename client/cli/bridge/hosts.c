/*
 * Who is in the cluster.
 *
 * A host has two keys. The one under ALIVE is on its own lease, and holds its name against a second
 * bridge. The one under HOSTS says whether it is in, has left or is lost, and guards all that it
 * writes.
 *
 * A newcomer is admitted by a host that is in. If none is both in and alive, what is there is left
 * over from an earlier job, and the newcomer wipes it and founds the cluster anew. A name that has
 * had a part in the cluster's objects waits for that, since it is the job's next run.
 *
 * A lease that runs out loses nobody by itself, for it may be etcd that was away. A host is lost
 * when another, whose own contact has been steady, writes that. Until then it may take its lease up
 * again.
 */
#include <string.h>

#include "client/cli/bridge/bridge.h"

#define FORMAT 1

/* Each host leaves a chore to each earlier one for this long, so that not all try at once. */
#define CHORE_STAGGER (20 * MILLISECOND)

/* After this long, a lease that nobody renews has visibly run down. */
#define NAME_PATIENCE (3 * SECOND)
#define NAME_LOOK (250 * MILLISECOND)

static struct key own_key(const char *prefix)
{
    return key_make("%s%s", prefix, bridge.host);
}

cJSON *record_make(void)
{
    cJSON *record = cJSON_CreateObject();

    json_add_text(record, "host", bridge.host);
    json_add_number(record, "id", bridge.id);
    return record;
}

bool record_is_own(const cJSON *record)
{
    return json_number(record, "id") == bridge.id;
}

static const cJSON *record_find(const char *prefix, const cJSON *record)
{
    const cJSON *found = mirror_value(KEY("%s%s", prefix, json_text(record, "host")));
    return json_number(found, "id") == json_number(record, "id") ? found : NULL;
}

bool host_is_in(const cJSON *record)
{
    return json_is(record_find(HOSTS, record), "state", "in");
}

static bool host_is_active(const cJSON *record)
{
    return host_is_in(record) && record_find(ALIVE, record);
}

static bool any_host(bool (*holds)(const cJSON *record))
{
    struct range hosts = mirror_range(HOSTS);

    for (const struct stored *host; (host = range_next(&hosts));) {
        if (holds(host->value))
            return true;
    }
    return false;
}

static cJSON *fault_of_loss(const char *host)
{
    return fault_make(SHMSYNC_ELOST, host, "it did not renew its lease in etcd");
}

cJSON *host_fault(const cJSON *record)
{
    return cJSON_Duplicate(json_item(record_find(HOSTS, record), "fault"), true)
               ?: fault_of_loss(json_text(record, "host"));
}

cJSON *txn_as_host(void)
{
    cJSON *txn = txn_add(bridge.plan);

    txn_guard(txn, own_key(HOSTS).text);
    return txn;
}

void txn_share(cJSON *txn, const char *key, cJSON *value)
{
    txn_put(txn, key, value, json_number(mirror_value(ROOT_KEY), "lease"));
}

/* The entry of a host that has that record under ALIVE. */
static cJSON *host_record(const cJSON *from, const char *state)
{
    cJSON *record = cJSON_CreateObject();

    json_add_copy(record, from, "host");
    json_add_copy(record, from, "id");
    json_add_copy(record, from, "home");
    json_add_copy(record, from, "joined_ns");
    json_add_text(record, "state", state);
    cJSON_AddBoolToObject(record, "took_part",
                          json_flag(from, "took_part") ||
                              (record_is_own(from) && bridge.took_part));
    return record;
}

/* Takes `fault`. With `ends`, or if the host had a vital member, that ends the cluster too. */
static void txn_dismiss(cJSON *txn, const cJSON *host, const char *state, cJSON *fault, bool ends)
{
    cJSON *record = host_record(host, state);

    if ((ends || json_flag(host, "vital")) && !mirror_find(END_KEY))
        txn_share(txn, END_KEY, cJSON_Duplicate(fault, true));
    cJSON_AddItemToObject(record, "fault", fault);
    txn_share(txn, KEY(HOSTS "%s", json_text(host, "host")), record);
}

static void txn_announce(cJSON *txn)
{
    cJSON *record = record_make();

    json_add_text(record, "home", bridge.home);
    json_add_number(record, "joined_ns", (uint64_t)clock_wall());
    txn_put(txn, own_key(ALIVE).text, record, bridge.id);
}

/* Whether the transaction that was to make use of each did so shows only in the mirror. */
static uint64_t founding_lease;
static uint64_t wiped_lease;

static void leases_tidy(void)
{
    uint64_t in_use = json_number(mirror_value(ROOT_KEY), "lease");

    if (wiped_lease && wiped_lease != in_use) {
        lease_revoke(wiped_lease);
        wiped_lease = 0;
    }
    if (founding_lease && in_use && founding_lease != in_use)
        lease_revoke(founding_lease);
    if (in_use)
        founding_lease = 0;
}

static void cluster_wipe(void)
{
    cJSON *txn = txn_add(bridge.plan);

    wiped_lease = json_number(mirror_value(ROOT_KEY), "lease");
    txn_guard(txn, ROOT_KEY);
    txn_guard_range(txn, HOSTS);
    txn_delete_range(txn, SHARED);
}

/* ---- Joining ---- */

static void cluster_found(const cJSON *own)
{
    founding_lease = founding_lease ?: lease_invent();
    if (!lease_grant(&bridge.etcd, founding_lease, lease_of_cluster()))
        return;

    cJSON *txn = txn_add(bridge.plan);
    cJSON *root = cJSON_CreateObject();
    json_add_number(root, "format", FORMAT);
    json_add_number(root, "lease", founding_lease);
    txn_put(txn, ROOT_KEY, root, founding_lease);
    txn_put(txn, own_key(HOSTS).text, host_record(own, "in"), founding_lease);
}

static cJSON *fault_of_leaving(void)
{
    return fault_make(SHMSYNC_ECLOSED, "", "host %s left the cluster", bridge.host);
}

/* A bridge of this space was killed, and the space went before the next one came. */
static void predecessor_retire(const cJSON *host)
{
    AUTO_JSON cJSON *last = local_last_fault(json_number(host, "joined_ns"));
    shmsync_fault fault = fault_import(last);

    txn_dismiss(txn_add(bridge.plan), host, "left",
                last ? fault_export(&fault) : fault_of_leaving(), json_is(last, "what", "space"));
}

/* The host's name may have changed since, and under `shmsync run` the space may have gone. */
void host_recognise(bool job_is_the_same)
{
    struct range hosts = mirror_range(HOSTS);

    for (const struct stored *host; (host = range_next(&hosts));) {
        if (bridge.resumed ? record_is_own(host->value)
                           : job_is_the_same && json_is(host->value, "home", bridge.home)) {
            text_clean(bridge.host, HOST_MAX + 1, host->key + strlen(HOSTS));
            bridge.id = json_number(host->value, "id");
            bridge.resumed = true;
            return;
        }
    }
}

static void last_run_await(void)
{
    static bool told;

    if (!told)
        complain("host '%s' was part of cluster '%s', which still runs on other hosts, so this "
                 "waits until that is over; to join it instead, give another --host",
                 bridge.host, bridge.cluster);
    told = true;
}

/* Hosts that are in, but not alive, may only have been kept from etcd as this one was. */
static bool is_left_over(void)
{
    struct range shared = mirror_range(SHARED);

    return range_next(&shared) && !any_host(host_is_active) &&
           (!any_host(host_is_in) || mirror_find(END_KEY) || lease_is_steady());
}

/* The bridge that has the name may have been killed, and then its lease runs down. */
static int name_await(const cJSON *holder)
{
    static uint64_t watched;
    static int64_t since;
    uint64_t lease = json_number(holder, "id");

    bridge.next_turn = clock_now() + NAME_LOOK;
    if (json_is(holder, "home", bridge.home)) {
        lease_revoke(lease);
        return 0;
    }
    since = since && lease == watched ? since : clock_now();
    watched = lease;
    if (clock_now() < since + NAME_PATIENCE)
        return 0;

    AUTO_JSON cJSON *reply = etcd_call_lease(&bridge.etcd, "lease/timetolive", lease, 0);
    if (!reply || (lease && (int64_t)json_number(reply, "TTL") <
                                MAX((int64_t)json_number(reply, "grantedTTL") - 2, 1)))
        return 0;
    return FAIL(SHMSYNC_EBUSY,
                "cluster '%s' has a host '%s' already; give this one another name with --host",
                bridge.cluster, bridge.host);
}

int host_join(void)
{
    const struct stored *root = mirror_find(ROOT_KEY);
    const struct stored *alive = mirror_find(own_key(ALIVE).text);
    const cJSON *host = mirror_value(own_key(HOSTS).text);

    leases_tidy();
    if (root && json_number(root->value, "format") != FORMAT)
        return FAIL(SHMSYNC_EPROTO,
                    "etcd has cluster '%s' in a format that shmsync " SHMSYNC_VERSION
                    " does not know; upgrade, or choose another name",
                    bridge.cluster);
    if (bridge.resumed || (record_is_own(host) && root)) {
        bridge.cluster_lease = json_number(mirror_value(ROOT_KEY), "lease");
        return 1;
    }

    if (host_is_in(host) && json_is(host, "home", bridge.home))
        predecessor_retire(host);
    else if (alive && !record_is_own(alive->value))
        return name_await(alive->value);
    else if (is_left_over())
        cluster_wipe();
    else if (json_flag(host, "took_part"))
        last_run_await();
    else if (!alive)
        txn_announce(txn_add(bridge.plan));
    else if (!root)
        cluster_found(alive->value);
    return 0;
}

/* ---- Staying ---- */

/* Writing its entry under HOSTS too keeps a newcomer from wiping the cluster at the same time. */
void host_stay(void)
{
    const cJSON *host = mirror_value(own_key(HOSTS).text);
    bool lapsed = !mirror_find(own_key(ALIVE).text);

    if (!lapsed && bridge.vital <= json_flag(host, "vital") &&
        bridge.took_part <= json_flag(host, "took_part"))
        return;
    cJSON *txn = txn_add(bridge.plan);
    cJSON *record = host_record(host, "in");
    cJSON_AddBoolToObject(record, "vital", bridge.vital || json_flag(host, "vital"));
    txn_share(txn, own_key(HOSTS).text, record);
    if (lapsed)
        txn_announce(txn);
}

static bool chore_is_due(void)
{
    const struct stored *own = mirror_find(own_key(ALIVE).text);
    struct range others = mirror_range(ALIVE);
    int64_t due = bridge.chores_since = bridge.chores_since ?: clock_now();

    if (!own || !record_is_own(own->value))
        return false;
    for (const struct stored *other; (other = range_next(&others));)
        due += other->created < own->created && host_is_in(other->value) ? CHORE_STAGGER : 0;
    if (clock_now() < due)
        bridge.next_turn = MIN(bridge.next_turn, due);
    return clock_now() >= due;
}

static bool is_newcomer(const struct stored *alive)
{
    const cJSON *host = mirror_value(KEY(HOSTS "%s", alive->key + strlen(ALIVE)));
    return json_is(alive->value, "host", alive->key + strlen(ALIVE)) &&
           !record_find(HOSTS, alive->value) && !host_is_in(host) && !json_flag(host, "took_part");
}

static bool is_lapsed(const struct stored *host)
{
    return json_is(host->value, "host", host->key + strlen(HOSTS)) && host_is_in(host->value) &&
           !record_is_own(host->value) && !host_is_active(host->value);
}

void hosts_tend(void)
{
    struct range hosts = mirror_range(HOSTS);
    struct range alive = mirror_range(ALIVE);
    const struct stored *lapsed = NULL;
    const struct stored *newcomer = NULL;
    bool steady = lease_is_steady();

    while (steady && (lapsed = range_next(&hosts)) && !is_lapsed(lapsed))
        continue;
    while (!bridge.leaving && (newcomer = range_next(&alive)) && !is_newcomer(newcomer))
        continue;
    if (!lapsed && !newcomer) {
        bridge.chores_since = 0;
        return;
    }
    if (!chore_is_due())
        return;

    cJSON *txn = txn_as_host();
    if (lapsed) {
        const char *name = lapsed->key + strlen(HOSTS);
        txn_guard(txn, KEY(ALIVE "%s", name));
        txn_dismiss(txn, lapsed->value, "lost", fault_of_loss(name), false);
    } else {
        txn_guard(txn, END_KEY);
        txn_share(txn, KEY(HOSTS "%s", json_text(newcomer->value, "host")),
                  host_record(newcomer->value, "in"));
    }
}

/* ---- Leaving ---- */

/* A host whose lease has lapsed may yet come back, unless the job is over. */
bool host_leave(void)
{
    const cJSON *host = mirror_value(own_key(HOSTS).text);

    leases_tidy();
    if (record_is_own(host) && host_is_in(host)) {
        txn_dismiss(txn_add(bridge.plan), host, "left", fault_of_leaving(), false);
        return false;
    }
    if (record_is_own(host) && !any_host(mirror_find(END_KEY) ? host_is_active : host_is_in)) {
        cluster_wipe();
        return false;
    }
    lease_end();
    return true;
}
