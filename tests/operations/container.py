"""A real systemd, booted in a container that leaves this machine as it was.

Its root is a tmpfs, and its /usr is this machine's under a layer that is thrown away.
"""

import os
import select
import shlex
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from installation import attempt, need, run
from rig import PATIENCE

# If the tests are killed, so is the first process of the PID namespace, and with it all the others.
ISOLATE = shlex.split(
    "setpriv --pdeathsig=KILL unshare --kill-child --pid --mount-proc --cgroup --net --ipc --uts"
)
# nspawn keeps files in /run, and needs the unified hierarchy even where this machine has another.
MOUNTS = 'mount -t tmpfs tmpfs /run && mount -t cgroup2 cgroup2 /sys/fs/cgroup && exec "$@"'
NSPAWN = shlex.split(
    "systemd-nspawn --quiet --directory=/ --volatile=yes --private-network --register=no"
    " --keep-unit --link-journal=no --console=pipe --notify-ready=yes --boot"
)
BOOT = ["systemd.unit=sysinit.target", "systemd.firstboot=no", "systemd.condition-first-boot=no"]


class Container:
    def __init__(self, init):
        self.enter = ["nsenter", f"--target={init}", "--all", "env", "--ignore-environment"]
        self.enter += ["PATH=/usr/sbin:/usr/bin"]
        self.root = Path(f"/proc/{init}/root")

    def path(self, inside):
        """The way to one of its files, or sockets, from outside."""
        return self.root / inside.lstrip("/")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def attempt(self, *command):
        return attempt(*self.enter, *command)

    def run(self, *command):
        return run(*self.enter, *command)


def own_cgroup():
    """This process's directory in the unified hierarchy."""
    mounts = attempt("findmnt", "--types=cgroup2", "--noheadings", "--output=TARGET").stdout.split()
    if not mounts:
        pytest.skip("cgroup2 is not mounted")
    unified = Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
    return Path(mounts[0], unified)


def await_empty(cgroup):
    with open(cgroup / "cgroup.events", "rb") as events:
        changes = select.poll()
        changes.register(events, select.POLLPRI)
        while b"populated 1" in os.pread(events.fileno(), 256, 0):
            assert changes.poll(PATIENCE * 1000), "the container's processes did not end"


@contextmanager
def new_cgroup():
    try:
        cgroup = Path(tempfile.mkdtemp(prefix="shmsync-test.", dir=own_cgroup()))
    except OSError as error:
        pytest.skip(f"cannot make a cgroup: {error}")
    try:
        yield cgroup
    finally:
        await_empty(cgroup)
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)


def await_ready(process, notices):
    ended = os.pidfd_open(process.pid)
    try:
        while select.select([notices, ended], [], [], PATIENCE)[0] == [notices]:
            if b"READY=1" in notices.recv(4096):
                return
    finally:
        os.close(ended)
    pytest.fail("the container did not boot")


@contextmanager
def booted(usr):
    """Yields a Container, in whose /usr the files of the directory `usr` are laid on top."""
    need("systemd-nspawn", "/lib/systemd/systemd", "setpriv", "nsenter", "findmnt")
    if os.geteuid() != 0 or attempt(*ISOLATE, "true").returncode:
        pytest.skip("only root may boot a container")
    if not Path("/lib").is_symlink():
        pytest.skip("this machine's programs are not all in /usr")

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="shmsync-test.")))
        (scratch / "usr").mkdir()
        notices = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        notices.bind(str(scratch / "notify"))
        cgroup = stack.enter_context(new_cgroup())

        command = ["sh", "-c", 'echo $$ >"$0" && exec "$@"', cgroup / "cgroup.procs", *ISOLATE]
        command += ["sh", "-c", MOUNTS, "sh", *NSPAWN, f"--overlay=/usr:{usr}:{scratch}/usr:/usr"]
        environment = os.environ | {"NOTIFY_SOCKET": str(scratch / "notify"), "TMPDIR": scratch}
        process = stack.enter_context(
            subprocess.Popen([*command, "--", *BOOT], stdin=subprocess.DEVNULL, env=environment)
        )
        stack.callback(process.kill)

        await_ready(process, notices)
        init = int(next(cgroup.rglob("init.scope/cgroup.procs")).read_text().split()[0])
        # Ending it from the inside out lets each process be reaped by its own parent.
        stack.callback(process.wait, PATIENCE)
        stack.callback(os.kill, init, signal.SIGKILL)
        yield Container(init)
