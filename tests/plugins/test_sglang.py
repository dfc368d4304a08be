"""SGLang's own broadcast, through its own hook registry, across processes."""

import os
import signal
import sys

import pytest
from rig import Child, eventually

pytestmark = pytest.mark.vllm

RANKS = """
    import multiprocessing, numpy, torch.distributed as dist
    from sglang.srt.utils.process_group import broadcast_pyobj
    from sglang.srt.plugins import load_plugins
    load_plugins()

    def scheduler(rank):
        if rank == 3:  # as on another host
            os.environ["SHMSYNC_DIR"] = {elsewhere!r}
        dist.init_process_group("gloo", "file://" + {store!r}, rank=rank, world_size=4)
        local = dist.new_group([0, 1, 2])
        for group, sources in (None, [0]), (local, [0, 2] if rank < 3 else []):
            for src in sources:
                odd = [], {{}}, [{{"text": "hello"}}], [numpy.arange(1 << 20)]
                for data in *odd, *([n] for n in range(200)):
                    got = broadcast_pyobj(data if rank == src else None, rank, group, src=src)
                    assert repr(got) == repr(data)
        dist.barrier()
        if rank == 0:
            print("done")
        if rank != 1:
            signal.pause()
        try:
            broadcast_pyobj(None, rank, local)
        except shmsync.PeerDiedError as error:
            print(error.fault.label)

    for rank in range(4):
        multiprocessing.get_context("fork").Process(target=scheduler, args=[rank]).start()
"""


def test_broadcasts_take_a_channel_where_every_rank_can_and_a_death_is_named(daemon, tmp_path):
    path = os.pathsep.join([f"{sys.prefix}/sglang", os.environ["PYTHONPATH"]])
    environment = {
        **os.environ,
        "SHMSYNC_SGLANG": "1",
        "PYTHONPATH": path,
        "GLOO_SOCKET_IFNAME": "lo",
    }
    code = RANKS.format(store=str(tmp_path / "store"), elsewhere=str(tmp_path / "store/none"))
    with (tmp_path / "log").open("w+") as log:
        child = Child(code, attach=None, env=environment, stderr=log, start_new_session=True)
        try:
            while child.line() != "done":
                pass
            members = {each["label"]: each["pid"] for each in daemon.entries("members")}
            assert sorted(members) == ["scheduler0", "scheduler1", "scheduler2"]
            assert [each["sent"] for each in daemon.entries("objects")] == [204, 204]
            eventually(lambda: daemon.entries("waits"))
            os.kill(members["scheduler0"], signal.SIGKILL)
            assert child.line() == "scheduler0"
        finally:
            os.killpg(child.pid, signal.SIGKILL)
            print(text := (tmp_path / "log").read_text())
    assert text.count("broadcasts are left to SGLang: rank 3 cannot join rank 0") == 1
