"""What a release stored opens whole. Never rewrite these files: add one for each new layout."""

import json
import os
import struct
import subprocess
from pathlib import Path

import pytest
from rig import status

import shmsync

ID_IN_STATE = 16
OWNER_IN_CATALOG = 12


def restore(daemon, name):
    """Each file is its size, and its runs of bytes that are not zero, by offset."""
    daemon.kill()
    identity = os.urandom(8)
    for part, file in json.loads(Path(__file__).with_name(name).read_text()).items():
        data = bytearray(file["size"])
        for offset, run in file["bytes"].items():
            data[int(offset) : int(offset) + len(run) // 2] = bytes.fromhex(run)

        path = Path(f"/dev/shm/shmsync.{int.from_bytes(identity, 'little'):016x}.{part}")
        if part == "state":
            data[ID_IN_STATE : ID_IN_STATE + 8] = identity
            path = daemon.dir / "shmsyncd.state"
        elif part.endswith("catalog"):
            struct.pack_into("I", data, OWNER_IN_CATALOG, os.geteuid())
        path.write_bytes(data)
    daemon.start()


def test_the_persistent_objects_of_layout_1(daemon):
    restore(daemon, "stored_layout_1.json")
    assert [fault["reason"] for fault in status(daemon.dir)["faults"]] == ["on purpose", "gave up"]
    assert daemon.object("barrier")["rounds"] == 2

    with shmsync.attach("stored") as space:
        assert space.atomic("atomic").load() == 2**64 - 2
        assert (space.semaphore("sound").value, space.semaphore("sound").fault) == (7, None)
        broken = space.semaphore("broken")
        assert (broken.value, broken.fault.label, broken.fault.reason) == (
            3,
            "writer",
            "on purpose",
        )
        assert (space.once("bytes").get(), space.once("pickled").get()) == (b"plain", {"port": 80})
        with pytest.raises(shmsync.InitFailedError, match="no luck"):
            space.once("failed").get()
        with space.lock("lock", 2).hold(0) as permit:
            assert permit.owner_died.reason == "gave up"
        assert space.buffer("buffer").begin(0).number == 2, "its memory went with that daemon"


def test_tensors_in_format_1(space):
    entry = {"dtype": "int16", "shape": [1, 2], "size": 4, "framework": "numpy", "offset": 0}
    index = json.dumps({"w": entry}).encode()
    data = struct.pack("<2h", 5, -6).ljust(256, b"\0") + index
    metadata = b'{"tensors": 1, "index": 256}'
    space.buffer("w").create(len(data), lambda memory: memory.write(data), metadata=metadata)
    assert space.tensors("w")["w"].tolist() == [[5, -6]]


def test_a_state_file_of_another_version_is_refused_and_kept(daemon):
    daemon.kill()
    path = daemon.dir / "shmsyncd.state"
    ours = path.read_bytes()
    theirs = ours[:8] + struct.pack("I", 99) + ours[12:]
    path.write_bytes(theirs)
    result = subprocess.run(["shmsyncd"], capture_output=True, text=True)
    assert (result.returncode, path.read_bytes()) == (1, theirs)
    assert "run the shmsyncd that wrote it" in result.stderr
    path.write_bytes(ours)
    daemon.start()
