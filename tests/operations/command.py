"""Running the shmsync command as a user does."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from rig import PATIENCE, PROGRAMS, Child, children, eventually, in_thread, state_of

NOBODY = 65534
PTRACE_ATTACH, PTRACE_DETACH = 16, 17

# Each is a valid name that looks like syntax to something that the command prints for.
HOSTILE = [
    'a"b\\',
    'x"} 1 # \\n',
    '"]; evil [label="\\N &lt;b&gt;',
    "$(touch owned) %s%n",
    "\u202egnp.exe\U000e0041",
    "\u6f22\u5b57 e\u0301",
]


def call(*words, code=0, **options):
    result = subprocess.run(
        ["shmsync", *map(str, words)], capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert result.returncode == code, result.stderr
    return result


def output(*words, **options):
    return call(*words, **options).stdout


def complaint(*words, code):
    return call(*words, code=code).stderr


def data(*words, **options):
    return json.loads(output(*words, "--json", **options))


class Running:
    """The command in the background, in a process group that is killed after the test."""

    def __init__(self, *words, **options):
        self.process = subprocess.Popen(
            ["shmsync", *map(str, words)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid
        children.append(self)

    line = Child.line
    proceed = Child.proceed
    wait = Child.wait
    kill = Child.kill

    def finish(self, code):
        """Returns what it complained of."""
        errors = self.process.communicate()[1]
        assert self.process.returncode == code, errors
        return errors

    def close(self):
        with self.process:
            if self.process.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)


def member(label, code, attach=""):
    """Returns a child that has run `code` up to its first print()."""
    child = Child(f"space = shmsync.attach(label={label!r}, {attach})\n{code}", attach=None)
    child.line()
    return child


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: state_of(pid) == "T")


@contextlib.contextmanager
def traced(pid):
    """Holds a process as a debugger does."""
    attach = f"import ctypes; print(ctypes.CDLL(None).ptrace({PTRACE_ATTACH}, {pid}, 0, 0))\n"
    detach = f"input(); ctypes.CDLL(None).ptrace({PTRACE_DETACH}, {pid}, 0, 0)"
    tracer = Child(attach + detach, attach=None)
    if tracer.line() != "0":
        pytest.skip("needs the right to trace")
    try:
        eventually(lambda: state_of(pid) == "t")
        yield
    finally:
        tracer.proceed()
        tracer.wait()


@contextlib.contextmanager
def mock_daemon(status, requests=None):
    """Yields a directory whose control socket gives this status, and lists each request's params.

    Bytes are sent as they are, and then it hangs up.
    """

    def answer(connection):
        with connection, connection.makefile() as lines:
            for line in lines:
                params = json.loads(line)["params"]
                if requests is not None:
                    requests.append(params)
                if isinstance(status, bytes):
                    connection.sendall(status)
                    return
                result = dict(status)
                if "space" in params:
                    result["spaces"] = [s for s in status["spaces"] if s["name"] == params["space"]]
                connection.sendall(json.dumps({"id": 1, "result": result}).encode() + b"\n")

    def serve():
        with contextlib.suppress(OSError):  # the listener is shut down
            while True:
                answer(listener.accept()[0])

    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{directory}/control.sock")
        listener.listen()
        served = in_thread(serve)
        try:
            yield directory
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            served.result(PATIENCE)


def isolated(script):
    """Runs a script as root, with processes, /run, /tmp and /dev/shm of its own."""
    unshare = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]
    if os.geteuid() or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("needs root, and the right to make namespaces")
    prelude = f"""
        mount -t tmpfs -o mode=755 none /run
        mkdir /run/bin
        cp -L '{PROGRAMS}/shmsync' '{PROGRAMS}/shmsyncd' /run/bin
        mount -t tmpfs none /tmp
        mount -t tmpfs none /dev/shm
        cd /tmp
        nobody() {{ setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups "$@"; }}
    """
    result = subprocess.run(
        [*unshare, "sh", "-ec", prelude + script],
        env={"PATH": "/run/bin:/usr/bin:/bin:/usr/sbin:/sbin"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout
