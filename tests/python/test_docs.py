"""The recipes run as they are printed."""

import re
from pathlib import Path

from rig import Child


def test_the_recipes_run():
    page = Path(__file__).parents[2] / "docs/recipes.md"
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert len(blocks) > 5
    assert Child("\n".join(blocks), attach=None).wait() == 0
