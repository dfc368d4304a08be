"""What the named objects of a space have in common."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar

from . import _core, _process
from ._errors import ClosedError, Error, UsageError, encode_reason, failure_of
from ._greenlets import Reports
from ._session import Dependant, Session

T = TypeVar("T", bound="Named")
C = TypeVar("C", bound="Closing")

BY_NAME = (0, 0)


def open_flags(persist: bool, transient: bool, idle: bool) -> int:
    return (
        (_core.PERSIST if persist else 0)
        | (_core.TRANSIENT if transient else 0)
        | (_core.IDLE if idle else 0)
    )


def check_range(what: str, number: int, least: int, most: int) -> int:
    number = operator.index(number)
    if not least <= number <= most:
        raise UsageError(f"{what} must be {least} to {most}, not {number}")
    return number


class Named(Dependant):
    """A name in a space, and this process's handle on it, which a copy opens at its first use."""

    _kind: int

    def __init__(self, space: Session, name: str, flags: int) -> None:
        self._space = space
        self._name = name
        self._flags = flags
        self._identity = BY_NAME
        self._token = _process.new_token()
        space._adopt(self)

    @property
    def space(self) -> Any:
        """The `Space` that it is in."""
        return self._space

    @property
    def name(self) -> str:
        """Its name there."""
        return self._name

    def close(self) -> None:
        """Let go of it. Waits of other threads and tasks on this object end with ClosedError."""
        self._close()

    def _leave_space(self) -> None:
        self._spare(False)
        self.close()

    def _opened(self: T) -> T:
        self._open_first()
        return self

    def _open_handle(
        self, size: int = 0, rank: int = 0, role: int = 0, terms: tuple[int, int] = (0, 0)
    ) -> None:
        """After the first time it opens that very object, whatever has become of its name."""
        flags = self._flags | role
        self._open(self._space, self._kind, self._name, flags, size, rank, self._identity, terms)
        self._identity = self._identify()
        self._flags &= ~_core.RENEW

    def _open_first(self) -> None:
        self._open_handle()

    def _open_copy(self) -> None:
        self._open_first()

    def _reopen(self) -> None:
        with _process.mutex:
            if not self._is_open and not self.closed:
                self._open_copy()

    def _reports_in_hub(self, goal: int, target: int, seconds: float) -> Reports:
        self._ensure_open()
        return self._space._hub_dispatcher().reports(self, goal, target, seconds)

    def _title(self) -> str:
        """As the library's messages call it."""
        return f"{_core.kind_name(self._kind)} {self._name!r}"

    def _closed_error(self) -> Error:
        return ClosedError(f"{self._title()} has been closed in this process")

    def _arguments(self) -> tuple[Any, ...]:
        """What the constructor takes after the flags."""
        return ()

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if self.closed:
            raise self._closed_error()
        _process.by_token[self._token] = self
        arguments = (self._space, self._name, self._flags, *self._arguments())
        return _rebuild, (type(self), self._token, self._identity, arguments)

    def _details(self) -> str:
        return ""

    def __repr__(self) -> str:
        state = " closed" if self.closed else ""
        if self._is_open:
            try:
                state = self._details()
            except Error:
                state = " unusable"
        return f"<shmsync.{type(self).__name__} {self._name!r} in {self._space.name!r}{state}>"


def _rebuild(
    kind: type[Named], token: bytes, identity: tuple[int, int], arguments: tuple[Any, ...]
) -> Named:
    """Pickles name this function, so it keeps its name and its module."""
    with _process.mutex:
        known: Named | None = _process.by_token.get(token)
        if known is not None and not known.closed:
            return known
        copy = kind(*arguments)
        copy._token = token
        copy._identity = identity
        _process.by_token[token] = copy
        return copy


class Closing(Named):
    """An object that its `with` block closes."""

    def __enter__(self: C) -> C:
        self._ensure_open()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        try:
            failure = failure_of(exception)
            if failure is not None and self._is_open and self._is_watched():
                self._abort(encode_reason(failure))
        except Error:
            pass  # it breaks when a daemon is back, and the block's own exception matters more
        finally:
            self.close()

    def _is_watched(self) -> bool:
        """Whether this process's death would break the object, as an exception then does."""
        return False
