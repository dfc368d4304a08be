"""A real daemon and real child processes."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import shmsync

PROGRAMS = Path(shmsync.__file__).parent / "bin"
PATIENCE = 60
UNDER_ASAN = "libasan" in os.environ.get("LD_PRELOAD", "")

children = []


def eventually(condition):
    """For a condition that has no event to wait on. Returns its first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        os.sched_yield()
    return value


def state_of(pid):
    """The letter that /proc gives, or None once the process has been reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except (FileNotFoundError, ProcessLookupError):
        return None


def await_end(pid):
    try:
        pidfd = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    select.select([pidfd], [], [])
    os.close(pidfd)


class Control:
    """A connection to the control socket."""

    def __init__(self, directory):
        self.socket = socket.socket(socket.AF_UNIX)
        self.lines = self.socket.makefile("rb")
        try:
            self.socket.connect(str(directory / "control.sock"))
        except OSError:
            self.close()
            raise

    def send(self, method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        self.socket.sendall(json.dumps(request).encode() + b"\n")

    def receive(self):
        return json.loads(self.lines.readline())

    def call(self, method, **params):
        """Returns the response."""
        self.send(method, **params)
        return self.receive()

    def close(self):
        self.lines.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def status(directory, **params):
    with Control(directory) as control:
        return control.call("status", **params)["result"]


class Daemon:
    def __init__(self, directory):
        self.dir = directory
        self.process = None
        self.options = []
        self.programs = PROGRAMS

    def start(self):
        self.lifeline, theirs = socket.socketpair()
        with theirs:
            command = ["--dir", self.dir, "--lifeline", str(theirs.fileno()), *self.options]
            self.process = subprocess.Popen(
                [self.programs / "shmsyncd", *command], pass_fds=[theirs.fileno()]
            )
        assert self.lifeline.recv(1)

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        self.process.wait()
        self.lifeline.close()
        self.process = None

    def restart(self):
        self.kill()
        self.start()

    def replace(self, programs, how=signal.SIGTERM):
        """Stops it if it runs, and starts the shmsyncd of another build."""
        if self.process:
            self.kill(how)
        self.programs = programs
        self.start()

    def configure(self, **settings):
        """Restarts it with a configuration the first time, and reloads that afterwards."""
        path = self.dir.with_name("shmsyncd.json")
        path.write_text(json.dumps(settings))
        if self.options:
            assert self.call("reload")["result"]
        else:
            self.options = ["--config", path]
            self.restart()

    def call(self, method, **params):
        with Control(self.dir) as control:
            return control.call(method, **params)

    def finish(self):
        if not self.process:
            self.start()
        with self.lifeline:
            self.lifeline.shutdown(socket.SHUT_WR)
            assert self.process.wait() == 0

    def entries(self, array):
        return [entry for space in status(self.dir)["spaces"] for entry in space[array]]

    def object(self, name):
        return next((entry for entry in self.entries("objects") if entry["name"] == name), None)

    def await_waits(self, count):
        eventually(lambda: len(self.entries("waits")) == count)


class Child:
    """A Python program, in which `space` is a member labelled "child" unless `attach` is None."""

    def __init__(self, code, attach="", *, flags=(), **options):
        prelude = "import os, signal, sys, shmsync\n"
        if attach is not None:
            prelude += f"space = shmsync.attach(label='child', {attach})\n"
        self.process = subprocess.Popen(
            [sys.executable, "-u", *flags, "-c", prelude + textwrap.dedent(code)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        self.pid = self.process.pid
        children.append(self)

    def line(self):
        line = self.process.stdout.readline()
        assert line, f"the child ended with {self.process.wait()}"
        return line.rstrip("\n")

    def proceed(self):
        """Ends one input() of the child's."""
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def wait(self):
        return self.process.wait()

    def kill(self):
        self.process.kill()
        assert self.wait() == -signal.SIGKILL

    def kill_unreaped(self):
        """Before Linux 6.15, the daemon can learn the signal only from a zombie."""
        self.process.kill()
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def close(self):
        with self.process:
            self.process.kill()


def in_thread(function, *args):
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
