"""Keeping shared GPU memory allocated for as long as an importer has it mapped."""

from __future__ import annotations

import threading
import time

from . import _core

_POLL = 0.05  # nothing wakes a member that has closed the once, or detached


class Loan:
    """The storage behind one generation of a once."""

    def __init__(self, once: _core.Handle, generation: int, storage: object) -> None:
        self._share = (_core.gpu_keep_space(once), once._identify()[1], generation)
        self._storage = storage

    def end(self) -> None:
        """Lets go of the storage now, or when the last importer has."""
        if _core.gpu_is_needed(*self._share):
            threading.Thread(
                target=self._outlast_importers, name="shmsync-loan", daemon=True
            ).start()

    def _outlast_importers(self) -> None:
        while _core.gpu_is_needed(*self._share):
            time.sleep(_POLL)
