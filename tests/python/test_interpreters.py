"""The module's state is the process's, so only the main interpreter may have it."""

import importlib.util
import subprocess
import sys

import pytest

IN_SUBINTERPRETER = """
import _testcapi
_testcapi.run_in_subinterp('''
try:
    import shmsync
except ImportError as error:
    print(error, flush=True)
''')
"""
IN_MAIN = """
import shmsync
with shmsync.attach() as space:
    try:
        space.semaphore("never").wait(0)
    except shmsync.TimeoutError:
        print("works", flush=True)
"""


def run(code):
    return subprocess.run(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    "parts", [(IN_MAIN, IN_SUBINTERPRETER), (IN_SUBINTERPRETER, IN_MAIN)], ids=["after", "before"]
)
def test_a_subinterpreter_gets_one_line_and_harms_nothing(parts):
    if not importlib.util.find_spec("_testcapi"):
        pytest.skip("this Python has no _testcapi")
    refusal, success = sorted(run("".join(parts)).splitlines())
    assert "does not work in a subinterpreter" in refusal
    assert success == "works"


def test_the_extension_can_be_imported_again():
    again = "import shmsync, sys; del sys.modules['shmsync._core']; import shmsync._core as core"
    assert run(f"{again}; assert issubclass(shmsync.Space, core.Space){IN_MAIN}") == "works\n"
