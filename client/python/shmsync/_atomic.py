"""A shared 64-bit word."""

from . import _core
from ._object import Closing


class Atomic(Closing, _core.Atomic):
    """A sequentially consistent unsigned 64-bit word, at first 0. See `Space.atomic`."""

    _kind = _core.KIND_ATOMIC

    def _details(self) -> str:
        return f" value={self.load()}"
