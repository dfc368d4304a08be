"""Building a model around shared weights, and running it. Only workers import this."""

import contextlib
import dataclasses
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

    generate(model, [Row(lambda token, last: last, [0], 1)])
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


@dataclasses.dataclass
class Row:
    """One request of a batch."""

    emit: Callable[[int, bool], bool]  # gets a token and whether it is the last; says if to stop
    tokens: list[int]
    left: int


def generate(model: Any, rows: list[Row]) -> None:
    """Continue the rows greedily and together, until each has stopped."""
    while rows := [row for row in rows if row.left]:
        _advance(model, rows)


def _advance(model: Any, rows: list[Row]) -> None:
    """Padding uses up context, so a short row may have some tokens left for another round."""
    ends = model.generation_config.eos_token_id
    ends = ends if isinstance(ends, list) else [ends]
    width = max(len(row.tokens) for row in rows)
    # A repetition penalty sees the padding, so that repeats a token that the row has anyway.
    padded = [row.tokens[:1] * (width - len(row.tokens)) + row.tokens for row in rows]
    mask = [[0] * (width - len(row.tokens)) + [1] * len(row.tokens) for row in rows]

    def after_step(tokens: Any, *_: Any, **__: Any) -> Any:
        for row, token in zip(rows, tokens[:, -1].tolist(), strict=True):
            if row.left:
                row.tokens.append(token)
                row.left = 0 if row.emit(token, row.left == 1 or token in ends) else row.left - 1
        return torch.tensor([not row.left for row in rows], device=model.device)

    model.generate(
        torch.tensor(padded, device=model.device),
        attention_mask=torch.tensor(mask, device=model.device),
        max_new_tokens=max(len(row.tokens) + row.left for row in rows) - width,
        do_sample=False,
        num_beams=1,
        stopping_criteria=[after_step],
    )
