"""Spans of what a thread or a task does outside shmsync."""

from __future__ import annotations

from collections.abc import Iterable

from . import _core
from ._dispatch import Caller, current_caller
from ._errors import encode_reason


def _encode(what: str, text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    return encode_reason(text)


class Doing:
    """It may be entered again, also by other threads and tasks while it is under way."""

    __slots__ = ("_labels", "_space", "_spans", "_what")

    def __init__(self, space: _core.Space, what: str, waits_for: Iterable[str]) -> None:
        labels = [waits_for] if isinstance(waits_for, str) else waits_for or ()
        self._space = space
        self._what = _encode("what is being done", what)
        self._labels = tuple([_encode("a member's label", label) for label in labels])
        self._spans: dict[Caller, list[tuple[int, int]]] = {}

    def __enter__(self) -> None:
        caller = current_caller()
        span = self._space._begin_doing(self._what, self._labels, caller.number)
        self._spans.setdefault(caller, []).append(span)

    def __exit__(self, *exception: object) -> None:
        caller = current_caller()
        if caller not in self._spans:  # a generator may be finished by another than began it
            caller = next(reversed(self._spans))
        self._space._end_doing(*self._spans[caller].pop())
        if not self._spans[caller]:
            del self._spans[caller]
