"""A rolling deploy under gunicorn --preload."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from rig import await_end, eventually


def get(path):
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reply:
        connection.connect(str(path))
        connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return json.loads(reply.read().partition(b"\r\n\r\n")[2])


def listens(path):
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(path)) == 0


def changes_so_far(watch):
    changes = set()
    with contextlib.suppress(TimeoutError):
        while True:
            changes.add(watch.next(0).change)
    return changes


def holders(name, pids):
    """Those of the processes that map the buffer or have its descriptor."""
    found = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            targets = [Path(f"/proc/{pid}/maps").read_text()]
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(OSError):
                    targets.append(os.readlink(link))
            if any(f"shmsync:{name} " in target for target in targets):
                found.add(pid)
    return found


def test_a_rolling_deploy(space, daemon):
    version, address = daemon.dir.with_name("version"), daemon.dir.with_name("http")
    version.write_text("1")
    workers = {1: set(), 2: set()}

    def serve_until(version, count):
        while len(workers[version]) < count:
            reply = get(address)
            assert reply["values"] == [reply["version"]] * 2
            workers[reply["version"]].add(reply["pid"])

    with space.watch() as watch:
        options = ["--preload", "--workers=2", "--max-requests=2", "--log-level=warning"]
        options.append(f"--bind=unix:{address}")
        old = subprocess.Popen(
            [Path(sys.executable).with_name("gunicorn"), *options, "served:application"],
            env={**os.environ, "VERSION_FILE": str(version), "HOME": str(daemon.dir.parent)},
            start_new_session=True,
        )
        try:
            eventually(lambda: listens(address))
            serve_until(1, 5)
            assert space.atomic("loads").load() == 1

            version.write_text("2")
            old.send_signal(signal.SIGUSR2)
            serve_until(2, 5)
            serve_until(1, len(workers[1]) + 2)
            assert space.atomic("loads").load() == 2
            new = next(member.pid for member in space.members() if member.label == "v2")
            everyone = {old.pid, new, daemon.process.pid, *workers[1], *workers[2]}
            assert holders("weights-v1", everyone) >= {old.pid, daemon.process.pid}

            assert changes_so_far(watch) == {"joined", "left"}, "a recycled worker leaves cleanly"

            old.terminate()
            assert old.wait() == 0
            assert daemon.object("weights-v1") is None
            eventually(lambda: not holders("weights-v1", everyone))
            serve_until(2, len(workers[2]) + 2)
            assert space.atomic("loads").load() == 2

            os.kill(new, signal.SIGTERM)
            await_end(new)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(old.pid, signal.SIGKILL)
            old.wait()

        assert daemon.object("weights-v2") is None
