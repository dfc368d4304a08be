"""What the front end tells a worker as it starts it."""

from __future__ import annotations

import dataclasses
import json

import shmsync

from .options import Options


@dataclasses.dataclass(frozen=True)
class Seat:
    """A place at the barrier where workers that start together meet the front end, rank 0."""

    barrier: str
    parties: int
    rank: int

    def open(self, space: shmsync.Space) -> shmsync.Barrier:
        return space.barrier(
            self.barrier, self.parties, self.rank, renew=True, transient=True, idle=True
        )


@dataclasses.dataclass(frozen=True)
class Assignment:
    dir: str
    space: str
    label: str
    channel: str
    seat: Seat
    options: Options

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_json(text: str) -> Assignment:
        fields = json.loads(text)
        seat, options = Seat(**fields.pop("seat")), Options(**fields.pop("options"))
        return Assignment(**fields, seat=seat, options=options)
