#include "tests/support/test.h"

static void check_lockstep(uint32_t ranks, uint64_t rounds)
{
    _Atomic uint64_t *reached = shared_alloc(ranks * sizeof(*reached));
    pid_t pids[8];

    attach("keeper", 0);
    for (uint32_t rank = 0; rank < ranks; rank++) {
        CHILD(pids[rank]) {
            shmsync_barrier *barrier = open_barrier(attach("rank", 0), "b", ranks, rank, 0);
            for (uint64_t round = 1; round <= rounds; round++) {
                reached[rank] = round;
                OK(shmsync_barrier_wait(barrier, FOREVER));
                for (uint32_t other = 0; other < ranks; other++)
                    CHECK(reached[other] - round <= 1);
            }
        }
    }
    EVENTUALLY(reached[0] > 1);
    daemon_restart();
    children_join(pids, ranks);
}

TEST(barrier_keeps_2_ranks_in_step)
{
    check_lockstep(2, 200000);
}

TEST(barrier_keeps_8_ranks_in_step)
{
    check_lockstep(8, 10000);
}

TEST(barrier_names_the_holder_of_a_taken_rank)
{
    shmsync_barrier *refused;

    open_barrier(attach("first", 0), "b", 3, 2, 0);
    FAILS(shmsync_barrier_open(attach("second", 0), "b", 3, 2, SHMSYNC_RENEW, &refused),
          SHMSYNC_EBUSY, "rank 2 of barrier 'b' is taken by first (pid");
}

TEST(barrier_timeout_names_the_missing_and_resumes_the_same_round)
{
    enum {
        RANKS = SHMSYNC_GROUP_MAX
    };
    shmsync_space *space = attach("a", 0);
    static shmsync_barrier *ranks[RANKS];

    for (uint32_t rank = 0; rank < 6; rank++)
        ranks[rank] = open_barrier(space, "b", RANKS, rank, 0);
    CHECK_EQ(shmsync_barrier_wait(ranks[2], 0), SHMSYNC_ETIMEDOUT);
    for (int retry = 0; retry < 3; retry++)
        FAILS(shmsync_barrier_wait(ranks[0], MILLISECOND), SHMSYNC_ETIMEDOUT,
              "in round 1; ranks not arrived: 1, 3-5; never opened by ranks: 6-1023");

    for (uint32_t rank = 6; rank < RANKS; rank++)
        ranks[rank] = open_barrier(space, "b", RANKS, rank, 0);
    for (uint32_t rank = 0; rank < RANKS; rank += 2)
        CHECK_EQ(shmsync_barrier_wait(ranks[rank], 0), SHMSYNC_ETIMEDOUT);
    CHECK_TEXT(shmsync_last_error(), "61, 63 and 480 more");
    for (uint32_t rank = 1; rank < RANKS - 1; rank += 2)
        CHECK_EQ(shmsync_barrier_wait(ranks[rank], 0), SHMSYNC_ETIMEDOUT);

    for (uint32_t rank = RANKS; rank--;)
        OK(shmsync_barrier_wait(ranks[rank], 0));
    FAILS(shmsync_barrier_wait(ranks[0], 0), SHMSYNC_ETIMEDOUT,
          "round 2; ranks not arrived: 1-1023");
}

TEST(barrier_closes_with_any_rank_and_keeps_completed_rounds)
{
    shmsync_space *space = attach("a", 0);
    shmsync_barrier *slow = open_barrier(space, "b", 2, 0, 0);
    shmsync_barrier *quick = open_barrier(attach("quick", 0), "b", 2, 1, 0);
    shmsync_barrier *refused;

    CHECK_EQ(shmsync_barrier_wait(slow, 0), SHMSYNC_ETIMEDOUT);
    OK(shmsync_barrier_wait(quick, 0));
    CLOSE(quick);

    OK(shmsync_barrier_wait(slow, 0));
    CHECK_EQ(shmsync_barrier_wait(slow, 0), SHMSYNC_ECLOSED);
    CHECK_FAULT(SHMSYNC_ECLOSED, "quick", getpid());
    FAILS(shmsync_barrier_open(space, "b", 2, 1, 0, &refused), SHMSYNC_ECLOSED, "SHMSYNC_RENEW");
}

TEST(barrier_ranks_agree_on_the_last_round_before_a_death)
{
    enum {
        RANKS = 3
    };
    _Atomic uint64_t *completed = shared_alloc(RANKS * sizeof(*completed));
    shmsync_space *space = attach("judge", 0);
    uint64_t seed = 6;

    for (int trial = 0; trial < 100; trial++) {
        pid_t pids[RANKS];
        for (uint32_t rank = 0; rank < RANKS; rank++) {
            completed[rank] = 0;
            CHILD(pids[rank]) {
                shmsync_barrier *barrier = open_barrier(attach("rank", 0), "b", RANKS, rank, 0);
                while (shmsync_barrier_wait(barrier, FOREVER) == 0)
                    completed[rank]++;
                CHECK_FAULT(SHMSYNC_EPEERDIED, "rank", pids[0]);
            }
        }
        uint64_t rounds = 1 + random_next(&seed) % 50;
        EVENTUALLY(completed[0] >= rounds);
        child_kill(pids[0]);
        children_join(pids + 1, RANKS - 1);
        CHECK_EQ(completed[1], completed[2]);
        OK(shmsync_unlink(space, "b"));
    }
}

TEST(barrier_wait_that_is_refused_has_not_arrived)
{
    shmsync_space *space = attach("a", 0);
    shmsync_barrier *mine = open_barrier(space, "b", 2, 0, 0);

    FAILS(shmsync_barrier_wait(mine, -1), SHMSYNC_EINVAL, "timeout");
    FAILS(shmsync_barrier_wait_async(mine, NULL, 0), SHMSYNC_EINVAL, "poller");
    FAILS(shmsync_barrier_wait_async(mine, open_poller(attach("b", 0)), 0), SHMSYNC_EINVAL,
          "poller");
    FAILS(shmsync_barrier_wait(open_barrier(space, "b", 2, 1, 0), 0), SHMSYNC_ETIMEDOUT,
          "not arrived: 0");
}
