/*
 * The bridge between one space and its cluster.
 *
 * It is one loop. Each turn compares the space with the mirror of etcd, copies what etcd has
 * decided into the space, and plans a transaction for whatever the space wants and etcd lacks.
 * Nothing is carried from turn to turn that could not be read again, so a restart, a lost reply and
 * a missed event are all the same as the next turn. docs/cluster.md lists the keys.
 */
#pragma once

#include "client/cli/etcd/mirror.h"
#include "client/cli/query/hosts.h"
#include "client/internal.h"

#define HOST_MAX 128 /* bytes in its name, which leaves a label room beside it */

/* All under SHARED is on the cluster's lease, and goes when the last host does. */
#define SHARED "shared/"
#define ROOT_KEY SHARED "cluster"
#define END_KEY SHARED "end"
#define HOSTS SHARED "host/"
#define ALIVE "alive/"

/* One of the cluster's objects in this space. */
struct object {
    struct handle *handle; /* the bridge's own, which keeps the cell from being reused */
    struct list handles;   /* the records of the members' handles on it */

    /* Of a once that needs no step until it has an heir, or its key changes: mirror_changes(). */
    const uint64_t *changes;
    uint64_t changes_seen;
};

extern struct bridge {
    /* Set before any thread starts. */
    const struct arguments *arguments;
    const char *cluster;
    char host[NAME_SIZE];
    char home[NAME_SIZE]; /* the same for every bridge of this space, and for no other */
    uint64_t id;          /* of this host while it is in the cluster, and of its lease */
    int64_t lease;
    bool resumed; /* it took that id over from a bridge that was killed */

    /* The space is NULL until the job has started one. */
    _Atomic(shmsync_space *) space;
    struct list barriers; /* of struct object, the oldest first */
    struct list onces;
    bool vital;     /* a vital member has been here */
    bool served;    /* any member has */
    bool took_part; /* it has had one of the cluster's objects */
    size_t members; /* those that are here now */

    _Atomic uint64_t cluster_lease; /* 0 until this host has been admitted */
    int64_t chores_since;           /* when it saw a host that is to be admitted or declared lost */
    bool leaving;
    cJSON *end; /* the fault that has ended the cluster, or lost this host */

    /* Of this turn. */
    cJSON *plan;
    int64_t next_turn; /* at the latest */
    struct etcd etcd;
} bridge;

/* Has the loop take another turn. Async-signal-safe. */
void bridge_wake(void);

/* Runs the loop, and returns the exit code. */
int bridge_run(const struct arguments *arguments);

/* ---- faults.c ---- */

/* It has the fields of the daemon's faults. */
cJSON *fault_encode(const shmsync_fault *fault, const char *label);

/* A fault of this host's, as the others are to see it. */
cJSON *fault_export(const shmsync_fault *fault);

/* The same for a blame in the space, which may name another host's member. */
cJSON *blame_export(uint64_t blame);

/* For a fault that no member is to blame for. */
cJSON *fault_make(int code, const char *label, const char *format, ...) PRINTF(3, 4);

/* Reads one of those, or a fault of the daemon's. */
shmsync_fault fault_import(const cJSON *json);

/*
 * Has the daemon end the space, or with a handle break that barrier. Returns the blame for a once,
 * 1 for the others, or 0 if the daemon did not answer.
 */
uint64_t fault_bring_in(const cJSON *json, const struct handle *handle);

/* ---- hosts.c ---- */

/* Takes over the identity that an earlier bridge has in the mirror, if there is one. */
void host_recognise(bool job_is_the_same);

/* Each plans what is to be done. Joining returns 1 once the host is in, or fails with a message. */
int host_join(void);
void host_stay(void);
void hosts_tend(void);

/* Returns true when there is nothing more to do. */
bool host_leave(void);

/* Whether the host that `record` names by its `host` and `id` is in the cluster. */
bool host_is_in(const cJSON *record);

/* If it is not, the fault that says why. The caller frees it. */
cJSON *host_fault(const cJSON *record);

/* A record that names this host, and whether one does. */
cJSON *record_make(void);
bool record_is_own(const cJSON *record);

/* Plans a transaction that only this host can make, and only while it has not been lost. */
cJSON *txn_as_host(void);
void txn_share(cJSON *txn, const char *key, cJSON *value);

/* ---- lease.c ---- */

/* Grants the host's lease, and renews it and the cluster's on a thread. */
int lease_start(void);

/* Revokes the host's lease, so that no renewal can grant it again. */
void lease_end(void);

/* A lease has an id of its grantee's choosing, so that granting it twice is harmless. */
uint64_t lease_invent(void);
bool lease_grant(struct etcd *etcd, uint64_t lease, uint64_t seconds);
void lease_revoke(uint64_t lease);

/* In seconds. */
uint64_t lease_of_cluster(void);

/* Whether this host has been in touch with etcd for so long that others could have been too. */
bool lease_is_steady(void);

/* ---- local.c ---- */

/* Attaches to the space if its name is known, or else waits on a thread for the job's first. */
int local_start(void);

/* Attaches if that has come, and lists the space's members and the cluster's objects. Returns
 * whether it has them all. */
bool local_look(void);

/* Whether a member waits at one of those objects. */
bool local_has_waiter(void);

/* The fault that has ended the space, or NULL. The caller frees it. */
cJSON *local_end(void);

/* Learns all that has befallen the space, which the thread that follows events may not have yet. */
void local_catch_up(void);

/* The last fault that the daemon has of the space since then, or NULL. The caller frees it. */
cJSON *local_last_fault(uint64_t since_ns);

/* Closes and frees the one at that place in `bridge.barriers`. */
void barrier_let_go(size_t place);

/* How many waits to begin an object's members are in. */
uint32_t object_heirs(const struct object *object);

/* A handle on it, if that is still open. */
const struct handle_record *object_handle(const struct object *object, size_t index);

/* ---- barrier.c, once.c ---- */

/* Returns true when the object has ended, and can be let go of. */
bool barrier_step(struct object *object);

/* Ends those in which this host has ranks, but no object any more. */
void barriers_sweep(void);

void once_step(struct object *object);

/* Gives up those that this host owns, but has no object for any more. */
void onces_sweep(void);

/* ---- answers.c ---- */

/* Serves `--all-hosts` for the commands on this host, on a thread. */
void answers_start(void);

/* Starts on the other hosts' new questions. */
void answers_step(void);
