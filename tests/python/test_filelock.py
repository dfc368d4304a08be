"""space.filelock behaves as a lock on the file would."""

import asyncio
import os
import pickle
from pathlib import Path

import pytest
from rig import Child, eventually, in_thread

import shmsync


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("cache")
    return tmp_path


def is_free(lock):
    try:
        with lock.acquire(blocking=False):
            return True
    except TimeoutError:
        return False


def test_every_spelling_of_a_file_excludes_every_other(space, peer, here):
    Path("cache/m.lock").touch()
    os.symlink("cache", "link")
    os.symlink("cache/m.lock", "soft")
    os.link("cache/m.lock", "hard")
    spellings = [here / "cache/m.lock", "cache/m.lock", b"./cache//m.lock", "link/m.lock"]
    spellings += ["link/../cache/m.lock", "soft", "hard"]
    for held in spellings:
        with peer.filelock(held):
            assert not any(is_free(space.filelock(path)) for path in spellings), held
            assert is_free(space.filelock("cache/n.lock"))


def test_a_file_whose_folder_comes_later_is_still_one_file(space, peer, here):
    with peer.filelock("new/m.lock"):
        os.mkdir("new")
        assert not is_free(space.filelock(here / "new/m.lock"))


@pytest.mark.parametrize("path", ["d" * 200 + "/" + "e" * 200, "a\nb", "caf\udce9", "é" * 200])
def test_a_path_that_is_no_valid_name_works(space, peer, path):
    with peer.filelock(f"1{path}") as lock:
        assert lock.lock_file == f"1{path}"
        assert (is_free(space.filelock(f"./1{path}")), is_free(space.filelock(f"2{path}"))) == (
            False,
            True,
        )


def test_equal_names_exclude_each_other_wherever_they_lead(space, peer):
    with peer.filelock("models"):
        os.chdir("cache")
        assert not is_free(space.filelock("models"))
        assert not space.lock("models").acquire(False)
    with peer.rlock("models", persist=True):
        assert not is_free(space.filelock("models"))
    space.unlink("models")


def test_acquire_gives_the_lock_and_blocking_and_thread_local_work(space, peer):
    lock = space.filelock("m", blocking=False)
    with lock.acquire() as entered:
        assert entered is lock
        assert not in_thread(lambda: lock.is_locked).result()
    with peer.filelock("m"), pytest.raises(TimeoutError), lock:
        pass

    shared = space.filelock("m", thread_local=False)
    in_thread(shared.acquire).result()
    assert (shared.is_locked, shared.is_thread_local(), is_free(lock)) == (True, False, False)
    shared.release()
    assert lock(lambda: lock.lock_counter)() == 1


def test_a_thread_that_holds_another_spelling_is_told_although_a_peer_has_this_one(
    space, peer, daemon, here
):
    def enter():
        with peer.filelock("m"):
            return True

    with space.filelock(here / "m"):
        waiting = in_thread(enter)
        daemon.await_waits(1)
        with pytest.raises(shmsync.DeadlockError):
            space.filelock("m").acquire()
    assert waiting.result()


def test_locks_that_nobody_uses_go_and_a_copy_of_one_still_works(space, peer, daemon):
    kept = peer.lock("0")
    for number in range(50):
        with space.filelock(str(number)) as lock:
            handed = pickle.dumps(lock)
    del lock, kept
    eventually(lambda: [entry["name"] for entry in daemon.entries("objects")] == ["0"])
    space.unlink("7")
    child = Child(f"import pickle; pickle.loads({handed!r}).acquire(); print(); input()", None)
    child.line()
    assert not is_free(space.filelock("49"))


def test_news_of_a_death_waits_for_the_next_holder_and_outlasts_a_failed_try(space, peer, here):
    child = Child("space.filelock('m').acquire(); print(); input()")
    child.line()
    with space.watch() as watch:
        child.kill()
        assert [watch.next().change, watch.next().change] == ["died", "gone"]

    lock = space.filelock("m")
    with peer.filelock(here / "m") as other:
        assert other.owner_died.pid == child.pid
        assert not is_free(lock)
        with pytest.raises(TimeoutError):
            asyncio.run(lock.acquire_async(0.001))
    with space.lock("m").hold(0) as permit:
        assert permit.owner_died.pid == child.pid


def test_the_path_is_followed_each_time_that_it_is_taken(space, peer, here):
    os.mkdir("next")
    os.symlink("cache", "current")
    linked, relative = space.filelock("current/x"), space.filelock("x")
    os.remove("current")
    os.symlink("next", "current")
    with peer.filelock(here / "next/x"):
        assert (is_free(linked), is_free(relative)) == (False, True)
        os.chdir("next")
        assert not is_free(relative)


def test_the_death_of_a_mere_waiter_is_no_news(space, daemon, here):
    with space.filelock(here / "x"):
        waiter = Child("space.filelock('x').acquire()")
        daemon.await_waits(1)
        waiter.kill()
    with space.filelock("x") as lock:
        assert lock.owner_died is None


def test_a_decorated_coroutine_runs_with_the_lock(space, peer):
    @space.filelock("x")
    async def work():
        return is_free(peer.filelock("x"))

    assert asyncio.run(work()) is False


def test_a_forked_child_neither_inherits_a_hold_nor_joins_a_lock_that_is_over(space, here):
    child = Child(f"""
        lock, view = space.filelock({str(here / "x")!r}), space.buffer("b", 1).buf
        with lock:
            if os.fork() == 0:
                input()
                print(lock.is_locked)
                try:
                    lock.acquire(blocking=False)
                except TimeoutError:
                    print("excluded")
                os._exit(0)
        space.detach()
        print()
        os.wait()
    """)
    child.line()
    with space.filelock(here / "x"):
        child.proceed()
        assert [child.line(), child.line()] == ["False", "excluded"]
