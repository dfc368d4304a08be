"""This process: its names, its threads and children, and what it shares among its threads."""

import contextlib
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

from . import _core

# A copy that arrives in a process which has it already, or had it before a fork, is that object.
by_token: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()

# Held to open or renew what other threads can see. Use it through the module: a fork replaces it.
mutex = threading.RLock()


def new_token() -> bytes:
    return os.urandom(16)


def child_name() -> str | None:
    """The name of this process, if `multiprocessing` started it."""
    module = sys.modules.get("multiprocessing")
    if module is None or module.parent_process() is None:
        return None
    return str(module.current_process().name)


def default_label() -> str:
    script = os.path.basename(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if script == "__main__.py":
        script = os.path.basename(os.path.dirname(sys.argv[0]))
    return child_name() or (script if script and not script.startswith("-") else "python")


def as_label(text: str) -> str:
    """Makes a valid label of a text that was not chosen to be one."""
    printable = "".join(c if c.isprintable() else "?" for c in text)
    return printable.encode()[-_core.NAME_MAX :].decode(errors="ignore")


def has_child_since(boot_time: float, but: int) -> bool:
    """Whether a child that was started since then, by CLOCK_BOOTTIME, is alive."""
    tick = int(boot_time * os.sysconf("SC_CLK_TCK"))
    for children in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for pid in set(map(int, children.read_bytes().split())) - {but}:
                fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                if fields[0] != b"Z" and int(fields[19]) >= tick:
                    return True
    return False


def other_threads() -> set[int]:
    return set(sys._current_frames()) - {_core.thread_id()}


def _after_fork() -> None:
    global mutex
    mutex = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
