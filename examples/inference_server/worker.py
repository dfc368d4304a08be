"""A worker process. The front end runs it as ``python -m inference_server.worker ASSIGNMENT``.

It handles no error of its own. An exception leaves the space's `with` block, which to the front end
is a death with the exception's text as its reason.
"""

import contextlib
import sys

import shmsync

from .assignment import Assignment, Seat
from .channel import WorkerSide
from .model import generate, load_model


def _report_ready(space: shmsync.Space, seat: Seat, channel: WorkerSide) -> None:
    with seat.open(space) as barrier:
        while True:
            try:
                barrier.wait()
                return
            except shmsync.BrokenError:
                if channel.orphaned():
                    raise
                barrier.renew()  # another worker died: meet its replacement


def _serve(space: shmsync.Space, assignment: Assignment) -> None:
    options = assignment.options
    channel = WorkerSide(space, assignment.channel)
    compute = space.lock("compute", options.concurrency, idle=True)
    model = load_model(space, options)
    _report_ready(space, assignment.seat, channel)

    while True:
        prompt, limit = channel.receive()
        with compute:  # guards no data, so a holder's death leaves nothing to repair
            generate(model, prompt, limit, emit=channel.send, stop=channel.unwanted)
        channel.finish()


def main() -> None:
    assignment = Assignment.from_json(sys.argv[1])
    try:
        space = shmsync.attach(
            assignment.space, dir=assignment.dir, label=assignment.label, join=True
        )
    except shmsync.Error as error:
        sys.exit(f"{assignment.label}: {error}")

    # A wait breaks when the front end has left or died, which is the order to stop.
    with space, contextlib.suppress(shmsync.BrokenError):
        _serve(space, assignment)


if __name__ == "__main__":
    main()
