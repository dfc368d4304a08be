"""The two programs that the package carries."""

import os
import signal
import sys
from typing import NoReturn


def path_of(program: str) -> str:
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin", program)


def _become(program: str) -> NoReturn:
    # Python ignores these, and an exec would pass that on to the command and all that it starts.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])


def shmsync() -> NoReturn:
    if sys.argv[1:2] == ["serve"]:
        os.environ["SHMSYNC_PYTHON"] = sys.executable  # the one that has Tornado
    _become("shmsync")


def shmsyncd() -> NoReturn:
    _become("shmsyncd")
