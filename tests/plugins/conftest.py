import importlib.util
import tempfile

import pytest

# Only the environment that ./dev vllm makes has what these import.
collect_ignore_glob = [] if importlib.util.find_spec("vllm") else ["test_vllm_*", "test_sglang*"]


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """vLLM leaves sockets and locks behind. A socket's path would be too long in `tmp_path`."""
    with tempfile.TemporaryDirectory(prefix="vllm.") as folder:
        for name in "TMPDIR", "VLLM_RPC_BASE_PATH":
            monkeypatch.setenv(name, folder)
        yield
