#include "daemon/model/tally.h"

#include <string.h>

#include "daemon/model/recording.h"

struct former_tally former_tallies[FORMER_TALLIES];

static enum death_cause death_cause(const struct member_record *record)
{
    if (record->has_reason || (record->ending & ENDING_DECLARED))
        return DEATH_FAILURE;
    if (record->ending & ENDING_KILLED)
        return DEATH_SIGNAL;
    return record->ending ? DEATH_EXIT : DEATH_UNKNOWN;
}

void tally_add_member(struct member *member)
{
    struct tally *total = &member->space->tally;
    struct recording_head head;

    if (member->record->fate == FATE_DIED && !tally_has_deaths(&member->tallied)) {
        total->deaths[death_cause(member->record)]++;
        member->tallied.deaths[death_cause(member->record)]++;
    }
    if (!recording_read_head(member, &head))
        return;
    for (size_t i = 0; i < WAIT_BUCKETS; i++)
        tally_catch_up(&total->waits[i], &member->tallied.waits[i], head.waits[i]);
    tally_catch_up(&total->waited, &member->tallied.waited, head.waited);
}

bool tally_has_deaths(const struct tally *tally)
{
    return memcmp(tally->deaths, (uint64_t[DEATH_LIMIT]){0}, sizeof(tally->deaths)) != 0;
}

void tally_resume(struct tally *tally, const struct catalog_header *space)
{
    for (struct former_tally *each = former_tallies; each < former_tallies + FORMER_TALLIES;
         each++) {
        if (each->number && each->owner == space->owner && strcmp(each->space, space->name) == 0) {
            *tally = each->tally;
            each->number = 0;
        }
    }
}

/* Deaths stay in the metrics, so those that have some are kept longest. */
static uint64_t worth_of(const struct former_tally *former)
{
    return former->number && tally_has_deaths(&former->tally) ? former->number + INT64_MAX
                                                              : former->number;
}

void tally_put_aside(const struct tally *tally, const struct catalog_header *space)
{
    static uint64_t last_number;
    struct former_tally *oldest = former_tallies;

    if (!tally->waited && !tally_has_deaths(tally))
        return;
    for (struct former_tally *each = former_tallies; each < former_tallies + FORMER_TALLIES; each++)
        oldest = worth_of(each) < worth_of(oldest) ? each : oldest;
    *oldest = (struct former_tally){++last_number, space->owner, space->creator, .tally = *tally};
    text_clean(oldest->space, NAME_SIZE, space->name);
}
