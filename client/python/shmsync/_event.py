"""Events."""

from . import _core
from ._object import Closing


class Event(Closing, _core.Event):
    """A flag that any member can set or clear, as a `multiprocessing.Event`. See `Space.event`."""

    _kind = _core.KIND_EVENT

    def _details(self) -> str:
        return " set" if self.is_set() else " clear"

    def wait(self, timeout: float | None = None) -> bool:
        """Return True once it has been set, even if it is cleared again. A timeout gives False."""
        return self._wait(timeout and max(timeout, 0))

    async def wait_async(self, timeout: float | None = None) -> bool:
        """As `wait`."""
        if self._wait(0):
            return True
        waiting = self._space._dispatcher().wait(
            self, _core.GOAL_SET, 0, timeout and max(timeout, 0)
        )
        return await waiting is not None
