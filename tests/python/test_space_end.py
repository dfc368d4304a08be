"""Waiting for the end of a space, exiting with it, and deaths in a timeout's message."""

import asyncio
import signal

import pytest
from rig import Child, eventually, in_thread

import shmsync

PARKED = "print(); input()"


def parked(code=PARKED, attach=""):
    child = Child(code, attach)
    child.line()
    return child


def test_wait_ended_raises_the_fault(space, peer):
    with pytest.raises(shmsync.TimeoutError, match="has not ended"):
        space.wait_ended(0.001)
    waiting = in_thread(space.wait_ended)
    peer.abort("enough")
    with pytest.raises(shmsync.AbortedError, match="enough"):
        waiting.result()


def test_wait_ended_async_passes_over_other_changes(space, peer):
    async def main():
        with pytest.raises(shmsync.TimeoutError, match="has not ended"):
            await space.wait_ended_async(0.001)
        waiting = asyncio.ensure_future(space.wait_ended_async())
        await asyncio.sleep(0)
        shmsync.attach().detach()
        peer.abort("enough")
        await waiting

    with pytest.raises(shmsync.AbortedError, match="enough"):
        asyncio.run(main())


def test_a_detach_ends_the_wait(peer):
    waiting = in_thread(peer.wait_ended)
    peer.detach()
    with pytest.raises(shmsync.ClosedError, match="detached"):
        waiting.result()


def test_ctrl_c_ends_the_wait(space):
    child = parked("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try: print(); space.wait_ended()
        except KeyboardInterrupt: pass
    """)
    child.process.send_signal(signal.SIGINT)
    assert child.wait() == 0


@pytest.mark.parametrize(
    ("grace", "handler", "ending"),
    [("True", "signal.SIG_DFL", signal.SIGTERM), (0.01, "signal.SIG_IGN", signal.SIGKILL)],
)
def test_a_process_exits_with_its_space(space, grace, handler, ending):
    child = parked(
        f"signal.signal(signal.SIGTERM, {handler}); {PARKED}", f"exit_with_space={grace}"
    )
    space.abort()
    assert child.wait() == -ending


def test_leaving_after_the_end_does_not_call_the_exit_off(space):
    code = "signal.signal(signal.SIGTERM, lambda *_: space.detach()); " + PARKED
    child = parked(code, "exit_with_space=0.1")
    space.abort()
    assert child.wait() == -signal.SIGKILL


@pytest.mark.parametrize(("code", "status"), [("space.detach()", 0), ("1 / 0", 1)])
def test_a_vital_member_is_spared_the_end_that_it_causes(space, code, status):
    linger = "import atexit, time; atexit.register(time.sleep, 0.1); "
    assert Child(linger + code, "vital=True, exit_with_space=0").wait() == status


def test_a_child_exits_with_the_space_too(space):
    code = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if not os.fork():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            space.abort()
            signal.pause()
        print(os.wait()[1], flush=True)
        os._exit(0)
    """
    assert Child(code, "exit_with_space=60").line() == str(signal.SIGTERM.value)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_timeout_names_the_deaths_since_its_wait_began(space, daemon, awaited):
    earlier, semaphore = parked(), space.semaphore("s")
    earlier.kill()
    eventually(lambda: len(daemon.entries("members")) == 1)

    def wait():
        return asyncio.run(semaphore.wait_async(0.3)) if awaited else semaphore.wait(0.3)

    def attempt():
        """On a busy machine the wait may be over before the kill."""
        later = parked()
        waiting = in_thread(wait)
        eventually(lambda: daemon.entries("waits") or waiting.done())
        later.kill()
        message = str(waiting.exception())
        assert f"(pid {earlier.pid})" not in message
        return f"; meanwhile child (pid {later.pid}) " in message

    eventually(attempt)
