/*
 * Takes random steps with real members and in a model, which must agree on each result and on the
 * state that follows. $SHMSYNC_SEED gives the first seed, and $SHMSYNC_SEQUENCES how many to try.
 */
#include "tests/model/sequence/choose.h"
#include "tests/model/sequence/compare.h"
#include "tests/model/sequence/model.h"
#include "tests/model/sequence/puppet.h"
#include "tests/support/test.h"

#define STEPS 400
#define STEPS_TO_CLEAR (MEMBERS + NAMES + 2)

static struct {
    uint64_t seed;
    char space[32]; /* its own, so that it meets no fault of an earlier one */
    size_t length;
    struct step steps[STEPS + STEPS_TO_CLEAR];
    struct outcome outcomes[STEPS + STEPS_TO_CLEAR];
} sequence;

_Noreturn static void sequence_fail(void)
{
    fputs("The steps, with their real outcomes:\n", stderr);
    for (size_t i = 0; i < sequence.length; i++)
        step_print(&sequence.steps[i], &sequence.outcomes[i], stderr);
    rig_failf(__FILE__, __LINE__, "the model disagrees at step %zu with SHMSYNC_SEED=%lu",
              sequence.length, sequence.seed);
}

static void take(struct step step)
{
    struct outcome expected = model_take(&step);
    step.succeeds = expected.result == 0;
    struct outcome actual = puppets_take(sequence.space, &step);

    sequence.steps[sequence.length] = step;
    sequence.outcomes[sequence.length++] = actual;
    if (actual.result != expected.result || actual.culprit != expected.culprit ||
        actual.value != expected.value || actual.message.bytes != expected.message.bytes ||
        actual.message.fill != expected.message.fill) {
        fputs("The model has: ", stderr);
        step_print(&step, &expected, stderr);
        sequence_fail();
    }
    if (!compare_with_status())
        sequence_fail();
}

/* Persistent objects would outlast the members. */
static void space_clear(void)
{
    for (uint32_t member = 0; member < MEMBERS; member++) {
        if (model.members[member].label)
            take((struct step){.verb = DETACH, .member = member});
    }
    take((struct step){.verb = ATTACH, .argument = STEPS + 1});
    for (uint32_t name = 0; name < NAMES; name++)
        take((struct step){.verb = UNLINK, .name = name});
    take((struct step){.verb = DETACH});
}

static void sequence_run(uint64_t seed)
{
    sequence.seed = seed;
    sequence.length = 0;
    snprintf(sequence.space, sizeof(sequence.space), "seed %lu", seed);
    model = (struct model){0};
    choose_seed(seed);

    while (sequence.length < STEPS)
        take(choose_step());
    space_clear();
}

static uint64_t setting(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

TEST(random_sequences_agree_with_a_model)
{
    uint64_t first = setting("SHMSYNC_SEED", 1);
    uint64_t count = setting("SHMSYNC_SEQUENCES", 20);

    daemon_is_quiet = true;
    daemon_restart();
    for (uint64_t i = 0; i < count; i++)
        sequence_run(first + i);
}
