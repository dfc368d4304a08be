"""attach(spawn=True)."""

import os
import resource
import signal
import subprocess
import sys

import pytest
from rig import Child, await_end, eventually, status

import shmsync


def daemons_on(directory):
    pids = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/cmdline", "rb") as file:
                if file.read().startswith(b"shmsyncd\0--dir\0%s\0" % bytes(directory)):
                    pids.append(int(pid))
        except OSError:
            continue
    return pids


@pytest.fixture
def home(daemon):
    directory = daemon.dir.with_name("spawned")
    yield directory
    for pid in daemons_on(directory):
        await_end(pid)


def test_racing_callers_get_one_daemon_which_leaves_after_them(home):
    code = f"""
        print(); input()
        space = shmsync.attach(dir="{home}", spawn=True, linger=0.5, connect_timeout=100)
        print(space.barrier("all", 6).wait())
        input()
    """
    children = [Child(code, attach=None) for _ in range(6)]
    for step in (Child.line, Child.proceed):
        for child in children:
            step(child)
    assert sorted(child.line() for child in children) == list("012345")
    (pid,) = daemons_on(home)
    with open(f"/proc/{pid}/fd/2") as log:
        assert os.path.samestat(os.fstat(log.fileno()), os.stat(os.devnull))

    for child in children:
        child.proceed()
    await_end(pid)
    assert [path.name for path in home.iterdir()] == ["shmsyncd.state"]


def test_a_daemon_that_dies_is_brought_back_without_any_call(home):
    with shmsync.attach(dir=home, spawn=True, linger=0.1) as space:
        waiter = space.semaphore("s")
        child = Child("space.signaler('s'); print(); input()", f"dir='{home}'")
        child.line()
        for _ in range(3):
            pid = status(home)["daemon"]["pid"]
            os.kill(pid, signal.SIGKILL)
            await_end(pid)
            eventually(lambda: serves(home))
        os.kill(status(home)["daemon"]["pid"], signal.SIGKILL)
        child.kill()
        with pytest.raises(shmsync.PeerDiedError, match="child"):
            waiter.wait()


def serves(directory):
    try:
        return status(directory)
    except (OSError, ValueError):
        return None


def test_a_running_daemon_is_used(daemon):
    with shmsync.attach(spawn=True):
        assert status(daemon.dir)["daemon"]["pid"] == daemon.process.pid
        assert daemon.entries("members")


def test_the_daemon_holds_none_of_its_starters_pipes(home):
    code = (
        "import os, shmsync; os.dup2(1, 50); "
        f"shmsync.attach(dir='{home}', spawn=True, linger=0.1).atomic('a', persist=True)"
    )
    subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    with shmsync.attach(dir=home) as space:
        space.unlink("a")


def test_a_daemon_that_cannot_start_says_why():
    with pytest.raises(shmsync.NoDaemonError, match="cannot create /no/such/place"):
        shmsync.attach(dir="/no/such/place", spawn=True, connect_timeout=0)


def test_the_daemon_has_neither_its_starters_core_nor_its_soft_limits(home):
    limits = resource.RLIMIT_AS, resource.RLIMIT_CPU, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE
    code = f"""
        import resource
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for limit, soft in zip({limits}, [1 << 46, 1000, 4096, 100]):
            resource.setrlimit(limit, (soft, resource.getrlimit(limit)[1]))
        space = shmsync.attach(dir="{home}", spawn=True, linger=0.1)
        print(); input()
    """
    child = Child(code, attach=None)
    child.line()
    (pid,) = daemons_on(home)
    assert os.sched_getaffinity(pid) >= os.sched_getaffinity(0)
    for limit in limits:
        assert resource.prlimit(pid, limit) == (resource.getrlimit(limit)[1],) * 2
    child.proceed()


def test_a_directory_far_longer_than_a_sockets_address_works(daemon):
    home = daemon.dir.parent.joinpath(*["kubernetes.io~empty-dir" * 8] * 12)
    home.parent.mkdir(parents=True)
    with shmsync.attach(dir=home, spawn=True, linger=0.1) as space, space.lock("l"):
        (first,) = daemons_on(home)
        os.kill(first, signal.SIGKILL)
        child = Child("print(space.lock('l').acquire(False))", f"dir='{home}', connect_timeout=60")
        assert child.line() == "False"
        assert subprocess.run(["shmsync", "doctor", "--dir", home]).returncode == 0
        (second,) = daemons_on(home)
    await_end(second)
