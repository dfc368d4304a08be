/*
 * A once in etcd; shm/cluster.h has its cell.
 *
 * One key has its state, the number of the latest attempt, the host that owns it if any does, and
 * the value, or else the fault that ended the last attempt. Each change rests on the one before, so
 * one host at a time has an attempt, and a generation has one value. A host with members that would
 * take over says so in a key of its own, so that consumers elsewhere go on waiting after a death.
 */
#include <string.h>

#include "client/cli/bridge/bridge.h"

#define ONCES SHARED "once/"
#define ONCE_KEY(name) key_make(ONCES "%s", name)
#define HEIRS(name) KEY(SHARED "heir/%s\t", name)
#define HEIR_KEY(name) key_make(SHARED "heir/%s\t%s", name, bridge.host)

#define ATTEMPT_MAX (UINT64_MAX >> (ONCE_PHASE_BITS + REF_BITS + 1))

static const char *const phase_names[] = {
    [ONCE_EMPTY] = "empty",   [ONCE_RUNNING] = "running",   [ONCE_READY] = "ready",
    [ONCE_FAILED] = "failed", [ONCE_CLEANING] = "cleaning",
};

/* What one step knows. */
struct view {
    struct handle *handle;
    struct cluster_once_cell *cell;
    uint64_t state; /* the cell's */
    uint32_t heirs; /* here */

    const cJSON *record;
    enum once_phase phase; /* the record's */
    uint64_t attempt;
};

static enum once_phase phase_of(const cJSON *record)
{
    for (enum once_phase phase = 0; phase < COUNT_OF(phase_names); phase++) {
        if (json_is(record, "state", phase_names[phase]))
            return phase;
    }
    return ONCE_EMPTY;
}

/* No bridge wrote a number that is out of range. Clamping it would leave no next attempt. */
static uint64_t attempt_of(const cJSON *record)
{
    uint64_t attempt = json_number(record, "attempt");
    return attempt <= ATTEMPT_MAX ? attempt : 0;
}

static bool is_finished(const struct view *view)
{
    return view->phase == ONCE_READY || view->phase == ONCE_FAILED;
}

/* ---- To etcd ---- */

static cJSON *record_for(enum once_phase phase, uint64_t attempt, bool owned)
{
    cJSON *record = owned ? record_make() : cJSON_CreateObject();

    json_add_text(record, "state", phase_names[phase]);
    json_add_number(record, "attempt", attempt);
    return record;
}

static cJSON *plan_record(const struct view *view, cJSON *record)
{
    cJSON *txn = txn_as_host();

    txn_share(txn, ONCE_KEY(handle_name(view->handle)).text, record);
    return txn;
}

/* Takes `fault`, which may be NULL. */
static void plan_phase(const struct view *view, enum once_phase phase, uint64_t attempt,
                       cJSON *fault)
{
    cJSON *record = record_for(phase, attempt, phase != ONCE_EMPTY);

    cJSON_AddItemToObject(record, "fault", fault);
    plan_record(view, record);
}

static void plan_outcome(const struct view *view, uint64_t proposal)
{
    char value[SHMSYNC_VALUE_MAX];
    size_t size;

    if (!once_read(&view->cell->once, view->state, value, sizeof(value), &size))
        return;
    cJSON *record = record_for(once_phase(proposal) == ONCE_READY ? ONCE_READY : ONCE_FAILED,
                               view->attempt, once_owner(proposal));
    json_add_bytes(record, "value", value, size);
    txn_delete_range(plan_record(view, record), HEIRS(handle_name(view->handle)));
}

static void heirs_plan(const struct view *view)
{
    struct key key = HEIR_KEY(handle_name(view->handle));
    bool said = record_is_own(mirror_value(key.text));

    if (!said && view->heirs && view->phase != ONCE_EMPTY && !is_finished(view) &&
        !record_is_own(view->record))
        txn_share(txn_as_host(), key.text, record_make());
    else if (said && !view->heirs && !is_finished(view))
        txn_delete(txn_as_host(), key.text);
}

/* ---- To the cell ---- */

static bool state_move(struct view *view, uint64_t next)
{
    if (!atomic_compare_exchange_strong(&view->cell->once.object.state, &view->state, next)) {
        bridge.next_turn = 0;
        return false;
    }
    view->state = next;
    handle_wake(view->handle);
    return true;
}

/* Shows that `attempt` is over, with the record's fault. */
static bool vacancy_show(struct view *view, uint64_t attempt)
{
    const cJSON *fault = json_item(view->record, "fault");
    struct once_cell *cell = &view->cell->once;

    if (once_is_vacant(view->state) && once_attempt(view->state) == attempt)
        return true;
    if (fault) {
        uint64_t blame = fault_bring_in(fault, view->handle);
        if (!blame)
            return false;
        atomic_store(&cell->object.blame, blame);
        atomic_store(&cell->blamed_attempt, attempt);
    }
    return state_move(view, once_state(fault ? ONCE_ABANDONED : ONCE_EMPTY, 0, attempt));
}

/* No member here writes the value meanwhile, since none has a grant. */
static bool value_show(struct view *view)
{
    size_t size;

    if (once_is_finished(view->state, view->attempt))
        return true;
    AUTO_FREE char *value = json_bytes(view->record, "value", &size);
    if (!state_move(view, once_state(ONCE_RUNNING, 0, view->attempt)))
        return false;
    atomic_store(&view->cell->once.thread, 0);
    once_write(&view->cell->once, value, MIN(size, SHMSYNC_VALUE_MAX));
    return state_move(view, once_state(view->phase, 0, view->attempt));
}

/* The publisher waits for its proposal to be cleared. */
static void proposal_clear(const struct view *view)
{
    uint64_t proposal = atomic_load(&view->cell->proposal);

    if (proposal && once_attempt(proposal) <= view->attempt &&
        atomic_compare_exchange_strong(&view->cell->proposal, &proposal, 0))
        handle_wake(view->handle);
}

static bool has_heir_elsewhere(const struct view *view)
{
    struct range heirs = mirror_range(HEIRS(handle_name(view->handle)));

    for (const struct stored *heir; (heir = range_next(&heirs));) {
        if (!record_is_own(heir->value) && host_is_in(heir->value))
            return true;
    }
    return false;
}

/* ---- Steps ---- */

static bool wants_reset(const struct view *view)
{
    return view->heirs && atomic_load(&view->cell->resetting) == view->attempt;
}

/* If the members that asked for it have given up, the attempt ends before it has begun. */
static void grant(struct view *view, bool wanted, uint64_t which, enum once_phase otherwise)
{
    if (!wanted) {
        state_move(view, once_state(otherwise, 0, view->attempt));
        bridge.next_turn = 0;
    } else if (atomic_exchange(&view->cell->grant, which) != which) {
        handle_wake(view->handle);
    }
}

/* etcd says that this host has an attempt, is cleaning up, or has a value bound to it. */
static void step_as_owner(struct view *view)
{
    struct once_cell *cell = &view->cell->once;
    uint64_t proposal = atomic_load(&view->cell->proposal);
    bool begun = once_attempt(view->state) == view->attempt;
    bool proposed =
        once_phase(view->state) == ONCE_RUNNING && once_attempt(proposal) == view->attempt;

    if (begun && once_is_vacant(view->state)) {
        bool died = once_phase(view->state) != ONCE_EMPTY;
        plan_phase(view, ONCE_EMPTY, view->attempt,
                   died ? blame_export(atomic_load(&cell->object.blame)) : NULL);
    } else if (view->phase == ONCE_RUNNING && !begun) {
        if (vacancy_show(view, view->attempt - 1))
            grant(view, view->heirs, grant_to_begin(view->attempt), once_phase(view->state));
    } else if (view->phase == ONCE_RUNNING) {
        if (proposed)
            plan_outcome(view, proposal);
    } else if (view->phase == ONCE_CLEANING) {
        if (once_phase(view->state) != ONCE_CLEANING)
            grant(view, begun && wants_reset(view), grant_to_reset(view->attempt), ONCE_EMPTY);
    } else if (!begun) { /* the space that had the value has gone */
        plan_phase(view, ONCE_EMPTY, view->attempt, NULL);
    } else {
        if (proposed)
            atomic_store(&cell->thread, 0);
        if (!proposed || state_move(view, proposal))
            proposal_clear(view);
    }
}

static bool show(struct view *view)
{
    if (is_finished(view))
        return value_show(view);
    if (view->phase == ONCE_EMPTY)
        return vacancy_show(view, view->attempt);
    uint64_t state = once_state(view->phase, 0, view->attempt);
    return view->state == state || state_move(view, state);
}

static void step_as_other(struct view *view)
{
    /* Only this host's own write takes an attempt from it, so its proposal was accepted. */
    if (!is_finished(view) && !once_is_vacant(view->state))
        proposal_clear(view);
    if (!show(view))
        return;
    if (is_finished(view))
        proposal_clear(view);

    if (json_has(view->record, "host") && !host_is_in(view->record)) {
        plan_phase(view, ONCE_EMPTY, view->attempt, host_fault(view->record));
    } else if (view->phase == ONCE_EMPTY && view->heirs) {
        plan_phase(view, ONCE_RUNNING, view->attempt + 1,
                   cJSON_Duplicate(json_item(view->record, "fault"), true));
    } else if (once_phase(view->state) == ONCE_ABANDONED && !has_heir_elsewhere(view)) {
        state_move(view, once_state(ONCE_ORPHANED, 0, view->attempt));
    }
}

void once_step(struct object *object)
{
    if (object->changes && *object->changes == object->changes_seen && !object_heirs(object))
        return;

    struct view view = {.handle = object->handle, .cell = object->handle->cell};
    struct key key = ONCE_KEY(handle_name(view.handle));
    view.state = atomic_load(&view.cell->once.object.state);
    view.heirs = object_heirs(object);
    view.record = mirror_value(key.text);
    view.phase = phase_of(view.record);
    view.attempt = attempt_of(view.record);

    if (record_is_own(view.record) && view.phase != ONCE_EMPTY && view.attempt)
        step_as_owner(&view);
    else
        step_as_other(&view);
    heirs_plan(&view);

    bool shown = is_finished(&view) && once_is_finished(view.state, view.attempt);
    if (shown && wants_reset(&view))
        plan_phase(&view, ONCE_CLEANING, view.attempt, NULL);
    bool at_rest = shown ? !json_has(view.record, "host") : !view.record && !view.state;
    object->changes = at_rest ? mirror_changes(key.text) : NULL;
    object->changes_seen = at_rest ? *object->changes : 0;
    if (!atomic_exchange(&view.cell->known, true))
        handle_wake(view.handle);
}

void onces_sweep(void)
{
    struct range onces = mirror_range(ONCES);

    for (const struct stored *once; (once = range_next(&onces));) {
        bool orphaned = record_is_own(once->value);
        for (size_t i = 0; i < bridge.onces.count && orphaned; i++)
            orphaned = strcmp(handle_name(((struct object *)bridge.onces.items[i])->handle),
                              once->key + strlen(ONCES)) != 0;
        if (!orphaned)
            continue;
        cJSON *record = record_for(ONCE_EMPTY, json_number(once->value, "attempt"), false);
        cJSON_AddItemToObject(record, "fault",
                              fault_make(SHMSYNC_EPEERDIED, "",
                                         "its owner on host %s ended while no bridge ran there",
                                         bridge.host));
        txn_share(txn_as_host(), once->key, record);
    }
}
