"""Measure memory and restart time, with shared weights and with private ones.

Run it as ``python -m inference_server.measure [--kills N] [SERVER OPTIONS]``.
"""

import argparse
import contextlib
import http.client
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_POLL = 0.02


class _Server:
    def __init__(self, pid: int, address: str) -> None:
        self.pid = pid
        self._address = address

    def _call(self, method: str, path: str, body: str | None = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection(self._address)) as connection:
            connection.request(method, path, body)
            return json.load(connection.getresponse())

    def workers(self) -> Any:
        return self._call("GET", "/status")["workers"]

    def generate(self, tokens: int, label: str) -> None:
        """Any worker may take a request, so the others are stopped meanwhile."""
        while any(worker["state"] != "idle" for worker in self.workers()):
            time.sleep(_POLL)
        body = json.dumps({"prompt": "The quick brown fox", "max_tokens": tokens})
        with contextlib.ExitStack() as stopped:
            for pid in (worker["pid"] for worker in self.workers() if worker["label"] != label):
                os.kill(pid, signal.SIGSTOP)
                stopped.callback(os.kill, pid, signal.SIGCONT)
            if error := self._call("POST", "/generate", body).get("error"):
                sys.exit(error)


@contextlib.contextmanager
def _serving(arguments: list[str]) -> Iterator[_Server]:
    command = [sys.executable, "-m", str(__package__), "--port", "0", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout or ():
                if ready := re.match(r"ready at http://(\S+)", line):
                    yield _Server(process.pid, ready[1])
                    return
            sys.exit("the server did not start")
        finally:
            process.terminate()


def _pss_mib(pid: int) -> float:
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.findall(r"^Pss: +(\d+) kB", rollup, re.MULTILINE)[0]) / 1024


def _restart_seconds(server: _Server) -> float:
    """From a SIGKILL until the replacement has answered a request for one token."""
    victim = server.workers()[0]
    start = time.monotonic()
    os.kill(victim["pid"], signal.SIGKILL)
    while server.workers()[0]["pid"] == victim["pid"]:
        time.sleep(_POLL)
    server.generate(1, victim["label"])
    return time.monotonic() - start


def _measure(arguments: list[str], kills: int) -> str:
    with _serving(arguments) as server:
        for worker in server.workers():
            server.generate(32, worker["label"])
        front = _pss_mib(server.pid)
        workers = sum(_pss_mib(worker["pid"]) for worker in server.workers())
        restarts = [_restart_seconds(server) for _ in range(kills)]
    return (
        f"PSS {front + workers:.0f} MiB, of which workers {workers:.0f} MiB; restart "
        f"{statistics.median(restarts):.2f} s ({min(restarts):.2f} to {max(restarts):.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m inference_server.measure",
        description="Compare shared and private weights. Other options go to the server.",
    )
    parser.add_argument("--kills", type=int, default=5, help="how many restarts to time")
    options, arguments = parser.parse_known_args()
    if options.kills < 1:
        parser.error(f"--kills must be 1 or more, not {options.kills}")
    print("shared: ", _measure(arguments, options.kills), flush=True)
    print("private:", _measure([*arguments, "--private-weights"], options.kills))


if __name__ == "__main__":
    main()
