"""attach(spawn=True)."""

import os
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


def test_without_any_directory_the_command_still_finds_the_daemon():
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user may not create namespaces")
    code = """
import os, subprocess, sys, shmsync
with shmsync.attach(label="me", spawn=True, linger=0.1) as space:
    print(space.dir, oct(os.stat(space.dir).st_mode), flush=True)
    subprocess.run([sys.executable, "-m", "shmsync", "status"])
"""
    # Only the two default places are hidden: the package may itself be under /tmp.
    script = """
        mount -t tmpfs none /dev/shm && mount -t tmpfs none /run && mkdir /run/up /run/work &&
        mount -t overlay -o lowerdir=/tmp,upperdir=/run/up,workdir=/run/work none /tmp || exit 77
        rm -rf /tmp/shmsync-0; exec env -u SHMSYNC_DIR -u XDG_RUNTIME_DIR "$@"
    """
    command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
    result = subprocess.run(
        [*command, "sh", sys.executable, "-c", code], capture_output=True, text=True
    )
    if result.returncode == 77:
        pytest.skip("this kernel cannot lay an overlay over /tmp")
    assert result.stdout.startswith("/tmp/shmsync-0 0o40700\nSpace default"), result.stderr
