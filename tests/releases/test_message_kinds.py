"""Channels, queues and events beside the first release, which has none of them."""

import json
import signal

import pytest
from builds import PRESENT, attempt, run
from remote import Remote, RemoteError
from rig import PATIENCE, eventually
from test_future_kind import files_of, version_of

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_its_daemon_is_fenced_out_until_the_queue_has_gone(daemon, first_release, how):
    old, new = Remote(first_release, "old"), Remote(PRESENT, "new")
    old('space.atomic("kept").store(7)')
    new('jobs = space.queue("jobs", worker=True); jobs.put(b"job")')
    daemon.kill(how)
    files = files_of(daemon)

    result = attempt(first_release.programs / "shmsyncd", timeout=PATIENCE)
    assert (result.returncode, "run the shmsyncd that wrote it" in result.stderr) == (1, True)
    assert files_of(daemon) == files

    daemon.start()
    assert new("jobs.get(0)") == b"job"
    new('space.unlink("jobs"); jobs.close()')
    eventually(lambda: version_of(daemon) == 1)
    daemon.replace(first_release.programs, how)
    assert [each('space.atomic("kept").load()') for each in (old, new)] == [7, 7]


def test_its_library_and_command_work_beside_them(daemon, first_release):
    def ask(*words):
        return run(first_release.programs / "shmsync", *words)

    old, model = Remote(first_release, "old"), Remote(PRESENT, "model")
    old('lock = space.lock("lock"); lock.acquire(); watch = space.watch()')
    model('work, out = space.queue("queue", worker=True), space.channel_writer("channel")')
    waits = [
        'queue("queue").call(b"")',
        'channel_reader("channel").recv()',
        'event("event").wait()',
    ]
    waiters = [Remote(PRESENT, "waiter") for _ in waits]
    for waiter, wait in zip(waiters, waits, strict=True):
        waiter.send(f"space.{wait}")
    model.send('job = work.take(); space.lock("lock").acquire()')
    eventually(lambda: "lock" in [wait["object"] for wait in daemon.entries("waits")])
    daemon.await_waits(4)

    for kind in "channel", "queue", "event":
        with pytest.raises(RemoteError, match=rf"UsageError: .*{kind}.*atomic"):
            old(f"space.atomic({kind!r})")
        assert f"{kind} {kind}" in " ".join(ask("status").split())
        assert f"at {kind} {kind}" in ask("why")
        assert f'object="{kind}",kind="{kind}"' in ask("metrics", "--objects")
    assert "Root: old (pid" in ask("why")
    assert len(json.loads(ask("why", "--json"))["spaces"][0]["stalls"]) == 4
    assert 'memory="host"} 0\n' in ask("metrics")

    old("lock.release()")
    assert model.receive()
    model('job.reply(b"reply"); out.send(b"step"); space.event("event").set()')
    assert [waiter.receive() for waiter in waiters] == [b"reply", b"step", True]
