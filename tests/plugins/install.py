"""Installs the official vLLM into this Python's environment, so that it runs without a GPU.

Beside it go the sources of earlier releases and of SGLang, a folder each, and the entry points.
Each step is done once.
"""

import email
import io
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path

import tomllib

VLLM = "0.36.0"
SOURCES = {"vllm-0.35.0": "vllm==0.35.0", "vllm-0.33.0": "vllm==0.33.0", "sglang": "sglang==1.0.1"}

HERE = Path(__file__).parent
PREFIX = Path(sys.prefix)
PACKAGES = Path(sysconfig.get_path("purelib"))
ONLY_FOR_GPUS = re.compile(
    r"torchaudio|torchcodec|pynv|flashinfer|tilelang|nvidia|nvtx|fastsafe|instanttensor|quack"
    r"|tokenspeed|humming|.*extra ==",
    re.IGNORECASE,
)
KERNELS = "input_batch", "block_table", "sampling_kernels", "shm"


def pip(*words):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, words)], check=True)


def download(requirement, folder):
    pip("download", "--no-deps", "--only-binary=:all:", "--dest", folder, requirement)
    return next(folder.glob("*.whl"))


def install_vllm(folder):
    wheel = download(f"vllm=={VLLM}", folder)
    metadata = zipfile.ZipFile(wheel).read(f"vllm-{VLLM}.dist-info/METADATA")
    needs = email.message_from_bytes(metadata).get_all("Requires-Dist")
    pip("install", *(need for need in needs if not ONLY_FOR_GPUS.match(need)))
    pip("install", "--no-deps", wheel)


def build_kernels(folder):
    """The wheel's are for GPUs. A CPU needs only these four files of its sdist."""
    index = "https://pypi.org/simple/vllm/"  # pip would build an sdist to download it
    link = re.search(
        rf'href="([^"]*vllm-{VLLM}\.tar\.gz)', urllib.request.urlopen(index).read().decode()
    )
    sdist = urllib.request.urlopen(urllib.parse.urljoin(index, link[1])).read()
    with tarfile.open(fileobj=io.BytesIO(sdist)) as archive:
        archive.extractall(
            folder, (each for each in archive if "/csrc/" in each.name), filter="data"
        )

    csrc = folder / f"vllm-{VLLM}/csrc"
    code = "".join((csrc / f"cpu/{name}.cpp").read_text() for name in KERNELS)
    defined = set(re.findall(r"^\w[\w:<> ]* (\w+)\(", code, re.MULTILINE))
    calls = re.findall(
        r'(ops\.(?:def|impl)\(\s*"(\w+).*?\);\n)',
        (csrc / "cpu/torch_bindings.cpp").read_text(),
        re.DOTALL,
    )
    lines = [f'#include "cpu/{name}.cpp"\n' for name in KERNELS]
    lines += ["#include <torch/library.h>\nTORCH_LIBRARY_FRAGMENT(_C, ops) {\n"]
    lines += [call for call, name in calls if name in defined]
    (folder / "kernels.cpp").write_text("".join(lines) + "}\n")

    torch = PACKAGES / "torch"
    includes = csrc, csrc / "cpu", torch / "include", torch / "include/torch/csrc/api/include"
    flags = "-std=c++20 -O1 -w -shared -fPIC -fopenmp -march=native"
    flags += " -DVLLM_CPU_EXTENSION -DVLLM_STANDALONE_CPU_MRV2"
    command = ["c++", *flags.split(), *(f"-I{path}" for path in includes), folder / "kernels.cpp"]
    subprocess.run(
        [*command, f"-L{torch}/lib", "-ltorch_cpu", "-lc10", "-o", PREFIX / "kernels.so"],
        check=True,
    )


def unpack(name, folder):
    wheel = zipfile.ZipFile(download(SOURCES[name], folder))
    wheel.extractall(PREFIX / name, [each for each in wheel.namelist() if ".so" not in each])


def declare_entry_points():
    """The wheel's, for the package in the build folder, and that of cpu_rig.py."""
    groups = tomllib.loads((HERE.parents[1] / "pyproject.toml").read_text())["project"][
        "entry-points"
    ]
    groups["vllm.general_plugins"]["cpu_rig"] = "cpu_rig:register"
    info = PACKAGES / "shmsync_tests-0.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shmsync-tests\nVersion: 0\n")
    with (info / "entry_points.txt").open("w") as file:
        for group, points in groups.items():
            print(
                f"[{group}]",
                *(f"{name} = {to}" for name, to in points.items()),
                sep="\n",
                file=file,
            )
    shutil.copy(HERE / "cpu_rig.py", PACKAGES)


def once(name, step, *arguments):
    if not (stamp := PREFIX / f"installed-{name}").exists():
        print(f"dev: installing {name} into {PREFIX.name}/", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=PREFIX) as folder:
            step(*arguments, Path(folder))
        stamp.touch()


if __name__ == "__main__":
    once(f"vllm-{VLLM}", install_vllm)
    once("sglang", unpack, "sglang")
    if "--all" in sys.argv:
        once(f"kernels-{VLLM}", build_kernels)
        for release in SOURCES:
            once(release, unpack, release)
    declare_entry_points()
