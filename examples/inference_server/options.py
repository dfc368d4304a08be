"""The command line."""

import argparse
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    model: str
    dtype: str
    device: str
    workers: int
    concurrency: int
    batch_size: int
    linger: float
    private_weights: bool
    host: str
    port: int


def parse_options() -> Options:
    parser = argparse.ArgumentParser(
        prog="python -m inference_server",
        description="Serve a language model from workers that share its weights.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--model", default="distilbert/distilgpt2", help="a Hugging Face id, or a directory")
    add(
        "--dtype",
        default="auto",
        choices=["auto", "float32", "float16", "bfloat16"],
        help="of the weights; auto keeps the checkpoint's",
    )
    add("--device", default="cpu", help="cpu, cuda or cuda:N")
    add("--workers", type=int, default=3, help="how many worker processes there are")
    add("--concurrency", type=int, default=2, help="how many of them may generate at once")
    add("--batch-size", type=int, default=8, help="the most requests that a worker takes together")
    add("--linger", type=float, default=0.003, help="the seconds that it waits for a batch to fill")
    add("--private-weights", action="store_true", help="make each worker load its own weights")
    add("--host", default="127.0.0.1", help="the address to listen on")
    add("--port", type=int, default=8000, help="0 picks a free one")
    given = parser.parse_args()

    counts = [(name, 1, 256) for name in ("workers", "concurrency", "batch-size")]
    for name, least, most in *counts, ("linger", 0, 10), ("port", 0, 65535):
        if not least <= (value := getattr(given, name.replace("-", "_"))) <= most:
            parser.error(f"--{name} must be {least} to {most}, not {value}")
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", given.device):
        parser.error(f"--device must be cpu, cuda or cuda:N, not {given.device!r}")

    given.concurrency = min(given.concurrency, given.workers)
    if given.device == "cuda":
        given.device = "cuda:0"
    return Options(**vars(given))
