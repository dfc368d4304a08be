"""Objects that a `multiprocessing.Process` has as arguments, and so is responsible for at once.

A copy is otherwise opened at its first use, and nobody would hear of a child that ends before that.
"""

from __future__ import annotations

import contextlib
import functools
from multiprocessing.process import BaseProcess
from typing import Any

from ._errors import Error


class Gift:
    """An end of a channel, or a queue."""

    _given = False

    def _is_gift(self, others: list[Gift]) -> bool:
        """Whether a child that gets this, and the others, is meant to take on its duty."""
        raise NotImplementedError

    def _accept(self) -> None:
        """Called in that child, before its target."""
        raise NotImplementedError


def _run(process: BaseProcess, gifts: list[Gift]) -> None:
    for gift in gifts:
        with contextlib.suppress(Error):  # its first use raises that again
            gift._accept()
    type(process).run(process)


@functools.cache
def watch() -> None:
    previous = BaseProcess.start

    @functools.wraps(previous)
    def start(process: Any) -> None:
        state = vars(process)
        values = *state.get("_args", ()), *state.get("_kwargs", {}).values(), *state.values()
        found = [value for value in values if isinstance(value, Gift)]
        gifts = [gift for gift in found if gift._is_gift(found)]
        if not gifts or "run" in state:
            previous(process)
            return
        process.run = functools.partial(_run, process, gifts)
        try:
            previous(process)
        finally:
            del process.run
        for gift in gifts:
            gift._given = True

    BaseProcess.start = start  # type: ignore[method-assign,assignment]
