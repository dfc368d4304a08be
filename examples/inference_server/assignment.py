"""What the front end tells a worker as it starts it."""

from __future__ import annotations

import dataclasses
import json

from .options import Options


@dataclasses.dataclass(frozen=True)
class Assignment:
    dir: str
    space: str
    label: str
    prefix: str  # of the names of this process's own objects
    options: Options

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @staticmethod
    def from_json(text: str) -> Assignment:
        fields = json.loads(text)
        options = Options(**fields.pop("options"))
        return Assignment(**fields, options=options)
