"""Running out of something gives errors, and full service returns afterwards."""

import contextlib
import os
import re
import resource
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from rig import PROGRAMS, UNDER_ASAN, Child, eventually, status

import shmsync

not_under_asan = pytest.mark.skipif(UNDER_ASAN, reason="ASan aborts when it is short of memory")


def status_field(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@contextlib.contextmanager
def limited(pid, which, soft):
    before = resource.prlimit(pid, which)
    resource.prlimit(pid, which, (soft, before[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, which, before)


def until_it_fails(take):
    """Returns what was taken, and the error."""
    taken = []
    with pytest.raises(shmsync.Error) as caught:
        taken.extend(map(take, range(10**6)))
    return taken, str(caught.value)


class Witness:
    """A death that has to be reported while the daemon is still short."""

    def __init__(self, space):
        self.waiter, self.lock = space.semaphore("watched"), space.lock("held")
        self.child = Child(
            "space.signaler('watched'); space.lock('held').acquire()\n"
            "space.buffer('b', 8, transient=True); print(); input()",
            f"dir={space.dir!r}",
        )
        self.child.line()

    def check(self):
        self.child.kill()
        with pytest.raises(shmsync.PeerDiedError):
            self.waiter.wait()
        with self.lock.hold() as permit:
            assert permit.owner_died


def connections_charged(directory):
    return sum(user["connections"]["used"] for user in status(directory)["daemon"]["users"])


def check_full_service(directory):
    with (
        shmsync.attach("fresh", dir=directory) as one,
        shmsync.attach("fresh", dir=directory) as two,
    ):
        one.buffer("b", 4).buf[0] = 9
        assert two.buffer("b", 4).buf[0] == 9


@pytest.mark.parametrize("spare", range(7))
def test_a_daemon_without_descriptors(space, daemon, spare):
    witness, pid = Witness(space), daemon.process.pid
    used = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 1
    with limited(pid, resource.RLIMIT_NOFILE, used + spare):
        members, error = until_it_fails(lambda n: shmsync.attach(str(n), connect_timeout=0))
        assert "ulimit -n" in error
        buffers, error = until_it_fails(lambda n: space.buffer(str(n), 1, transient=True))
        assert "ulimit -n" in error
        witness.check()
    for taken in members + buffers:
        taken.close()
    check_full_service(daemon.dir)
    eventually(lambda: connections_charged(daemon.dir) == 1)


@not_under_asan
def test_a_daemon_without_memory(space, daemon):
    witness, pid = Witness(space), daemon.process.pid
    with limited(pid, resource.RLIMIT_DATA, status_field(pid, "VmData") * 1024):
        atomics, error = until_it_fails(lambda n: space.atomic(str(n), transient=True))
        assert "Cannot allocate memory" in error
        members, _ = until_it_fails(lambda n: shmsync.attach(connect_timeout=0))
        with contextlib.suppress(OSError, ValueError):
            daemon.call("status")
        witness.check()
    for taken in atomics + members:
        taken.close()
    check_full_service(daemon.dir)
    eventually(lambda: connections_charged(daemon.dir) == 1)


@not_under_asan
def test_a_daemon_without_threads(daemon):
    if os.geteuid() != 0:
        pytest.skip("the limit on threads needs a user of its own")
    uid, home = 60010, daemon.dir.with_name("limited")
    home.parent.chmod(0o777)
    program = shutil.copy(PROGRAMS / "shmsyncd", home.parent)
    ours, theirs = socket.socketpair()
    command = [program, "--dir", home, "--lifeline", str(theirs.fileno())]
    with subprocess.Popen(command, user=uid, pass_fds=[theirs.fileno()]) as process, ours, theirs:
        ours.recv(1)
        with shmsync.attach(dir=home) as space:
            witness = Witness(space)
            set_limit = ["prlimit", f"--pid={process.pid}"]
            subprocess.run([*set_limit, "--nproc=1:"], user=uid, group=0, check=True)
            with pytest.raises(shmsync.Error, match="cannot start a thread"):
                shmsync.attach(dir=home)
            witness.check()
            subprocess.run([*set_limit, "--nproc=100:"], user=uid, group=0, check=True)
            check_full_service(home)
            eventually(lambda: connections_charged(home) == 1)
        eventually(lambda: status_field(process.pid, "Threads") == 3)
    assert process.returncode == 0


@pytest.mark.parametrize("limit", ["NOFILE", pytest.param("AS", marks=not_under_asan)])
def test_a_client_that_runs_out_fails_cleanly_at_every_step(space, daemon, limit):
    child = Child(
        f"""
        import resource
        which = resource.RLIMIT_{limit}
        before = resource.getrlimit(which)
        descriptors = len(os.listdir("/proc/self/fd"))
        start, step = (descriptors - 1, 1) if "{limit}" == "NOFILE" else (
            int(open("/proc/self/statm").read().split()[0]) * 4096 + 2**22, 2**22)

        for failures in range(1000):
            resource.setrlimit(which, (start + failures * step, before[1]))
            try:
                with shmsync.attach(label="child") as space, space.watch():
                    space.buffer("b", 2**23)
                break
            except shmsync.Error as error:
                assert any(word in str(error) for word in ("ulimit", "memory", "thread")), error
            finally:
                resource.setrlimit(which, before)
        print(failures > 3, len(os.listdir("/proc/self/fd")) - descriptors)
        """,
        attach=None,
    )
    assert [child.line(), child.wait()] == ["True 0", 0]
    assert [member.label for member in space.members()] == ["test"]
