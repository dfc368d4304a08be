"""The entry points that vLLM and SGLang load. They load every plug-in, so each is opt-in."""

import importlib
import os


def _load(variable: str, module: str) -> None:
    if os.environ.get(variable, "").strip().lower() in ("1", "true"):
        importlib.import_module(module, __name__).patch()


def vllm() -> None:
    _load("SHMSYNC_VLLM", "._vllm")


def sglang() -> None:
    _load("SHMSYNC_SGLANG", "._sglang")
