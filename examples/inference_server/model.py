"""Building a model around shared weights, and running it. Only workers import this."""

import contextlib
import gc
import os
from collections.abc import Callable
from typing import Any

import torch
import transformers

import shmsync

from .options import Options


def load_model(space: shmsync.Space, options: Options) -> Any:
    """Return a model that has run once, and so is known to work."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # The lock lets only so many workers compute at once, so those may divide the cores.
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // options.concurrency))
    if options.device != "cpu":
        torch.cuda.set_device(options.device)

    if options.private_weights:
        model = _read(space, options).to(options.device)
    else:
        # One worker runs the function while the others wait. If it dies, one of them takes over.
        tensors = space.tensors(
            "weights", lambda: _tensors_of(_read(space, options)), device=options.device, idle=True
        )
        gc.collect()  # a cycle may hold the copy that was read
        model = _build_around(tensors, options.model)

    generate(model, [0], 1, emit=lambda _: None, stop=lambda: False)
    return model


def _read(space: shmsync.Space, options: Options) -> Any:
    with space.atomic("weight reads") as reads:
        reads.add()
    return transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype)


def _tensors_of(model: Any) -> dict[str, Any]:
    """More than `state_dict`, which omits computed buffers such as rotary frequencies.

    A tied tensor appears under each of its names, and shmsync stores it once.
    """
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def _build_around(tensors: dict[str, Any], name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name)
    with torch.device("meta"):  # allocates and initialises nothing
        model = transformers.AutoModelForCausalLM.from_config(config)
    with contextlib.suppress(OSError):  # not every model has one
        model.generation_config = transformers.GenerationConfig.from_pretrained(name)

    for path, tensor in tensors.items():
        parent, _, attribute = path.rpartition(".")
        module = model.get_submodule(parent)
        if isinstance(getattr(module, attribute), torch.nn.Parameter):
            tensor = torch.nn.Parameter(tensor, requires_grad=False)
        setattr(module, attribute, tensor)
    return model.eval()


class _Streamer:
    """What `model.generate` gives first the prompt, and then each new token."""

    def __init__(self, emit: Callable[[int], None]) -> None:
        self._emit = emit
        self._past_prompt = False

    def put(self, tokens: Any) -> None:
        if self._past_prompt:
            self._emit(tokens.item())
        self._past_prompt = True

    def end(self) -> None:
        pass


def generate(
    model: Any, prompt: list[int], limit: int, emit: Callable[[int], None], stop: Callable[[], bool]
) -> None:
    """Give `emit` up to `limit` greedy tokens, asking `stop` after each."""
    tokens = torch.tensor([prompt], device=model.device)
    model.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=limit,
        do_sample=False,
        num_beams=1,
        streamer=_Streamer(emit),
        stopping_criteria=[lambda *_, **__: torch.tensor([stop()], device=model.device)],
    )
