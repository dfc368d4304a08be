"""Replacing the daemon, forwards and back, under old and new members that are at work."""

import signal

import pytest
from builds import PRESENT, attempt
from remote import Remote, RemoteError
from rig import PATIENCE, eventually

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]

WORKERS = 4
ROUNDS = 200  # under each daemon
WEIGHTS = bytes(range(256)) * 16

# What each round did is checked against files, which shmsync does not manage.
WORK = """
    from pathlib import Path
    ledger = Path({ledger!r})
    pool, mutex, rounds = space.lock("pool", 3), space.lock("mutex"), space.atomic("rounds")
    barrier = space.barrier("barrier", {workers}, {rank})
    sent = space.signaler("sent", {workers})
    weights = space.buffer("weights").wait()
    done = 0
    while not (ledger / f"last{{done}}").exists():
        with pool.hold() as permit:
            assert not permit.owner_died
            (ledger / f"permit{{permit.number}}").mkdir()
            os.sched_yield()
            (ledger / f"permit{{permit.number}}").rmdir()
        with mutex:
            count = int((ledger / "count").read_text())
            (ledger / "count").write_text(str(count + 1))
        sent.signal()
        done += 1
        sent.wait_value(done * {workers})

        # These need the daemon. Each is made once, and the second open finds the same.
        with space.once(f"once{{done}}", transient=True) as once:
            once.call(lambda: (ledger / f"once{{done}}").touch(exist_ok=False))
            with space.buffer(f"buffer{{done}}", transient=True) as buffer:
                fill = lambda memory: ((ledger / f"buffer{{done}}").mkdir(), memory.write(b"ok"))
                assert bytes(buffer.create(2, fill)) == b"ok"
                if {rank} == 0 and (ledger / "stop").exists():
                    (ledger / f"last{{done}}").touch()
                rounds.add()
                barrier.wait()
    done, sent.value, bytes(weights)
"""


@pytest.fixture(params=["upgrade", "rollback"])
def change(request, daemon, release):
    """Starts one daemon, and returns the programs of the other."""
    before, after = (release, PRESENT) if request.param == "upgrade" else (PRESENT, release)
    daemon.replace(before.programs)
    return after.programs


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_nothing_is_lost_or_held_twice(daemon, release, change, how, tmp_path):
    builds = [release, PRESENT]
    holders = [Remote(build, f"holder{number}") for number, build in enumerate(builds)]
    for holder in holders:
        permit = holder(f"""
            weights = space.buffer("weights")
            weights.create({len(WEIGHTS)}, lambda memory: memory.write({WEIGHTS!r}))
            file = space.filelock("/no/such/" + space.label)
            file.acquire()
            hold = space.lock("pool", 3).hold()
            hold.__enter__().number
        """)
        (tmp_path / f"permit{permit}").mkdir()
    (tmp_path / "count").write_text("0")
    workers = [Remote(builds[rank % 2], f"worker{rank}") for rank in range(WORKERS)]
    for rank, worker in enumerate(workers):
        worker.send(WORK.format(ledger=str(tmp_path), workers=WORKERS, rank=rank))

    def let_them_work():
        """A worker answers early only if it has failed."""
        goal = tmp_path / f"once{len(list(tmp_path.glob('once*'))) + ROUNDS}"
        eventually(lambda: goal.exists() or any(map(Remote.has_answered, workers)))

    let_them_work()
    members = daemon.entries("members")
    daemon.replace(change, how)
    let_them_work()
    (tmp_path / "stop").touch()

    results = [worker.receive() for worker in workers]
    rounds = results[0][0]
    assert rounds >= 2 * ROUNDS
    assert results == [(rounds, rounds * WORKERS, WEIGHTS)] * WORKERS
    assert int((tmp_path / "count").read_text()) == rounds * WORKERS
    assert daemon.object("rounds")["value"] == rounds * WORKERS
    assert daemon.object("barrier")["rounds"] == rounds
    assert sorted(member["id"] for member in daemon.entries("members")) == sorted(
        member["id"] for member in members
    )

    # The new daemon serves the memory, and watches the holders, that the last one knew.
    for build, holder in zip(reversed(builds), holders, strict=True):
        newcomer = Remote(build, "newcomer")
        assert newcomer(f'bytes(space.buffer("weights").create({len(WEIGHTS)}))') == WEIGHTS
        with pytest.raises(RemoteError, match="Timeout"):
            newcomer(f'space.filelock("/no/such/{holder.label}").acquire(0)')
    newcomer('pool = space.lock("pool", 3)')
    assert newcomer("pool.acquire(timeout=0), pool.acquire(timeout=0)") == (True, False)
    for holder in holders:
        holder.kill()
        assert newcomer("pool.acquire(); pool.owner_died.label") == holder.label


def test_the_first_release_waits_for_a_child_that_may_take_any_label(daemon, space, first_release):
    """That daemon would not know the child when it attached, and end the space at its exit."""
    child = Remote(PRESENT)
    space.expect(child.process)
    for _ in "as it was stored", "as it was adopted":
        daemon.kill()
        refusal = attempt(first_release.programs / "shmsyncd", timeout=PATIENCE)
        assert "run the shmsyncd that wrote it" in refusal.stderr
        daemon.start()

    child('space = shmsync.attach(label="rank0")')
    daemon.replace(first_release.programs)
    assert sorted(member["label"] for member in daemon.entries("members")) == ["rank0", "test"]
