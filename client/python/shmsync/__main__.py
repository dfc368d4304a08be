"""``python -m shmsync`` is the shmsync command."""

from ._programs import shmsync

shmsync()
