"""What the package's sources must keep to."""

import ast
import graphlib
from pathlib import Path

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
