"""Fails if a file includes one from a layer that is neither its own nor beneath it."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each folder may use itself and those before it in its row.
BOTTOM = ["include", "shm"]
DAEMON = ["base", "config", "store", "model", "kinds", "life", "attach", "control", "start"]
LIBRARY = ["base", "link", "core", "kinds", "session", "cuda"]
COMMAND = ["base", "query", "report", "why", "trace", "etcd", "bridge", "wrap", "commands"]
STACKS = [
    [*BOTTOM, *(f"daemon/{layer}" for layer in DAEMON)],
    [*BOTTOM, *(f"client/{layer}" for layer in LIBRARY), "client"],
    # These two see the library through client/internal.h alone.
    [*BOTTOM, "client", *(f"client/cli/{layer}" for layer in COMMAND), "client/cli"],
    [*BOTTOM, "client", "client/python/core"],
]


def allowed(folder):
    return {
        beneath
        for stack in STACKS
        if folder in stack
        for beneath in stack[: stack.index(folder) + 1]
    }


def violations(root):
    for top in ("include", "shm", "daemon", "client"):
        for path in sorted((root / top).rglob("*.[ch]")):
            name = path.relative_to(root)
            may_use = allowed(str(name.parent))
            if not may_use:
                yield f"{name}: its folder is no layer; add it to tests/layers.py"
                continue
            for header in re.findall(r'^\s*#\s*include "(.+)"', path.read_text(), re.MULTILINE):
                if (str(Path(header).parent) if "/" in header else "include") not in may_use:
                    yield f"{name}: includes {header}, which is not beneath it"


if __name__ == "__main__":
    sys.exit("\n".join(violations(ROOT)) or None)
