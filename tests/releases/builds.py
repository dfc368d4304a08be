"""The present build, and those of past releases and of a future one, which are kept beneath it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import shmsync

# Version and commit, oldest first. Each release adds a row.
RELEASES = {
    "0.1.0": "860ac8a",
}

CHECKOUT = Path(__file__).parents[2]
FUTURE_FILES = Path(__file__).with_name("future")
JOBS = str(len(os.sched_getaffinity(0)))


class Build(NamedTuple):
    """A directory with libshmsync.so, and with the package and its programs in python/."""

    version: str
    root: Path

    @property
    def programs(self):
        return self.root / "python/shmsync/bin"

    @property
    def environment(self):
        """In it a process loads this build's library or package."""
        paths = {"LD_LIBRARY_PATH": str(self.root), "PYTHONPATH": str(self.root / "python")}
        return os.environ | paths


PRESENT = Build(shmsync.__version__, Path(shmsync.__file__).parents[2])
CACHE = PRESENT.root / "releases"


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def run(*command, **options):
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def configure(source, root):
    """Unoptimised, which is quicker. Programs find their library by LD_LIBRARY_PATH alone."""
    run("cmake", "-S", source, "-B", root, "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_SKIP_RPATH=ON")


def make_command(root, *targets):
    return ["cmake", "--build", root, "--parallel", JOBS, "--target", *targets]


# ---- The past ----


def build_release(version):
    """Its library and examples come from CMake, and its daemon and command from its wheel."""
    commit = RELEASES[version]
    build = Build(version, CACHE / commit)
    source, archive, done = (build.root / name for name in ("source", "source.tar", "done"))
    if done.exists():
        return build
    if not shutil.which("git") or attempt("git", "cat-file", "-e", commit, cwd=CHECKOUT).returncode:
        pytest.skip(f"needs commit {commit} of the repository's history")

    shutil.rmtree(build.root, ignore_errors=True)
    source.mkdir(parents=True)
    run("git", "archive", "--output", archive, commit, cwd=CHECKOUT)
    run("tar", "--extract", "--file", archive, cwd=source)
    configure(source, build.root)
    run("make", "--jobs", JOBS, "--directory", build.root / "examples")
    run(
        *(sys.executable, "-m", "pip", "install", "--target", build.root / "python", source),
        "--config-settings=cmake.build-type=None",
        env=os.environ | {"CMAKE_BUILD_PARALLEL_LEVEL": JOBS},
    )
    done.touch()
    return build


# ---- The future ----


def files_in(root, *patterns):
    paths = (path for pattern in patterns for path in root.glob(pattern) if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def future_sources():
    """The present ones, after the steps of "Adding a kind" in docs/architecture.md."""
    folders = ("client", "cmake", "config", "daemon", "examples", "include", "shm")
    files = files_in(CHECKOUT, "CMakeLists.txt", *(f"{folder}/**/*" for folder in folders))

    def edit(name, pattern, replacement):
        files[name], count = re.subn(pattern.encode(), replacement.encode(), files[name])
        assert count == 1, f"{name} has changed its form"

    bit = files["shm/features.h"].count(b"= 1 << ")
    edit("shm/kinds.h", r"#define KINDS\(X\)(.*\\\n)*.*", r"\g<0> X(TALLY, tally)")
    edit("shm/features.h", r"FEATURE_AFTER_LAST\n", rf"FEATURE_TALLY = 1 << {bit}, \g<0>")
    files["client/libshmsync.map"] += b"""
        SHMSYNC_FUTURE { global: shmsync_tally_open; shmsync_tally_close; shmsync_tally_mark; };
    """
    return files | files_in(FUTURE_FILES, "**/*")


def prepare_future(without=None):
    """Writes only the files that differ from the last time, so that only those are compiled."""
    root = CACHE / "future"
    source = root / "source"
    wanted, present = future_sources(), files_in(source, "**/*")
    if without:
        del wanted[without]

    for name in present.keys() - wanted.keys():
        (source / name).unlink()
    for name, data in wanted.items() - present.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(data)
    configure(source, root)
    return root


def build_future():
    """Returns a directory with its shmsyncd and `teller`, which later builds leave alone."""
    root = prepare_future()
    run(*make_command(root, "shmsyncd", "shmsync_shared"))
    programs = root / "bin"
    programs.mkdir(exist_ok=True)
    for name in "shmsyncd", "libshmsync.so.0":
        shutil.copy(root / name, programs)
    link = ["libshmsync.so.0", "-Wl,-rpath,$ORIGIN"]
    run("cc", "-I../source/include", "../source/teller.c", *link, "-o", "teller", cwd=programs)
    return programs
