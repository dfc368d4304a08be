"""Each way of installing gives a working package outside the checkout."""

import glob
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest
from rig import eventually

pytestmark = [pytest.mark.packaging, pytest.mark.exhaustive]

CHECKOUT = Path(__file__).parents[2]
USE = """
import shmsync, subprocess, sys
assert shmsync.__file__.startswith(sys.prefix)
with shmsync.attach(dir=sys.argv[1], spawn=True, linger=0.1, label="installed") as space:
    assert bytes(space.buffer("b").create(2, lambda memory: memory.write(b"ok"))) == b"ok"
    subprocess.run([sys.prefix + "/bin/shmsync", "status", "--dir", space.dir], check=True)
"""


def run(*command, **options):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(source, directory, python=sys.executable):
    run(python, "-m", "venv", "--without-pip", directory / "venv")
    installed = directory / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", installed, "install", source)
    return installed


def check_use(python, directory, *wrapper):
    assert "installed" in run(*wrapper, python, "-c", USE, directory / "spawned", cwd="/")
    eventually(lambda: not (directory / "spawned/attach.sock").exists())


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository that holds the working tree as it stands."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=CHECKOUT).splitlines():
        if (CHECKOUT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in ["init"], ["add", "."], [*identity, "commit", "--message=source"]:
        run("git", *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """It is built from the sdist."""
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", dist, source)
    return next(dist.glob("*.whl"))


@pytest.mark.parametrize("form", ["{}", "git+file://{}"])
def test_pip_installs_from_the_source(source, tmp_path, daemon, form):
    check_use(install(form.format(source), tmp_path), daemon.dir.parent)


def test_pip_installs_the_sdist(wheel, tmp_path, daemon):
    check_use(install(next(wheel.parent.glob("*.tar.gz")), tmp_path), daemon.dir.parent)


def test_the_wheel_is_for_the_stable_abi_and_is_typed(wheel):
    assert "-cp310-abi3-" in wheel.name
    names = zipfile.ZipFile(wheel).namelist()
    points = zipfile.ZipFile(wheel).read(next(name for name in names if "entry_points" in name))
    assert b"[vllm.general_plugins]\nshmsync = shmsync_plugins:vllm" in points
    assert "shmsync_plugins/_vllm.py" in names
    assert "shmsync/include/shmsync_device.cuh" in names
    assert {"shmsync/py.typed", "shmsync/_core.pyi", "shmsync/_core.abi3.so"} <= set(names)


def test_serve_works_from_the_wheel(wheel, tmp_path):
    command = [install(wheel, tmp_path).with_name("shmsync"), "serve", "--listen", "0"]
    environment = {"SHMSYNC_DIR": os.environ["SHMSYNC_DIR"]}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"shmsync_spaces 0" in direct.open(f"{address}metrics").read()
            assert b"<title>" in direct.open(address).read()
        finally:
            server.kill()


def test_the_wheel_runs_without_the_systems_libraries(wheel, tmp_path, daemon):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this user may not create namespaces")
    script = """
        for library in $(ldconfig -p | awk '/lib(uv|cjson|systemd)\\.so/ { print $NF }'); do
            hidden="$hidden $(realpath "$library")"
        done
        for library in $(printf '%s\\n' $hidden | sort -u); do
            mount --bind /dev/null "$library" || exit
        done
        exec "$@"
    """
    python = install(wheel, tmp_path)
    check_use(python, daemon.dir.parent, "unshare", "--mount", "sh", "-c", script, "sh")


@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_same_wheel_runs_on_other_pythons(wheel, tmp_path, daemon, version):
    candidates = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    candidates += glob.glob(f"/usr/bin/python{version}")
    if not candidates:
        pytest.skip(f"Python {version} is not installed")
    check_use(install(wheel, tmp_path, candidates[0]), daemon.dir.parent)
