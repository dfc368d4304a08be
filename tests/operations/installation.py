"""Installs and packages the build that is under test, always into a temporary directory."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import shmsync

BUILD = Path(shmsync.__file__).parents[2]
CHECKOUT = Path(__file__).parents[2]
OUTSIDE = Path(__file__).parent / "outside"


def attempt(*command, env=(), **options):
    """Runs a command, with `env` added to the environment."""
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | {name: str(value) for name, value in dict(env).items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def run(*command, **options):
    """As `attempt`, for a command that must succeed. Returns all that it printed."""
    result = attempt(*command, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout.strip()


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def need_units():
    if "libsystemd" not in run("readelf", "--dynamic", BUILD / "shmsyncd"):
        pytest.skip("this build is without libsystemd")


def install(prefix, destdir=""):
    run("cmake", "--install", BUILD, "--prefix", prefix, env={"DESTDIR": destdir})


def build_deb(directory):
    need_units()
    need("cpack", "dpkg-deb", "dpkg-shlibdeps", "file")
    run("cpack", "-B", directory, cwd=BUILD, umask=0o077)
    return next(directory.glob("*.deb"))
