"""vLLM's plug-in, in three parts. Each is patched in whole, or left out."""

from . import _vllm_members, _vllm_queue, _vllm_spans
from ._vllm_members import log

_patched = False


def patch() -> None:
    global _patched
    if _patched:
        return
    _patched = True

    parts = {
        "watching for deaths": _vllm_members,
        "message queues": _vllm_queue,
        "marking collectives": _vllm_spans,
    }
    left_out = []
    for purpose, part in parts.items():
        try:
            problem = part.check()
        except Exception as error:  # what it looks at has moved, or is no function any more
            problem = repr(error)
        if problem:
            left_out.append(f"{purpose} ({problem})")
        else:
            part.patch()
    if left_out:
        log.warning("shmsync does not know this vLLM, and is not used for %s", "; ".join(left_out))
