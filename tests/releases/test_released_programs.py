"""A release's programs, unchanged, with the present library and daemon; and the reverse."""

import json
import os
import re

import pytest
from builds import PRESENT, run
from remote import Remote
from rig import PATIENCE

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]

DURATIONS = re.compile(r'[\d.]+ ?[mu]?s\b|(?<=_ns":)\s*\d+')
PASSING_STATES = re.compile('"(sleeping|uninterruptible)"')  # a waiter wakes now and then


def exports(build):
    """The version of each symbol."""
    symbols = run("nm", "--dynamic", "--defined-only", build.root / "libshmsync.so.0")
    return set(re.findall(r"(\w+)@@?(\S+)", symbols))


def test_symbols_keep_their_versions_and_new_ones_have_later_ones(release):
    old, new = exports(release), exports(PRESENT)
    assert ("shmsync_attach", "SHMSYNC_0.1") in old
    assert old <= new
    closed = {version for _, version in old}
    assert [symbol for symbol, version in new - old if version in closed] == []


@pytest.mark.parametrize(
    ("library_is_new", "daemon_is_new"),
    [(True, True), (True, False), (False, True)],
    ids=["both new", "new library", "new daemon"],
)
def test_the_examples_of_a_release(daemon, release, library_is_new, daemon_is_new):
    library = PRESENT if library_is_new else release
    daemon.replace((PRESENT if daemon_is_new else release).programs)
    files = (release.root / "examples").iterdir()
    examples = [path for path in files if path.is_file() and os.access(path, os.X_OK)]
    assert examples
    for example in examples:
        assert f"{library.root}/libshmsync.so.0" in run("ldd", example, env=library.environment)
        run(example, env=library.environment | {"SHMSYNC_SPACE": example.name}, timeout=PATIENCE)


def within(old, new):
    """Whether `new` is the same JSON, but for the fields that it adds."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def stall_every_kind(daemon):
    """Leaves a wait with each cause, and none in a circle."""
    Remote(PRESENT, "holder")("""
        lock, signaler = space.lock("lock"), space.signaler("signalled")
        barrier, atomic = space.barrier("barrier", 3, 0), space.atomic("atomic")
        lock.acquire()
        attempt = space.once("running").begin()
    """)
    waits = [
        'space.lock("lock").acquire()',
        'space.semaphore("signalled").wait()',
        'space.semaphore("unsignalled").wait()',
        'space.once("running").wait()',
        'space.buffer("empty").wait()',
        'space.barrier("barrier", 3, 1).wait()',
    ]
    for number, wait in enumerate(waits, 1):
        Remote(PRESENT, f"waiter{number}").send(wait)
        daemon.await_waits(number)


def test_either_command_reads_either_daemon(daemon, release):
    def ask(command, *words):
        text = run(command.programs / "shmsync", *words)
        return PASSING_STATES.sub('"running"', DURATIONS.sub("0", text))

    def reports(command):
        status = json.loads(ask(command, "status", "--json"))["spaces"]
        why = json.loads(ask(command, "why", "--json"))["spaces"]
        for text in ask(command, "status"), ask(command, "why"):
            assert all(stall["object"] in text for stall in why[0]["stalls"])
        return {"status": status, "why": why}

    daemon.replace(release.programs)
    stall_every_kind(daemon)
    released = reports(release)
    causes = {stall["cause"] for stall in released["why"][0]["stalls"]}
    assert causes == {"holders", "signalers", "no_signaler", "owner", "no_initialiser", "ranks"}

    assert within(released, reports(PRESENT))
    daemon.replace(PRESENT.programs)
    assert within(released, reports(release))
    assert within(released, reports(PRESENT))
