#include "tests/soak/ledger.h"

struct ledger *ledger;

void ledger_create(size_t lives)
{
    ledger = shared_alloc(sizeof(*ledger) + (1 + lives) * sizeof(struct life));
    ledger->life_count = lives;
}

struct life *life_at(uint64_t number)
{
    CHECK(number >= 1 && number <= ledger->life_count);
    return &ledger->lives[number];
}

uint32_t life_find(const char *label, pid_t pid)
{
    uint32_t number = (uint32_t)strtoul(label, NULL, 10);
    CHECK_EQ(pid, life_at(number)->pid);
    return number;
}

uint32_t ledger_culprit(void)
{
    const shmsync_fault *fault = shmsync_last_fault();

    CHECK(fault);
    return life_find(fault->label, fault->pid);
}

uint32_t ledger_check_death(void)
{
    const shmsync_fault *fault = shmsync_last_fault();
    uint32_t number = ledger_culprit();

    CHECK_EQ(fault->code, SHMSYNC_EPEERDIED);
    if (!life_at(number)->doomed)
        rig_failf(__FILE__, __LINE__, "a live process was declared dead: %s", shmsync_last_error());
    CHECK(fault->signal == SIGKILL || fault->signal == 0);
    CHECK_EQ(fault->exit_status, -1);
    ledger->faults++;
    return number;
}

uint32_t ledger_enter(_Atomic uint32_t *owner, uint32_t life, int result)
{
    uint32_t earlier = atomic_exchange(owner, life);

    if (earlier && !life_at(earlier)->doomed)
        rig_failf(__FILE__, __LINE__, "%u and %u own the same thing", earlier, life);
    /* It may name a later owner, who was killed before it got as far as the ledger. */
    if (result == SHMSYNC_OWNER_DIED)
        ledger_check_death();
    return earlier;
}

void ledger_take(_Atomic uint32_t *owner, uint32_t life, int result)
{
    if (ledger_enter(owner, life, result))
        CHECK_EQ(result, SHMSYNC_OWNER_DIED);
}

void ledger_give_back(_Atomic uint32_t *owner, uint32_t life)
{
    CHECK_EQ(atomic_exchange(owner, 0), life);
}

void pattern_fill(void *data, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)data)[i] = (uint8_t)random_next(&seed);
}

void pattern_check(const void *data, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < size; i++)
        CHECK_EQ(((const uint8_t *)data)[i], (uint8_t)random_next(&seed));
}
