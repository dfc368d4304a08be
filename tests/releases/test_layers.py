"""The check of layers, on a tree of one file."""

import runpy

import pytest
from builds import CHECKOUT

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("daemon/life/a.c", "daemon/model/b.h", None),
        ("daemon/model/a.c", "daemon/life/b.h", "includes daemon/life/b.h"),
        ("client/core/a.h", "client/cuda/b.h", "includes client/cuda/b.h"),
        ("client/core/a.c", "daemon/base/b.h", "includes daemon/base/b.h"),
        ("shm/a.c", "client/base/b.h", "includes client/base/b.h"),
        ("daemon/new/a.c", "shm/b.h", "its folder is no layer"),
    ],
)
def test_an_include_may_only_point_down(tmp_path, file, header, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')
    found = list(runpy.run_path(str(CHECKOUT / "tests/layers.py"))["violations"](tmp_path))
    assert [complaint in line for line in found] == ([True] if complaint else [])
