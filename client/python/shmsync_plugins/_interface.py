"""Checking that what is to be patched is what the patch was written for."""

import inspect
import pkgutil


def mismatch(expected: dict[str, str]) -> str | None:
    """Each key is a function's dotted name, and its value the parameters it must begin with."""
    for name, parameters in expected.items():
        try:
            found = list(inspect.signature(pkgutil.resolve_name(name)).parameters)
        except (AttributeError, ImportError, TypeError, ValueError):
            return f"there is no {name}"
        if found[: len(parameters.split())] != parameters.split():
            return f"{name} takes ({', '.join(found)})"
    return None
