"""Each test has a real daemon of its own, and fails if it leaves a member or a region behind."""

import os
import tempfile
from pathlib import Path

import pytest
from rig import PROGRAMS, Daemon, children, eventually

import shmsync


@pytest.fixture(autouse=True)
def daemon(monkeypatch, request):
    with tempfile.TemporaryDirectory(prefix="shmsync-test.") as parent:
        running = Daemon(Path(parent, "daemon"))
        monkeypatch.setenv("SHMSYNC_DIR", str(running.dir))
        monkeypatch.delenv("SHMSYNC_SPACE", raising=False)
        monkeypatch.setenv("PYTHONPATH", str(request.path.parent), prepend=os.pathsep)
        monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
        running.start()
        try:
            yield running
            while children:
                children.pop().close()
            eventually(lambda: not running.entries("members"))
        finally:
            running.finish()


@pytest.fixture
def space(daemon):
    with shmsync.attach(label="test") as member:
        yield member


@pytest.fixture
def peer(daemon):
    """A second member in this process."""
    with shmsync.attach(label="peer") as member:
        yield member
