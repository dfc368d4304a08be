"""What the package's sources must keep to."""

import ast
import graphlib
import re
from pathlib import Path

from shmsync import _core, _results

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "client/python/shmsync"


def imports_of(path):
    """The package's modules that it imports anywhere: in a function or for types alone, too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, [node.level and "shmsync", node.module]))
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, module, *_ in (f"{name}.__init__".split(".") for name in names):
            if package == "shmsync":
                yield module if any(PACKAGE.glob(f"{module}.py*")) else "__init__"


def test_no_modules_import_each_other_in_a_circle():
    graph = {path.stem: set(imports_of(path)) for path in PACKAGE.glob("*.py*")}
    assert {"_core", "_session"} < graph["_space"]
    graphlib.TopologicalSorter(graph).prepare()


def messages_in_c():
    """Each run of string literals in the library and the daemon, with a word for each `%s`."""
    literal = r'"((?:[^"\\\n]|\\.)*)"'
    others = r"/\*.*?\*/|'(?:[^'\\]|\\.)'|#include [^\n]*|environment_get\(.*?\)"
    for top in "shm", "daemon", "client":
        for path in (ROOT / top).rglob("*.[ch]"):
            if not path.is_relative_to(ROOT / "client/cli"):
                for run in re.finditer(
                    rf"{others}|(?P<text>(?:{literal}\s*)+)", path.read_text(), re.S
                ):
                    yield "".join(re.findall(literal, run["text"] or "")).replace("%s", "word")


# How each message starts that answers a mistake which Python gives no way to make.
OUT_OF_REACH = (
    "a device handle takes only the flag",
    "attaching takes only the flags",
    "shmsync_options.reserved is not zero",
    "the connect timeout is",
    "the spin budget is",
    "the timeout is",
)


def test_no_message_shows_python_a_name_from_c():
    c_name = re.compile(r"(?<![$\w])(SHMSYNC|shmsync)_\w")  # with a $ it is in the environment
    messages = [message for message in messages_in_c() if c_name.search(message)]
    assert len(messages) > 2 * len(OUT_OF_REACH)
    for message in messages:
        assert message.startswith(OUT_OF_REACH) or not c_name.search(_results.respell(message))


def test_every_error_code_has_an_exception_or_is_meant_to_be_a_plain_error():
    codes = set(re.findall(r"SHMSYNC_(E\w+) = -", (ROOT / "include/shmsync.h").read_text()))
    plain = {code for code in codes if getattr(_core, code, None) not in _results._CLASSES}
    assert plain == {"EINTR", "ENOMEM", "ENOSPC", "ESYSTEM"}
