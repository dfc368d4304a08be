"""vLLM and SGLang load every plug-in that is installed."""

import os

import pytest
from rig import Child


@pytest.mark.parametrize("value", [None, "", "0"])
def test_without_its_variable_a_plug_in_imports_nothing(value):
    code = """
        import importlib
        before = set(sys.modules)
        import shmsync_plugins
        shmsync_plugins.vllm(), shmsync_plugins.sglang()
        print(*set(sys.modules) - before)
    """
    environment = {key: value for key, value in os.environ.items() if "SHMSYNC" not in key}
    if value is not None:
        environment |= {"SHMSYNC_VLLM": value, "SHMSYNC_SGLANG": value}
    assert Child(code, attach=None, env=environment).line() == "shmsync_plugins"
