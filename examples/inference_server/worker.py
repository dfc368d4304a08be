"""A worker process. The front end runs it as ``python -m inference_server.worker ASSIGNMENT``.

It handles no error of its own. An exception fails its batch, and then leaves the space's `with`
block, which to the front end is a death with the exception's text as its reason.
"""

import contextlib
import functools
import sys

import shmsync

from .assignment import Assignment
from .model import Row, generate, load_model


def _serve(space: shmsync.Space, assignment: Assignment) -> None:
    options, prefix = assignment.options, assignment.prefix
    ready = space.signaler(f"{prefix}/ready")
    busy = space.event(f"{prefix}/busy")
    served = space.atomic(f"{prefix}/served")
    compute = space.lock("compute", options.concurrency, idle=True)
    model = load_model(space, options)
    requests = space.queue("requests", worker=True)
    ready.signal()

    def emit(job: shmsync.Job, token: int, last: bool) -> bool:
        if last or job.cancelled:
            served.add()
            job.reply((assignment.label, token))
        else:
            job.send((assignment.label, token))
        return job.done

    while True:
        with requests.take_batch(options.batch_size, options.linger) as batch:
            busy.set()
            with compute:  # guards no data, so a holder's death leaves nothing to repair
                generate(model, [Row(functools.partial(emit, job), *job.message) for job in batch])
        busy.clear()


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
